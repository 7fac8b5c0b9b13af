"""The reconcile loop, which runs steps in order and records how each is doing. `steps.py` lists them."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.tasks import LONGEST_PAUSE_SECONDS, Tasks, Work
from devpod_spawner.core.doctor.reconcile_loop import StepAge

# Deadlines pass without any event from Kubernetes.
_LONGEST_PAUSE = 2.0
_PAUSE_FOR_A_BUSY_STEP = 0.25
_SHORTEST_PAUSE = 0.05


@dataclass(frozen=True)
class Step:
    """One duty of the loop. It reads the whole present state, so a missed event or a failure costs only time."""

    name: str
    work: Work
    every: float = 0
    """The least number of seconds between two runs. With 0 it runs on every pass."""
    background: bool = False
    """It is slow by nature: the loop never waits for it, and its age does not count."""


class ReconcileLoop:
    """Makes a pass over the steps whenever the cluster changes, and none while the cache may be behind.

    Each step runs as a task of its own. One that fails is logged and tried again, one that is slow goes on
    in the background, and the others run either way.
    """

    def __init__(self) -> None:
        self._tasks = Tasks("The step", longest_pause=0)
        self._began = self.pass_began = time.monotonic()
        self._completed: dict[str, float] = {}
        self._due: dict[str, float] = {}

    def oldest_step(self) -> StepAge:
        """The step that has gone longest without ending well."""
        name, since = min(self._completed.items(), key=lambda each: each[1], default=(None, self._began))
        return StepAge(name, time.monotonic() - since, self._tasks.error_of(name or ""))

    async def run(self, cluster: Cluster, steps: Sequence[Step]) -> None:
        named = {f'"{step.name}"': step for step in steps}
        self._completed = {
            n: self._began for n, step in named.items() if not step.background
        } | self._completed
        while True:
            seen, pause, self.pass_began = cluster.version, _LONGEST_PAUSE, time.monotonic()
            async for name, step in yielding(named.items()):
                if cluster.trouble:
                    break
                if name in self._tasks.running:
                    if not step.background:
                        pause = _PAUSE_FOR_A_BUSY_STEP  # it began before what this pass has seen
                elif time.monotonic() < self._due.get(name, 0):
                    self._note_completed(name)
                elif step.background:
                    self._tasks.start(name, partial(self._take, name, step))
                else:
                    await self._tasks.run(name, partial(self._take, name, step))
            await asyncio.sleep(_SHORTEST_PAUSE)
            await cluster.after(seen, pause)

    async def _take(self, name: str, step: Step) -> None:
        began = time.monotonic()
        self._due[name] = began + min(step.every, LONGEST_PAUSE_SECONDS)  # in case it fails
        await step.work()
        self._due[name] = began + step.every
        self._note_completed(name)

    def _note_completed(self, name: str) -> None:
        if name in self._completed:
            self._completed[name] = time.monotonic()
