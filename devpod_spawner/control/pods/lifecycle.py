"""Following and stopping dev pods."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from devpod_spawner.cluster.api import PODS, Unavailable
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.freshness import is_current
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, log, now
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.usage.ledger import Usage
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core import names
from devpod_spawner.core.errors import Cancelled, Refusal
from devpod_spawner.core.objects import (
    Obj,
    annotations_of,
    has_ended,
    is_terminating,
    labels_of,
    moment,
    name_of,
)
from devpod_spawner.core.pods.diagnosis import (
    STARTING_JUPYTER,
    explain_ending,
    has_just_begun,
    main_status,
    variables_report,
)
from devpod_spawner.core.pods.drains import why_drained
from devpod_spawner.core.pods.multi_node import is_peer
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.pods.repeats import lease_of
from devpod_spawner.core.pods.view import takes_ssh
from devpod_spawner.core.queue.allocations import expiry_of
from devpod_spawner.core.storage.choice import what_a_stop_left
from devpod_spawner.store import pods as stored

# A client that is refused pauses before it asks again.
_SSH_TIMEOUT_SECONDS = 1.5
# Past its grace period by this much, a pod's node is taken to be lost.
_LOST_AFTER = timedelta(seconds=60)
_EVICTED = "evicted"


class Pods:
    """Follows a dev pod's start, stops it, and records how it ended."""

    def __init__(self, context: Context, usage: Usage, notices: Notices) -> None:
        self._context, self._usage, self._notices = context, usage, notices
        self._cluster, self._db = context.cluster, context.db
        self._settling = Tasks("Stopping the pod")
        self._seen_going: set[str] = set()

    def cached(self, pod: Obj) -> Obj | None:
        current = self._cluster.pod(name_of(pod))
        return current if current and current["metadata"]["uid"] == pod["metadata"]["uid"] else None

    async def find(self, name: str, uid: str | None = None) -> Obj | None:
        """The pod of this name. The cache may be behind, so the API server is asked if it is missing or not `uid`."""
        await self._cluster.current()
        cached = self._cluster.pod(name)
        if cached and uid in (None, cached["metadata"]["uid"]):
            return cached
        return await self._cluster.api.read(PODS, name)

    async def watch_start(self, pod: Obj, report: Callable[[Progress], None]) -> Obj:
        """Wait until the user's container runs, and raise as soon as it is clear that it will not."""
        while True:
            seen = self._cluster.version
            with suppress(Unavailable):
                if not self._cluster.trouble and (running := await self._if_running(pod, report)):
                    return running
            await self._cluster.after(seen, 1)

    async def _if_running(self, pod: Obj, report: Callable[[Progress], None]) -> Obj | None:
        current = await self.find(name_of(pod), pod["metadata"]["uid"])
        if current is None or is_terminating(current):
            raise Cancelled("The pod was stopped before it had started.")
        progress = self._context.diagnose(current)
        if isinstance(progress, Refusal):
            if await is_current(self._cluster, current):
                raise progress
            return None
        if progress.has_just_begun:  # Jupyter may answer before the pod's status shows its container
            progress = STARTING_JUPYTER
        report(progress)
        return current if progress.stage == "jupyter" and current["status"].get("podIP") else None

    async def note_ending(
        self, owner: str, server: str, reason: str, message: str, *, failed: bool, overwrite: bool = True
    ) -> bool:
        """Record why a pod ended, and return whether that is news. A database that is away must not hold up a stop."""
        is_news = False
        with suppress(Refusal):
            is_news = await self._db.run(
                stored.note_ending, owner, server, reason, message, failed=failed, overwrite=overwrite
            )
        if is_news:
            self._context.log_pod_state(owner, server, "failed" if failed else "stopped", reason)
        return is_news

    async def note_running(self, owner: str, server: str) -> None:
        """Record that a pod runs. A database that is away must not cost a pod that has started."""
        self._context.log_pod_state(owner, server, "running")
        with suppress(Refusal):
            await self._db.run(stored.note_running, owner, server)

    async def note_lease(self, owner: str, server: str, whole: timedelta) -> None:
        """Record an extended lease, so that a restart is as long."""
        with suppress(Refusal):
            await self._db.run(stored.note_lease, owner, server, lease_of(whole))

    async def fallback_notices(self, owner: str, server: str, options: Mapping[str, Any]) -> list[str]:
        """The notices for a start with an earlier image or profile, since the one chosen last never started."""
        last = (await self._db.run(stored.of_owner, owner)).get(server)
        if last is None or last.reason is None:
            return []
        tried, started = last.options or {}, last.started_with or {}
        return [
            f"The {option} {tried[option]} did not start last time, so this pod has "
            f"{options.get(option) or 'the default one'}."
            for option in ("image", "profile")
            if option in tried and tried[option] != started.get(option) == options.get(option)
        ]

    async def stop(self, pod: Obj, reason: str, message: str, *, failed: bool = False) -> None:
        """Ask for the pod to end, and remember why. Its disks are never touched."""
        if is_terminating(pod):
            return
        log.info("Stopping %s: %s", name_of(pod), message)
        if owner := labels_of(pod).get(names.OWNER):
            server = annotations_of(pod).get(names.HUB_SERVER, "")
            await self.note_ending(owner, server, reason, message, failed=failed, overwrite=False)
        await self._usage.note_reason(pod["metadata"]["uid"], reason)
        await self._delete_all(pod, None)
        self._context.meters.pod_stopped(labels_of(pod).get(names.GPU_TYPE), reason)
        await self._cluster.until(
            lambda: (seen := self.cached(pod)) is None or is_terminating(seen), CACHE_SYNC_SECONDS
        )

    async def note_if_drained(self, pod: Obj) -> None:
        """If a drain has taken the pod, and nothing had stopped it before, record that and tell its user."""
        why = why_drained(pod, self._cluster.nodes.items, self._context.windows.at(now()), now())
        if not (why and (owner := labels_of(pod).get(names.OWNER))) or is_peer(pod):
            return
        server = annotations_of(pod).get(names.HUB_SERVER, "")
        if await self.note_ending(owner, server, _EVICTED, why, failed=False, overwrite=False):
            name = names.pod_of_server(server)
            await self._notices.send(
                owner, _EVICTED, f"The pod {name} was stopped. {why} {what_a_stop_left(pod)}", pod=name
            )
            await self._usage.note_reason(pod["metadata"]["uid"], _EVICTED)

    async def note_gone(self, uid: str | None) -> None:
        """The same for a pod that went between two looks."""
        for pod in self._cluster.deleted_ranks(uid) if uid else ():
            await self.note_if_drained(pod)

    async def clear_ended(self, pod: Obj) -> None:
        await self.note_if_drained(pod)
        if _has_ended_itself(pod):
            await self._expire(pod)
            return
        ending = explain_ending(pod)
        await self.stop(
            pod, ending.reason, "It was shut down from inside." if ending.is_clean else ending.message
        )

    async def _expire(self, pod: Obj) -> None:
        if is_terminating(pod):
            return
        await self.stop(pod, "expired", "Its time was up.")
        if owner := labels_of(pod).get(names.OWNER):
            name = names.pod_of_server(annotations_of(pod).get(names.HUB_SERVER, ""))
            message = f"The pod {name} was stopped at the end of its lease. {what_a_stop_left(pod)}"
            await self._notices.send(owner, "expired", message, pod=name)

    async def forget(self, owner: str, server: str) -> None:
        await self._db.run(stored.forget, owner, server)

    async def delete(self, pod: Obj, reason: str, *, grace_seconds: int | None) -> None:
        await self._usage.note_reason(pod["metadata"]["uid"], reason)
        await self._delete_all(pod, grace_seconds)

    async def _delete_all(self, pod: Obj, grace_seconds: int | None) -> None:
        """Delete a pod and its other ranks together, so that their grace periods run at the same time."""
        api = self._cluster.api
        await api.delete(PODS, pod, grace_seconds=grace_seconds)
        peers = self._cluster.peers_of(pod)
        await asyncio.gather(*(api.delete(PODS, peer, grace_seconds=grace_seconds) for peer in peers))

    async def remove(self, pod: Obj, *, grace_seconds: int | None = None) -> None:
        """Delete the pod and wait until it is gone."""
        await self._delete_all(pod, grace_seconds)
        timeout = pod["spec"].get("terminationGracePeriodSeconds", 30) + _LOST_AFTER.total_seconds()
        if not await self._cluster.until(
            lambda: not (self.cached(pod) or self._cluster.peers_of(pod)), timeout
        ):
            await self._delete_all(pod, 0)
        await self._note_saved_variables()

    async def _note_saved_variables(self) -> None:
        """Add to the message of each stop that has just finished what the pod saved."""
        for pod in self._cluster.take_deleted_pods():
            if (report := variables_report(pod)) and (owner := labels_of(pod).get(names.OWNER)):
                with suppress(Refusal):
                    server = annotations_of(pod).get(names.HUB_SERVER, "")
                    await self._db.run(stored.add_to_ending, owner, server, report)

    async def reconcile(self, known: Collection[str]) -> None:
        """Stop expired, ended, lost and unknown pods. `known` names the pods of the hub's active servers."""
        await self._note_drains()
        unsettled = (pod for pod in self._cluster.pods("pod") if self._is_unsettled(pod, known))
        await self._settling.run_all({name_of(pod): partial(self._settle, pod, known) for pod in unsettled})
        await self._note_saved_variables()

    async def _note_drains(self) -> None:
        going = {pod["metadata"]["uid"]: pod for pod in self._cluster.pods("pod") if is_terminating(pod)}
        new, self._seen_going = going.keys() - self._seen_going, set(going)
        for uid in new:
            await self.note_if_drained(going[uid])

    def _is_unsettled(self, pod: Obj, known: Collection[str]) -> bool:
        if is_peer(pod):  # it follows its rank 0
            return _is_lost(pod)
        return has_ended(pod) or name_of(pod) not in known or _is_due(pod) or _is_lost(pod)

    async def _settle(self, pod: Obj, known: Collection[str]) -> None:
        if _is_lost(pod):
            await self._cluster.api.delete(PODS, pod, grace_seconds=0)
        elif has_ended(pod):
            await self.clear_ended(pod)
        elif name_of(pod) not in known:
            await self.stop(pod, "orphaned", "The hub no longer knew of this pod.")
        elif (fresh := await self._cluster.api.read(PODS, name_of(pod))) and _is_due(fresh):
            await self._expire(fresh)


def _has_ended_itself(pod: Obj) -> bool:
    """Whether the pod ended by itself at the end of its lease, as it does with the hub down."""
    ended = moment(main_status(pod).get("state", {}).get("terminated", {}).get("finishedAt"))
    end = expiry_of(pod)
    return ended is not None and end is not None and ended >= end


def _is_due(pod: Obj) -> bool:
    end = expiry_of(pod)
    return end is not None and end <= now() and not is_terminating(pod)


def _is_lost(pod: Obj) -> bool:
    deadline = moment(pod["metadata"].get("deletionTimestamp"))
    return deadline is not None and now() > deadline + _LOST_AFTER


async def once_it_takes_ssh(cluster: Cluster, pod: Obj) -> Obj | None:
    """The pod as soon as its container has begun, or None. The sidecar holds a connection until init listens."""
    uid = pod["metadata"]["uid"]

    def if_open() -> Obj | None:
        current = cluster.pod(name_of(pod))
        if not current or current["metadata"]["uid"] != uid:
            return None
        is_open = takes_ssh(current) or has_just_begun(current, cluster.events_about({uid}))
        return current if is_open else None

    await cluster.until(if_open, _SSH_TIMEOUT_SECONDS)
    return if_open()
