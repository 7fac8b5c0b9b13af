"""Following hub users as they come and go. Only a deletion that the hub saw counts: absence proves nothing."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial

from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.users.access import Access
from devpod_spawner.control.users.secrets import Secrets
from devpod_spawner.control.users.targets import Targets
from devpod_spawner.core import names
from devpod_spawner.core.errors import Outage
from devpod_spawner.core.objects import labels_of
from devpod_spawner.core.users.access import AccessRecord, Author, Deletion
from devpod_spawner.store import keys, owners

CancelJobs = Callable[[Collection[str], str], Awaitable[None]]
HubUsers = Callable[[], Mapping[str, str]]
"""Gives the name of each hub user, by their key."""


class People:
    """Ties hub users to owners, and carries out a deletion."""

    def __init__(
        self, context: Context, access: Access, cancel_jobs: CancelJobs, secrets: Secrets, targets: Targets
    ) -> None:
        self._db, self._cluster = context.db, context.cluster
        self._access, self._cancel_jobs, self._secrets = access, cancel_jobs, secrets
        self._targets, self._removals = targets, Tasks("Removing the addresses of")
        self._with_addresses: set[str] = set()
        """Deleted owners whose addresses for notices are yet to be removed."""
        self._known: dict[tuple[str, str], str] = {}
        self.users_at_start: Collection[str] = ()
        """The keys of the hub users who had been active before this start of the hub."""

    async def owner_of(self, hub_user: str, name: str, hub_users: HubUsers, *, names_are_pinned: bool) -> str:
        if (hub_user, name) not in self._known:
            await self._access.load()
            owner = await self._db.run(owners.with_hub_user, hub_user, name)
            if owner is None:
                namesakes = await self.named(name)
                if not (names_are_pinned and any(each.github_id for each in namesakes)):
                    self.check_may_make_owner(hub_user)
                owner = await self._db.run(
                    owners.for_new_hub_user, hub_user, name, hub_users(), names_are_pinned=names_are_pinned
                )
                await self.note_return(owner.id)
                await self._access.copy_soon()
            self._known[hub_user, name] = owner.id
        return self._known[hub_user, name]

    def known_owner(self, hub_user: str, name: str) -> str | None:
        """A hub user's owner from memory, or None if they have not been seen since the hub started."""
        return self._known.get((hub_user, name))

    def check_may_make_owner(self, hub_user: str | None) -> None:
        """Refuse a new owner, with empty disks, to a user whom perhaps only a lost database does not know."""
        if hub_user in self.users_at_start and not self._access.is_merged:
            raise Outage(
                "cluster_unavailable",
                "The hub cannot tell whose disks are yours until it has read its Secrets in Kubernetes. "
                "Try again shortly, and tell your administrator if it lasts.",
            )

    async def present(self, hub_users: HubUsers) -> dict[str, str]:
        """The hub name of each owner whose user exists."""
        everyone, users = await self._db.run(owners.everyone), hub_users()
        taken = set(users.values())
        return {
            owner.id: users.get(owner.hub_user or "", owner.name)
            for owner in everyone
            if owner.hub_user in users or (owner.github_id and owner.name in taken)
        }

    async def not_deleted(self, hub_users: HubUsers) -> set[str]:
        """Owners whose disks are still theirs, those whom the databases do not know included."""
        everyone, present = await self._db.run(owners.everyone), await self.present(hub_users)
        deleted = {
            owner.id
            for owner in everyone
            # The first releases marked a deletion by dropping the hub user.
            if (self._access.record(owner.id).is_deleted or not owner.hub_user) and owner.id not in present
        }
        disks = (*self._cluster.claims.items.values(), *self._cluster.snapshots.taken.items.values())
        return {labels_of(disk).get(names.OWNER, "") for disk in disks} - deleted

    async def named(self, name: str) -> list[owners.Listed]:
        return await self._db.run(owners.named, name)

    async def delete(self, owner: str, revoked: AccessRecord) -> None:
        """Mark an owner as deleted, and finish that. Keys and secrets stay for a while, so this can be undone."""
        earlier = self._access.record(owner).deletion
        deletion = earlier if earlier and earlier.active else Deletion(at=now(), active=True)
        await self._access.note(owner, revoked.model_copy(update={"deletion": deletion}))
        await self.finish_deletions([owner])

    async def finish_deletions(self, deleted: Collection[str]) -> None:
        """Cancel these owners' jobs, and have their addresses removed. It is repeated for all after each start."""
        self._with_addresses |= {
            owner for owner in deleted if (gone := self._access.record(owner).deletion) and not gone.erased
        }
        await self._cancel_jobs(deleted, "Its owner was removed from the hub.")

    async def remove_addresses(self) -> None:
        """In the background, so that a deletion needs no Kubernetes."""
        for owner in list(self._with_addresses):
            self._removals.start(owner, partial(self._remove_addresses_of, owner))

    async def _remove_addresses_of(self, owner: str) -> None:
        if self._access.record(owner).is_deleted:
            await self._targets.remove_all(owner)
        self._with_addresses.discard(owner)

    async def note_return(self, owner: str) -> None:
        if self._access.record(owner).is_deleted:
            await self._access.note(owner, AccessRecord(deletion=Deletion(at=now(), active=False)))

    async def give_back(self, owner: str, hub_user: str, name: str) -> None:
        """Make this new hub user the deleted owner again."""
        await self._db.run(owners.link_hub_user, owner, hub_user, name)
        self._known[hub_user, name] = owner
        await self.note_return(owner)

    async def erase_the_long_deleted(self) -> None:
        await self._access.merge_once()
        for owner in list(self._access.records):
            if (record := self._access.record(owner)).deletion and record.is_due_for_erasure(now()):
                log.info(
                    "Erasing the keys and secrets of %s, deleted on %s", owner, record.deletion.at.date()
                )
                await self._secrets.remove_all(owner)
                await self._db.run(keys.remove_all, owner, now())
                await self._db.run(owners.forget_pods, owner)
                erased = record.deletion.model_copy(update={"erased": True})
                await self._access.note(owner, AccessRecord(deletion=erased, author=Author(at=now())))
