"""Everyone's disks, and giving one to another user."""

from collections.abc import Collection
from dataclasses import replace

from devpod_spawner.cluster.api import CLAIMS
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, now
from devpod_spawner.control.storage.disks import Disks, admins_view
from devpod_spawner.control.storage.repository import DiskOwner, DiskRepository
from devpod_spawner.control.storage.use import DiskUse
from devpod_spawner.core import names
from devpod_spawner.core.admin.rights import Rights
from devpod_spawner.core.api.requests.admin_disks import GiveDisk, ListDisks
from devpod_spawner.core.api.results.admin_disks import GivenDisk, UsersDisk
from devpod_spawner.core.errors import Transient
from devpod_spawner.core.objects import Obj, labels_of, name_of
from devpod_spawner.core.storage.handover import SetAside, givable, make_room, relabelling
from devpod_spawner.core.storage.inventory import Inventory
from devpod_spawner.core.storage.records import is_snapshot
from devpod_spawner.core.users.people import Person
from devpod_spawner.store import pods as stored


class AllDisks:
    """An admin's view of users' disks."""

    def __init__(self, context: Context, disks: Disks, repository: DiskRepository, use: DiskUse) -> None:
        self._context, self._cluster = context, context.cluster
        self._disks, self._repository, self._use = disks, repository, use

    async def listed(
        self, wanted: ListDisks, rights: Rights, not_deleted: Collection[str]
    ) -> list[UsersDisk]:
        """Deleted users' first, and then by user."""
        found = [obj for obj, _ in self._disks.of_all_but(()).values()]
        people = await self._context.directory.everyone({labels_of(obj)[names.OWNER] for obj in found})
        words, uses = (wanted.search or "").lower().split(), await self._use.known()

        def owner(obj: Obj) -> Person:
            return people[labels_of(obj)[names.OWNER]]

        def is_wanted(obj: Obj) -> bool:
            person = owner(obj)
            is_there = person.owner in not_deleted
            is_shown = wanted.everyone and rights.see.covers(person) if is_there else rights.offboard.everyone
            return is_shown and all(word in f"{person.name} {name_of(obj)}".lower() for word in words)

        def view(obj: Obj) -> UsersDisk:
            use = uses.get(obj["metadata"]["uid"])
            return UsersDisk(
                **vars(replace(admins_view(obj), owner=owner(obj).name)),
                owner_is_deleted=owner(obj).owner not in not_deleted,
                may_give=rights.may_give_disks_of(owner(obj)) and not is_snapshot(obj),
                used_bytes=use.used if use else None,
            )

        ordered = sorted(
            filter(is_wanted, found),
            key=lambda obj: (
                owner(obj).owner in not_deleted,
                owner(obj).name,
                is_snapshot(obj),
                name_of(obj),
            ),
        )
        return list(map(view, ordered[wanted.offset :][: wanted.limit]))

    async def owner_of(self, claim_name: str) -> Person:
        await self._cluster.current()
        return await self._context.directory.person(labels_of(self._claim(claim_name))[names.OWNER])

    async def give(self, claim_name: str, giver: Person, receiver: DiskOwner, request: GiveDisk) -> GivenDisk:
        """Give a disk that nothing uses or waits for. A crash after the receiver's is set aside loses nothing."""
        old_name = labels_of(self._claim(claim_name))[names.DISK]
        name = request.name or old_name

        def in_the_way(theirs: Inventory) -> SetAside | None:
            return make_room(self._claim(claim_name), name, theirs, may_set_aside=request.set_aside)

        def must_be_unused(theirs: Inventory) -> dict[str, str]:
            own = in_the_way(theirs)
            return {name_of(own.claim): f"The disk {name} of {theirs.person.name}"} if own else {}

        given = {claim_name: f"The disk {old_name} of {giver.name}"}
        async with self._repository.locked(DiskOwner(giver, ()), lambda _: given, (receiver, must_be_unused)):
            if labels_of(self._claim(claim_name))[names.OWNER] != giver.owner:
                raise Transient("conflict", f"{claim_name} has just been given to someone else.")
            if aside := in_the_way(await self._repository.inventory(receiver)):
                await self._relabel(aside.claim, receiver.person, aside.name)
            await self._context.db.run(stored.note_disks, giver.owner, {}, [claim_name])
            await self._relabel(self._claim(claim_name), receiver.person, name)
        return GivenDisk(
            claim=claim_name,
            owner=receiver.person.name,
            disk=name,
            set_aside_as=aside.name if aside else None,
        )

    def _claim(self, name: str) -> Obj:
        return givable(name, self._cluster.claims.items.get(name), self._context.settings)

    async def _relabel(self, claim: Obj, person: Person, name: str) -> None:
        cluster, claim_name = self._cluster, name_of(claim)
        patched = await cluster.api.patch(CLAIMS, claim_name, relabelling(claim, person, name, now()))
        await self._context.db.run(stored.note_disks, person.owner, {claim_name: name}, [])
        await cluster.until(
            lambda: labels_of(cluster.claims.items.get(claim_name, patched)) == labels_of(patched),
            CACHE_SYNC_SECONDS,
        )
