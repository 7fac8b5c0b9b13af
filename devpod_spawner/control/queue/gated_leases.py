"""Keeping a lease from running while its pods are behind a scheduling gate."""

from contextlib import suppress
from functools import partial

from devpod_spawner.cluster.api import PODS, Conflict, Missing
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.control.context import now
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core import names
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.objects import Obj, name_of
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.scheduling_gates import deferred_length, has_deferred_lease, let_go_at


class GatedLeases:
    """Defers the lease of a gated pod or job, and begins it once the last of its pods is let go."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tasks = Tasks("Moving the lease of")

    async def reconcile(self) -> None:
        waiting = (each for each in self._cluster.allocations().values() if not each.has_begun and each.pods)
        await self._tasks.run_all({each.key: partial(self._settle, each) for each in waiting})

    async def _settle(self, allocation: Allocation) -> None:
        length = deferred_length(allocation.pods, allocation.started_at)
        if allocation.waits_for:
            changes = {names.EXPIRES_AT: None, names.DEFERRED_LEASE: f"{length.total_seconds():.0f}"}
            pods = [pod for pod in allocation.pods if not has_deferred_lease(pod)]
        else:
            began = let_go_at(allocation.pods, now())
            end = timestamp(began + length) if length else None
            changes = {names.EXPIRES_AT: end, names.DEFERRED_LEASE: None, names.BEGAN_AT: timestamp(began)}
            pods = list(filter(has_deferred_lease, allocation.pods))
        # A Conflict means that the cache is behind. The next pass goes on from what is there.
        with suppress(Conflict, Missing):
            for pod in pods:
                await self._annotate(pod, changes)

    async def _annotate(self, pod: Obj, changes: dict[str, str | None]) -> None:
        metadata = {"resourceVersion": pod["metadata"]["resourceVersion"], "annotations": changes}
        await self._cluster.api.patch(PODS, name_of(pod), {"metadata": metadata})
