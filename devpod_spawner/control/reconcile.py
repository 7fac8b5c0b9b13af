"""The loop that ends leases, starts what waits and culls, and the record of how each of its steps is doing."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.tasks import Tasks, Work
from devpod_spawner.core.doctor.reconcile_loop import StepAge

# Deadlines pass without any event from Kubernetes.
_LONGEST_PAUSE = 2.0
_PAUSE_FOR_A_BUSY_STEP = 0.25
_SHORTEST_PAUSE = 0.05


class ReconcileLoop:
    """Steps run in order. One that is slow goes on in the background, and the others do not wait for it."""

    def __init__(self) -> None:
        self._tasks = Tasks("The step", longest_pause=0)
        self._began = time.monotonic()
        self._completed: dict[str, float] = {}

    def oldest_step(self) -> StepAge:
        """The one that has gone longest without ending well."""
        name, since = min(self._completed.items(), key=lambda each: each[1], default=(None, self._began))
        return StepAge(name, time.monotonic() - since, self._tasks.error_of(name or ""))

    async def run(self, cluster: Cluster, steps: Sequence[Work]) -> None:
        """Each step reads the whole present state, so a missed event or a failed pass costs only time."""
        named = {f"{number} ({step.__qualname__})": step for number, step in enumerate(steps, start=1)}
        self._completed = dict.fromkeys(named, self._began) | self._completed
        while True:
            seen, pause = cluster.version, _LONGEST_PAUSE
            async for name, step in yielding(named.items()):
                if cluster.trouble:
                    break
                if name in self._tasks.running:
                    pause = _PAUSE_FOR_A_BUSY_STEP  # it began before what this pass has seen
                await self._tasks.run(name, partial(self._take, name, step))
            await asyncio.sleep(_SHORTEST_PAUSE)
            await cluster.after(seen, pause)

    async def _take(self, name: str, step: Work) -> None:
        await step()
        self._completed[name] = time.monotonic()
