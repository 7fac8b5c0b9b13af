"""Reading a user's disks and snapshots, and what uses them, from the cache."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from devpod_spawner.cluster.freshness import catch_up_with_disks
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.storage.disks import classes_of
from devpod_spawner.control.storage.stop_snapshots import StopSnapshots
from devpod_spawner.control.storage.use import DiskUse
from devpod_spawner.core import names
from devpod_spawner.core.api.results import disks as disk_results
from devpod_spawner.core.errors import Outage
from devpod_spawner.core.objects import Obj, annotations_of, has_ended
from devpod_spawner.core.storage.copies import with_wait
from devpod_spawner.core.storage.dependents import Dependant, check_unused, dependants
from devpod_spawner.core.storage.inventory import Inventory, Snapshot, owned_by
from devpod_spawner.core.storage.quotas import storage_view
from devpod_spawner.core.storage.records import awaits_copy
from devpod_spawner.core.users.people import Person

# `down` and then `restore` must work, though the stop's own snapshot takes a moment.
_TIMEOUT_FOR_A_BRIEF_USE = 15

Unused = Callable[[Inventory], Mapping[str, str]]
"""Names the objects that nothing may use, each with its words for a message."""


@dataclass(frozen=True)
class DiskOwner:
    """A user, and the names under which a home of theirs may be adopted."""

    person: Person
    home_names: Collection[str]


class DiskRepository:
    """Lists a user's disks and snapshots, and locks them for a change."""

    def __init__(self, context: Context, queue: Queue, use: DiskUse, at_stop: StopSnapshots) -> None:
        self._context, self._cluster = context, context.cluster
        self._queue, self._use, self._at_stop = queue, use, at_stop
        self._changing = asyncio.Lock()
        """One lock for all owners, since a storage quota can be a group's. No start waits for it."""

    async def inventory(self, owner: DiskOwner, *, with_snapshots: bool = True) -> Inventory:
        cluster = self._cluster
        await cluster.current()
        if with_snapshots and not await cluster.until(lambda: not cluster.snapshots.trouble, 5):
            trouble = cluster.snapshots.trouble
            assert trouble
            raise Outage(trouble.reason, trouble.message)
        return Inventory(
            self._context.current_settings(),
            owner.person,
            owner.home_names,
            dict(cluster.claims.items),
            list(cluster.snapshots.taken.items.values()),
            classes_of(self._context),
            now(),
        )

    async def disks(self, owner: DiskOwner, name: str | None = None) -> list[disk_results.Disk]:
        inventory = await self.inventory(owner, with_snapshots=False)
        uses, users = await self._use.known(), await self._dependants(inventory)
        views = []
        for disk in inventory.disks if name is None else [inventory.disk(name)]:
            use = uses.get(disk.existing["metadata"]["uid"]) if disk.existing else None
            view = inventory.view(disk, use, [each.words for each in users.get(disk.claim, [])])
            if view.state == "copying":
                view.message = self._with_wait(view.message, disk.incoming or disk.existing)
            views.append(view)
        return views

    def _with_wait(self, message: str | None, claim: Obj | None) -> str | None:
        for pod in self._cluster.pods("copy"):
            is_its_pod = claim and annotations_of(pod)[names.COPY_STATE] == claim["metadata"]["uid"]
            if is_its_pod and not has_ended(pod):
                return with_wait(message, self._context.diagnose(pod))
        return message

    def _snapshot_view(self, snapshot: Snapshot) -> disk_results.DiskSnapshot:
        view = snapshot.view(now())
        if view.state == "creating":
            view.message = self._with_wait(view.message, snapshot.obj)
        return view

    async def disk(self, owner: DiskOwner, name: str) -> disk_results.Disk:
        return (await self.disks(owner, name))[0]

    async def snapshots(self, owner: DiskOwner) -> list[disk_results.DiskSnapshot]:
        return [self._snapshot_view(each) for each in (await self.inventory(owner)).snapshots]

    async def snapshot(self, owner: DiskOwner, name: str) -> disk_results.DiskSnapshot:
        return self._snapshot_view((await self.inventory(owner)).snapshot(name))

    async def storage(self, inventory: Inventory) -> disk_results.Storage:
        return storage_view(inventory, (await self._context.directory.everyone()).values())

    @asynccontextmanager
    async def locked(
        self, owner: DiskOwner, unused: Unused = lambda _: {}, *others: tuple[DiskOwner, Unused]
    ) -> AsyncIterator[Inventory]:
        """Give the inventory, and let no pod or job of this owner, or of the `others`, start meanwhile."""
        deadline, parties = time.monotonic() + _TIMEOUT_FOR_A_BRIEF_USE, [(owner, unused), *others]
        owners = {each.person.owner for each, _ in parties}
        await self.inventory(owner)  # any wait for the cache comes before the lock
        while True:
            async with self._changing, AsyncExitStack() as locks:
                for each in owners:
                    await locks.enter_async_context(self._context.owner_locks[each])
                seen = self._cluster.version
                inventory, wanted, users = await self._look(parties)
                if wanted and not users:
                    for each in owners:
                        await catch_up_with_disks(self._cluster, each)
                    inventory, wanted, users = await self._look(parties)
                in_the_way = [each for found in users.values() for each in found]
                if not in_the_way:
                    yield inventory
                    return
            if not all(each.is_passing for each in in_the_way) or time.monotonic() > deadline:
                for name, words in wanted.items():
                    check_unused(words, users.get(name, []))
            await self._cluster.after(seen, 0.5)

    async def _look(
        self, parties: Sequence[tuple[DiskOwner, Unused]]
    ) -> tuple[Inventory, Mapping[str, str], Mapping[str, list[Dependant]]]:
        """The first owner's inventory, what must be unused, and what uses that."""
        wanted: dict[str, str] = {}
        users: dict[str, list[Dependant]] = {}
        for owner, unused in reversed(parties):
            inventory = await self.inventory(owner)
            wanted |= (theirs := unused(inventory))
            found = await self._dependants(inventory) if theirs else {}
            users |= {name: found[name] for name in theirs if found.get(name)}
        return inventory, wanted, users

    async def _dependants(self, inventory: Inventory) -> Mapping[str, list[Dependant]]:
        cluster, owner = self._cluster, inventory.person.owner
        requests = await self._queue.records.items(with_starting=True)
        waiting = [each for each in requests if each.owner == owner]
        waiting += await self._queue.records.after_others(owner)
        pending = [each.claim for each in await self._at_stop.due()]
        found = dict(
            dependants(
                pods=[pod for kind in ("pod", "job", "files") for pod in owned_by(owner, cluster.pods(kind))],
                jobs=owned_by(owner, cluster.jobs.items.values()),
                waiting=waiting,
                claims=owned_by(owner, inventory.claims.values()),
                snapshots=inventory.snapshots,
                pending_snapshots=pending,
                now=inventory.now,
            )
        )
        # An admin's own pod, or a copy that is ending.
        for disk in inventory.disks:
            node = cluster.capacity().node_using.get(disk.claim)
            if node and disk.existing and not awaits_copy(disk.existing):
                found.setdefault(disk.claim, [Dependant(f"a pod on {node}", is_passing=True)])
        return found
