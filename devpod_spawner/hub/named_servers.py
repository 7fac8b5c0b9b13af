"""Removing named servers: a stopped pod that its user is done with, and names that never became a pod."""

import asyncio
from typing import Any
from weakref import WeakValueDictionary

from devpod_spawner.store import pods as stored
from devpod_spawner.store.database import Database
from devpod_spawner.store.models import Pod

_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


def lock_of(owner: str, server: str) -> asyncio.Lock:
    """Held for a start or a removal, so that the second of two at once finds what the first has done."""
    return _locks.setdefault((owner, server), asyncio.Lock())


def is_only_a_name(user: Any, server: str, remembered: Pod | None) -> bool:
    """Whether no start of it was ever accepted. The hub makes a server as soon as its form is opened."""
    state, spawner = user.orm_spawners[server].state or {}, user.spawners.get(server)
    has_run = state.get("has_run", bool(state))
    return not (has_run or (spawner and spawner.active) or (remembered and remembered.chosen_at))


def delete_from_hub(user: Any, server: str) -> None:
    user.spawners.pop(server, None)
    if row := user.orm_spawners.get(server):
        user.db.delete(row)
        user.db.commit()


async def forget_mere_names(user: Any, owner: str, database: Database) -> None:
    """Delete the servers that are only names, which would count towards the hub's limit."""
    if not any(user.orm_spawners):
        return
    remembered = await database.run(stored.of_owner, owner)
    free = (each for each in list(user.orm_spawners) if each and not lock_of(owner, each).locked())
    unused = [each for each in free if is_only_a_name(user, each, remembered.get(each))]
    for server in unused:
        delete_from_hub(user, server)
    for server in remembered.keys() & unused:
        await database.run(stored.forget, owner, server)
