"""Asking the probes of all running pods and jobs in the background, and remembering what they said."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from devpod_spawner.cluster.pacing import Spacing, between_slices, yielding
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.sidecars import Silent, read_probe
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.usage.ledger import Usage
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.idle import policy as idle
from devpod_spawner.core.idle.policy import IdleClock
from devpod_spawner.core.idle.probe import (
    JupyterProblem,
    Reading,
    memory_notices,
    of_all_ranks,
    with_attached,
)
from devpod_spawner.core.idle.view import activity_view
from devpod_spawner.core.objects import Obj, labels_of
from devpod_spawner.core.pods.diagnosis import main_status
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.usage.utilisation import POINTS, SAMPLES_IN_A_POINT, Utilisation
from devpod_spawner.store import activity as stored

ASKED_AT_ONCE = 32
"""How many probes are asked at a time. Silent ones get as many again, so that they hold up no others."""
_ROWS_AT_ONCE = 100


@dataclass(eq=False)
class Watched:
    """What is known of the activity of one running dev pod or job."""

    allocation: Allocation
    clock: IdleClock
    utilisation: Utilisation
    view: results.Activity = field(init=False)
    reading: Reading | None = None
    jupyter_problem: JupyterProblem | None = None
    notices: list[str] = field(default_factory=list)
    is_silent: bool = False
    is_reported: bool = False
    due: float = 0
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class IdleWatch:
    """Samples every running pod and job once in a period, and calls `after_sample` with each."""

    def __init__(
        self, context: Context, ssh: Ssh, usage: Usage, after_sample: Callable[[Watched], Awaitable[None]]
    ) -> None:
        self._context, self._ssh, self._usage, self._after_sample = context, ssh, usage, after_sample
        self._policy = context.settings.idle
        self._period = self._policy.sample_every.total_seconds()
        longest_point = context.settings.usage.keep_samples.total_seconds() / POINTS
        self._seconds_per_point = max(1, int(min(self._period * SAMPLES_IN_A_POINT, longest_point)))
        self._spacing = Spacing(self._period)
        self.watched: dict[str, Watched] = {}
        self._allocations: Mapping[str, Allocation] | None = None
        self._saved: dict[str, stored.Saved] | None = None
        self._failures = Tasks("Watching")
        self._unsaved: set[str] = set()
        self._ended: set[str] = set()
        self._attached: Mapping[str, Sequence[str]] = {}
        self.lost_gpus: dict[str, str] = {}
        """What probes have said of a lost GPU, by node, until it is taken from here."""

    def note_attached(self, launches: Mapping[str, Sequence[str]]) -> None:
        """Take note of each dev pod's interactive jobs, whose activity is the pod's too."""
        self._attached = launches

    async def find(self, allocation: Allocation) -> Watched:
        """What is known of an allocation, also of one that is still starting."""
        return self.watched.get(allocation.key) or self._begin(allocation, await self.load())

    async def load(self) -> dict[str, stored.Saved]:
        """Read the saved clocks, once."""
        if self._saved is None:
            saved = await self._context.db.run(stored.load)
            if self._saved is None:
                self._saved = saved
        return self._saved

    def _begin(self, allocation: Allocation, saved: dict[str, stored.Saved]) -> Watched:
        if allocation.key not in self.watched:
            each = Watched(allocation, *saved.pop(allocation.key, (IdleClock(), Utilisation())))
            self.watched[allocation.key] = each
            self.set_clock(each, each.clock)
        return self.watched[allocation.key]

    def set_clock(self, each: Watched, clock: IdleClock) -> None:
        each.clock = clock
        each.view = activity_view(each.allocation, clock, each.reading, each.utilisation, self._policy, now())
        self._unsaved.add(each.allocation.key)

    async def save(self, *some: Watched) -> None:
        await self._context.db.run(
            stored.save, {each.allocation.key: (each.clock, each.utilisation) for each in some}
        )

    async def run(self) -> None:
        answering, silent = asyncio.Queue[Watched](), asyncio.Queue[Watched]()
        saved = await self.load()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_saving())
            for lane in (answering, silent) * ASKED_AT_ONCE:
                tasks.create_task(self._sample_from(lane))
            for each in self.watched.values():
                each.due = 0
            while True:
                await self._follow_allocations(saved)
                moment = time.monotonic()
                for each in self.watched.values():
                    if each.due <= moment:
                        each.due = float("inf")
                        (silent if each.is_silent else answering).put_nowait(each)
                await asyncio.sleep(min(1, self._period / 4))

    async def _follow_allocations(self, saved: dict[str, stored.Saved]) -> None:
        allocations = self._context.cluster.allocations()
        if allocations is self._allocations or self._context.cluster.trouble:
            return
        self._allocations = allocations
        for key in (self.watched.keys() | saved.keys()) - allocations.keys():
            self.watched.pop(key, None)
            saved.pop(key, None)
            self._ended.add(key)
        async for key, allocation in yielding(allocations.items()):
            if each := self.watched.get(key):
                each.allocation = allocation
            elif _has_begun(allocation):
                self._begin(allocation, saved)

    async def _sample_from(self, lane: asyncio.Queue[Watched]) -> None:
        while True:
            each = await lane.get()
            await self._spacing.wait(len(self.watched))
            began = time.monotonic()
            with self._failures.own_failure(each.allocation.key):
                if each.allocation.key in self.watched and not each.allocation.stopping:
                    await self.sample(each)
                    await self._after_sample(each)
            each.due = began + self._period

    async def sample(self, each: Watched) -> None:
        async with each.asking:
            pods, asked_at = each.allocation.pods, now()
            try:
                if not pods:
                    raise Silent("None of its nodes is running.")
                readings = [await read_probe(self._ssh, pod) for pod in pods]
            except Silent as why:
                self._note(each, None, idle.unanswered(each.clock, str(why)), now())
                return
            for pod, its in zip(pods, readings, strict=True):
                if its.lost_gpu and each.allocation.gpus:
                    self.lost_gpus[pod["spec"]["nodeName"]] = its.lost_gpu
            attached = [await self._read_attached(key) for key in self._attached.get(each.allocation.key, ())]
            # The answer may have been made at any moment since the question.
            moment, reading = now(), with_attached(of_all_ranks(readings), attached)
            reading = reading.model_copy(update={"age": reading.age + (moment - asked_at).total_seconds()})
            clock, idle_time = idle.charge(idle.observe(each.clock, reading, self._policy, moment))
            self._note(each, reading, clock, moment)
        if idle_time and each.allocation.gpus and clock.sampled_at:
            seconds = idle_time.total_seconds()
            by_uid = {pod["metadata"]["uid"]: int(labels_of(pod)[names.GPUS]) * seconds for pod in pods}
            await self._usage.add_idle(by_uid, clock.sampled_at)

    async def _read_attached(self, key: str) -> Reading | None:
        allocation = self._context.cluster.allocations().get(key)
        with suppress(Silent):
            return await read_probe(self._ssh, allocation.pods[0]) if allocation and allocation.pods else None
        return None

    def _note(self, each: Watched, reading: Reading | None, clock: IdleClock, moment: datetime) -> None:
        each.is_silent = reading is None
        each.jupyter_problem = reading.jupyter if reading else None
        if reading:
            each.notices = memory_notices(reading, moment)
        each.reading = reading if clock.state != "unknown" else None
        if each.allocation.gpus:
            percent = each.reading.gpu_percent if each.reading else None
            each.utilisation = each.utilisation.with_sample(percent, moment, self._seconds_per_point)
        self.set_clock(each, clock)

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(self._period)
            with self._failures.own_failure("idle times"):
                await self._save_changes()

    async def _save_changes(self) -> None:
        for keys in _batches(self._unsaved):
            await between_slices()
            if some := [self.watched[key] for key in keys if key in self.watched]:
                await self.save(*some)
            self._unsaved.difference_update(keys)
        for keys in _batches(self._ended):
            await self._context.db.run(stored.forget, keys)
            self._ended.difference_update(keys)


def _batches(keys: set[str]) -> Iterator[list[str]]:
    listed = list(keys)
    return (listed[start : start + _ROWS_AT_ONCE] for start in range(0, len(listed), _ROWS_AT_ONCE))


def _has_begun(allocation: Allocation) -> bool:
    """Whether to sample it yet. Asking before a dev pod's last node is up would leave it unknown for a period."""
    return (all if allocation.kind == "pod" else any)(map(_has_run, allocation.pods))


def _has_run(pod: Obj) -> bool:
    status = main_status(pod)
    return "running" in status.get("state", {}) or bool(status.get("restartCount"))
