"""Asking running pods how full their disks are, remembering it, and warning in time."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from devpod_spawner.cluster.pacing import Spacing, between_slices, yielding
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.sidecars import Silent, read_probe
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.storage.disks import classes_of
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core import names
from devpod_spawner.core.objects import Obj, claims_of, labels_of
from devpod_spawner.core.pods.view import takes_ssh
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.storage.choice import own_mounts, title_in_pod
from devpod_spawner.core.storage.disks import size_of
from devpod_spawner.core.storage.use import NEARLY_FULL, Use, measured, predates_growth, stays_warned, warning
from devpod_spawner.store import disks as stored

_ASKED_AT_ONCE = 16
_LONGEST_PAUSE = 15
# A pod that has just started has no figures yet, and is asked this often until it has.
_FIRST_PAUSE, _FIRST_TRIES = 2, 5
_ROWS_AT_ONCE = 100


class DiskUse:
    """Keeps the last measurement of each disk, and warns its owner when it is nearly full."""

    def __init__(self, context: Context, ssh: Ssh, notices: Notices) -> None:
        self._context, self._cluster, self._ssh, self._notices = context, context.cluster, ssh, notices
        self._pause = min(_LONGEST_PAUSE, context.settings.idle.sample_every.total_seconds())
        self._uses: dict[str, Use] | None = None
        self._unsaved: set[str] = set()
        self._asked: dict[str, tuple[float, int]] = {}
        """By pod: when it is next due, and how often it has had no figures."""
        self._asking = asyncio.Semaphore(_ASKED_AT_ONCE)
        self._tasks = Tasks("Measuring the disks of")
        self._spacing = Spacing(self._pause)
        self._to_ask: tuple[object, dict[str, Obj]] = (None, {})
        self._claim_uids: tuple[int, set[str]] = (-1, set())

    async def known(self) -> dict[str, Use]:
        """Each disk's last measurement, by its claim's uid."""
        if self._uses is None:
            saved = await self._context.db.run(stored.uses)
            if self._uses is None:
                self._uses = saved
        return self._uses

    async def note(self, claim: Obj, use: Use) -> None:
        (await self.known())[claim["metadata"]["uid"]] = use
        self._unsaved.add(claim["metadata"]["uid"])

    async def measure(self) -> None:
        """Ask the pods that are due, and save their figures. A silent pod takes seconds."""
        if (allocations := self._cluster.allocations()) is not self._to_ask[0]:
            chosen = {pod["metadata"]["uid"]: pod async for pod in _pods_to_ask(allocations)}
            self._to_ask = (allocations, chosen)
            self._asked = {uid: self._asked.get(uid, (0, 0)) for uid in self._to_ask[1]}
        pods, moment = self._to_ask[1], time.monotonic()
        for uid in [uid for uid, (due, _) in self._asked.items() if due <= moment]:
            await self._spacing.wait(len(pods))
            self._tasks.start(uid, partial(self._ask, pods[uid]))
        await self._tasks.wait(list(self._tasks.running), _LONGEST_PAUSE)
        await self._save()

    async def _ask(self, pod: Obj) -> None:
        uid, figures = pod["metadata"]["uid"], {}
        async with self._asking:
            with suppress(Silent):
                figures = {each.path: each for each in (await read_probe(self._ssh, pod)).disks}
        misses = _FIRST_TRIES if figures else self._asked.get(uid, (0, 0))[1] + 1
        pause = self._pause if misses >= _FIRST_TRIES else min(self._pause, _FIRST_PAUSE)
        self._asked[uid] = (time.monotonic() + pause, misses)
        for path, claim in own_mounts(pod, self._cluster.claims.items).items():
            if path in figures and (use := measured(figures[path], size_of(claim), now())):
                await self._take_in(pod, claim, use)

    async def _take_in(self, pod: Obj, claim: Obj, use: Use) -> None:
        before = (await self.known()).get(claim["metadata"]["uid"])
        if predates_growth(before, use):
            return
        mark = self._context.settings.storage.warn_percent
        can_grow = classes_of(self._context).can_grow(claim)
        is_warned = stays_warned(before, use, mark)
        message = warning(title_in_pod(claim, pod), use, use.size, mark, can_grow=can_grow)
        await self.note(claim, replace(use, is_warned=is_warned or bool(message)))
        if message and not is_warned:
            await self._notices.send(labels_of(claim)[names.OWNER], NEARLY_FULL, message)

    async def _save(self) -> None:
        uses = await self.known()
        while uids := list(self._unsaved)[:_ROWS_AT_ONCE]:
            await between_slices()
            gone = [] if self._cluster.trouble else self._gone(uses)[:_ROWS_AT_ONCE]
            await self._context.db.run(
                stored.save_uses, {uid: uses[uid] for uid in uids if uid not in gone}, gone
            )
            self._unsaved.difference_update(uids, gone)
            for uid in gone:
                del uses[uid]

    def _gone(self, uses: Mapping[str, Use]) -> list[str]:
        claims = self._cluster.claims
        if self._claim_uids[0] != claims.version:
            self._claim_uids = (claims.version, {claim["metadata"]["uid"] for claim in claims.items.values()})
        return list(uses.keys() - self._claim_uids[1])


async def _pods_to_ask(allocations: Mapping[str, Allocation]) -> AsyncIterator[Obj]:
    """One pod for each set of disks. Dev pods go first, as only they count files."""
    seen = set()
    async for allocation in yielding(sorted(allocations.values(), key=lambda each: each.kind != "pod")):
        for pod in filter(takes_ssh, allocation.pods[:1]):
            if (disks := (allocation.owner, claims_of(pod["spec"]))) not in seen:
                seen.add(disks)
                yield pod
