"""Taking nodes out and putting them back, and flagging those that seem to be bad."""

import asyncio
from datetime import timedelta

from devpod_spawner.control.context import Context, now
from devpod_spawner.control.doctor.network_check import TellAdmins
from devpod_spawner.control.idle.watch import IdleWatch
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core.admin.bad_nodes import LOOK_BACK, NodeNote, why_suspect
from devpod_spawner.core.api.encoding import from_attributes
from devpod_spawner.core.api.results.operations import BadNode
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.hardware.node_selection import check_known, pin_to_disks
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.store import usage as stored_usage

# Only a node on which work has ended this lately is judged again.
_LATELY = timedelta(hours=1)


class BadNodes:
    """A node that is out starts and extends nothing, and what runs there goes on. A flag only tells the admins."""

    def __init__(self, context: Context, watch: IdleWatch, notices: Notices) -> None:
        self._context, self._cluster, self._watch, self._notices = context, context.cluster, watch, notices
        self._notes = context.records.of("node", NodeNote)
        self._changing = asyncio.Lock()
        self._close()

    def listed(self) -> list[BadNode]:
        notes = (self._notes.all[name] for name in sorted(self._notes.all))
        return [from_attributes(BadNode, note) for note in notes if not note.is_clear]

    def _close(self) -> None:
        out = {name: note.out.rstrip(".") for name, note in self._notes.all.items() if note.out}
        self._out = {name: f"was taken out of service: {reason}" for name, reason in out.items()}
        self._cluster.close_nodes("admins", self._out)

    async def take_out(self, name: str, reason: str, actor: str) -> int:
        """Take a node out, or change its reason. Returns how many pods and jobs run there, whose users are told."""
        await self._cluster.current()
        check_known([name], self._cluster.nodes.items)
        async with self._changing, self._context.admitting:
            before = self._notes.all.get(name)
            note = NodeNote(
                name=name, out=reason, by=actor, flag=before.flag if before else None, since=now()
            )
            await self._notes.put(name, note)
            self._close()
        there = [each for each in self._cluster.allocations().values() if name in each.nodes]
        for each in there if not (before and before.out) else ():
            message = (
                f"The node {name} {self._out.get(name)}. Your {each.kind} {each.name} goes on there, "
                "but cannot be extended."
            )
            await self._notices.send(each.owner, "admin", message, **{each.kind: each.name})
        return len(there)

    async def put_back(self, name: str) -> None:
        """Put a node back and clear its flag. What failed on it until now no longer counts."""
        async with self._changing:
            if name not in (bad := [each.name for each in self.listed()]):
                raise Refusal(
                    "conflict",
                    f"The node {quoted(name)} is neither out nor flagged.{suggestion(name, bad)} "
                    "A cordon is lifted with kubectl uncordon.",
                )
            await self._notes.put(name, NodeNote(name=name, since=now()))
            self._close()

    def why_held(self, item: QueueItem) -> Refusal | None:
        """A gate for work without GPUs whose disk is on a node that is out. The plan may leave it to the scheduler."""
        if not self._out or item.request.gpus:
            return None
        affinities = self._context.affinities(frozenset(item.request.claims))
        for name in pin_to_disks(affinities, self._cluster.capacity(), item.request.constraints).nodes:
            others = (node for node in self._cluster.capacity().nodes if node.name not in self._out)
            if name in self._out and not any(all(d.reaches(node) for d in affinities) for node in others):
                return Refusal("node_out", f"Its disk holds it to the node {name}, which {self._out[name]}.")
        return None

    async def flag(self, tell_admins: TellAdmins) -> None:
        """Flag the nodes that have become suspect, and forget the notes that no longer matter."""
        moment, nodes = now(), self._cluster.nodes.items
        endings = await self._context.db.run(stored_usage.node_endings, moment - LOOK_BACK, moment - _LATELY)
        lost, self._watch.lost_gpus = self._watch.lost_gpus, {}
        async with self._changing:
            for name in (endings.keys() | lost.keys()) & nodes.keys():
                note = self._notes.all.get(name)
                if note and not note.is_clear:
                    continue
                why = why_suspect(endings.get(name, ()), note.since if note else moment - LOOK_BACK)
                if why := f"A probe on it reports a lost GPU: {lost[name]}." if name in lost else why:
                    await self._notes.put(name, NodeNote(name=name, flag=why, since=moment))
                    await tell_admins(
                        f"The node {name} is flagged, and still takes work. {why} "
                        f"See who was on it (devpodctl admin history --node {name})."
                    )
            for name, note in self._notes.all.items():
                if not note.out and (name not in nodes or note.is_clear) and moment - note.since > LOOK_BACK:
                    await self._notes.remove(name)
