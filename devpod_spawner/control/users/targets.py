"""The places where each user is told of things. A webhook's URL is a secret, so they are in Kubernetes alone."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import count

from pydantic import ValidationError

from devpod_spawner.cluster.secret_values import encoded, patch_or_create, read_values
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.core import names
from devpod_spawner.core.api.requests.notify import AddNotifyTarget
from devpod_spawner.core.api.results.notify import Occasion
from devpod_spawner.core.errors import Refusal, suggestion
from devpod_spawner.core.users.addresses import read_address
from devpod_spawner.core.users.outbox import USUAL_OCCASIONS, Target
from devpod_spawner.store import outbox

MOST_TARGETS = 10


class Targets:
    """Reads and changes users' targets. Only the hub writes them, so each owner's are read once."""

    def __init__(self, context: Context) -> None:
        self._api, self._db, self._settings = context.cluster.api, context.db, context.settings.notify
        self._known: dict[str, dict[str, Target]] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def of_owner(self, owner: str) -> Mapping[str, Target]:
        async with self._locks[owner]:
            return await self._read(owner)

    async def named(self, owner: str, name: str) -> Target:
        return _named(await self.of_owner(owner), name)

    async def add(self, owner: str, request: AddNotifyTarget) -> str:
        """Add a target, or change the one that has this address, and return its name."""
        address = read_address(request.address, self._settings)
        if request.name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", request.name):
            raise Refusal("bad_name", "A name takes up to 40 lower-case letters, digits, _ and -.", "name")
        async with self._locks[owner]:
            theirs = await self._read(owner)
            same = next((name for name, each in theirs.items() if each.address == address.text), None)
            if same and request.name not in (None, same):
                raise Refusal("conflict", f"You have that address as {same}. Remove it to rename it.", "name")
            if not same and request.name in theirs:
                raise Refusal("conflict", f"The name {request.name} is taken. Choose another.", "name")
            if not same and len(theirs) >= MOST_TARGETS:
                raise Refusal("conflict", f"You have {MOST_TARGETS} addresses, the limit. Remove one first.")
            numbered = (address.service + (f"-{n}" if n > 1 else "") for n in count(1))
            name = same or request.name or next(each for each in numbered if each not in theirs)
            target = theirs.get(name) or Target(
                address=address.text,
                service=address.service,
                shown=address.shown,
                when=USUAL_OCCASIONS,
                added_at=now(),
            )
            await self._write(owner, {name: target if request.when is None else _told(target, request.when)})
            return name

    async def change(self, owner: str, name: str, when: list[Occasion]) -> None:
        async with self._locks[owner]:
            await self._write(owner, {name: _told(_named(await self._read(owner), name), when)})

    async def remove(self, owner: str, name: str) -> None:
        async with self._locks[owner]:
            _named(await self._read(owner), name)
            await self._write(owner, {name: None})
            await self._db.run(outbox.clear, owner, name)

    async def remove_all(self, owner: str) -> None:
        for name in await self.of_owner(owner):
            await self.remove(owner, name)

    async def _read(self, owner: str) -> dict[str, Target]:
        if owner not in self._known:
            found = {}
            for name, stored in sorted((await read_values(self._api, names.notify_secret(owner))).items()):
                try:
                    found[name] = Target.model_validate_json(stored)
                except ValidationError:  # its text would show the URL
                    log.error("%s in the Secret %s cannot be read", name, names.notify_secret(owner))
            self._known[owner] = found
        return self._known[owner]

    async def _write(self, owner: str, changes: Mapping[str, Target | None]) -> None:
        # A write that fails may have been carried out all the same, so the next read asks Kubernetes.
        self._known.pop(owner, None)
        metadata = {"name": names.notify_secret(owner), "labels": {**names.MANAGED_BY, names.OWNER: owner}}
        data = encoded({name: each.model_dump_json() if each else None for name, each in changes.items()})
        await patch_or_create(self._api, {"metadata": metadata, "data": data})


def _named(theirs: Mapping[str, Target], name: str) -> Target:
    if name not in theirs:
        # What was typed is not repeated: it may be the URL.
        advice = f"{suggestion(name, theirs)} `devpodctl notify ls` lists yours."
        raise Refusal("no_such_target", f"You have no address of that name.{advice}")
    return theirs[name]


def _told(target: Target, when: list[Occasion]) -> Target:
    return target.model_copy(update={"when": list(dict.fromkeys(when))})
