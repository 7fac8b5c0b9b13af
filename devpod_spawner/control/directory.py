"""The name and the groups that each owner has on the hub now."""

import time
from collections.abc import Callable, Collection, Mapping

from devpod_spawner.cluster.pacing import give_way
from devpod_spawner.core.users.people import Person
from devpod_spawner.store import owners
from devpod_spawner.store.database import Database

HubUsersWithGroups = Callable[[], Mapping[str, tuple[str, frozenset[str]]]]
"""Gives the name and the groups of each hub user, by their key."""

_FRESH_SECONDS = 5


class Directory:
    """A cache of each owner's `Person`, read anew every few seconds."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.hub_users: HubUsersWithGroups = dict
        self._people: dict[str, Person] = {}
        self._read_at = float("-inf")

    async def everyone(self, including: Collection[str] = ()) -> Mapping[str, Person]:
        """Everyone, by owner, in a new dict after each change. A deleted user keeps their name, and has no group."""
        if time.monotonic() - self._read_at > _FRESH_SECONDS or any(o not in self._people for o in including):
            known = await self._db.run(owners.everyone)
            await give_way()
            users = self.hub_users()
            people = {
                owner.id: Person(owner.id, *users.get(owner.hub_user or "", (owner.name, frozenset())))
                for owner in known
            }
            # The database may be an old backup that has never heard of them.
            people |= {owner: Person(owner, owner) for owner in including if owner not in people}
            if people != self._people:
                self._people = people
            self._read_at = time.monotonic()
        return self._people

    @property
    def last_read(self) -> Mapping[str, Person]:
        """The same from memory, for readers that cannot wait."""
        return self._people

    async def person(self, owner: str) -> Person:
        return (await self.everyone([owner]))[owner]

    def note(self, person: Person) -> None:
        """Update one person from a request, which shows their groups as they are at that moment."""
        if self._people.get(person.owner) != person:
            self._people = self._people | {person.owner: person}
