"""Who may use the hub now: answered from memory, stored in our database, and copied to Kubernetes."""

import asyncio
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

from pydantic import ValidationError

from devpod_spawner.cluster.api import KubernetesApi
from devpod_spawner.cluster.secret_values import read_values, write_values
from devpod_spawner.control.context import Context, log
from devpod_spawner.core.errors import Outage, Refusal
from devpod_spawner.core.users.access import AccessRecord, Bar, OwnerCopy, bar_of
from devpod_spawner.store import access as stored

# A Secret holds 1 MiB at most, and the hub may not list them. Never change the number or the names.
ACCESS_SECRETS = tuple(f"devpod-access-{number}" for number in range(8))
_TIMEOUT_SECONDS = 5
_TIMEOUT_FOR_A_COPY_SECONDS = 2
_NOTHING_KNOWN = AccessRecord()


class Access:
    """Holds owners' access records. Their copies in Kubernetes outlast a lost database. Call `load` first."""

    def __init__(self, context: Context) -> None:
        self._api, self._db = context.cluster.api, context.db
        self._records: dict[str, AccessRecord] = {}
        self._has_loaded = False
        self.is_merged = False
        """Whether the copies in Kubernetes have been read. Until then the database may be an old backup."""
        self.on_bar_change: list[Callable[[str], None]] = []
        """Callbacks, which are given the owner who has just been barred or let in again."""
        self._unwritten: dict[str, OwnerCopy] = {}
        self._loading, self._writing = asyncio.Lock(), asyncio.Lock()

    @property
    def records(self) -> Mapping[str, AccessRecord]:
        return self._records

    def record(self, owner: str) -> AccessRecord:
        return self._records.get(owner, _NOTHING_KNOWN)

    def bar(self, owner: str) -> Bar | None:
        return bar_of(self.record(owner))

    async def load(self) -> None:
        """Read the records once. With Kubernetes away the database alone decides, until `reconcile` gets through."""
        if self._has_loaded:
            return
        async with self._loading:
            if not self._has_loaded:
                self._records = await self._db.run(stored.records)
                with suppress(Refusal):
                    await self._merge()
                self._has_loaded = True

    async def _merge(self) -> None:
        try:
            copies = await asyncio.wait_for(_read_copies(self._api), _TIMEOUT_SECONDS)
        except TimeoutError:
            raise Outage("cluster_unavailable", "Kubernetes did not answer. Try again shortly.") from None
        if lost := await self._db.run(stored.merge, copies):
            log.warning("Taking back users whom our database had lost: %s", ", ".join(sorted(lost)))
        for owner, record in (await self._db.run(stored.records)).items():
            self._remember(owner, record)
        self.is_merged = True

    async def note(self, owner: str, news: AccessRecord) -> None:
        """Add facts to the owner's record. They hold from this moment, also with Kubernetes away."""
        await self.load()
        self._remember(owner, await self._db.run(stored.note, owner, news))
        await self.copy_soon()

    def _remember(self, owner: str, record: AccessRecord) -> None:
        before = self.bar(owner)
        self._records[owner] = record
        if bar_of(record) != before:
            for listener in self.on_bar_change:
                listener(owner)

    async def copy_soon(self) -> None:
        """Try to copy what has changed before the caller answers. `reconcile` makes up for a failure."""
        with suppress(Refusal, TimeoutError):
            await asyncio.wait_for(self._copy(), _TIMEOUT_FOR_A_COPY_SECONDS)

    async def merge_once(self) -> None:
        await self.load()
        if not self.is_merged:
            await self._merge()

    async def reconcile(self) -> None:
        await self.merge_once()
        await self._copy()

    async def _copy(self) -> None:
        if not self.is_merged:  # or an old backup would overwrite what is newer
            return
        async with self._writing:
            await asyncio.shield(self._collect())
            failure = None
            for secret, copies in _by_secret(self._unwritten).items():
                values = {o: c.model_dump_json(exclude_defaults=True) for o, c in copies.items()}
                try:
                    await write_values(self._api, secret, values, values)
                except Refusal as refusal:
                    failure = refusal
                else:
                    self._unwritten = {o: c for o, c in self._unwritten.items() if copies.get(o) is not c}
            if failure:
                raise failure

    async def _collect(self) -> None:
        changed = await self._db.run(stored.take_changed)
        self._unwritten |= changed


async def _read_copies(api: KubernetesApi) -> dict[str, OwnerCopy]:
    copies = {}
    for secret in await asyncio.gather(*(read_values(api, name) for name in ACCESS_SECRETS)):
        for owner, data in secret.items():
            try:
                copies[owner] = OwnerCopy.model_validate_json(data)
            except ValidationError:
                log.error("The copy of the owner %s in Kubernetes cannot be read, and is replaced", owner)
    return copies


def _by_secret(copies: Mapping[str, OwnerCopy]) -> dict[str, dict[str, OwnerCopy]]:
    grouped: dict[str, dict[str, OwnerCopy]] = defaultdict(dict)
    for owner, copy in copies.items():
        grouped[ACCESS_SECRETS[zlib.crc32(owner.encode()) % len(ACCESS_SECRETS)]][owner] = copy
    return grouped
