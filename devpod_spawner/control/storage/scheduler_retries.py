"""Waking the scheduler for a pod whose disks became ready just as it was turned down for them.

kube-scheduler can handle the event of a bound claim before its own cache has that claim, and then leaves the
pod for five minutes. Any later change to one of the pod's claims makes it try again.
"""

from functools import partial

from devpod_spawner.cluster.api import CLAIMS
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import now
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core import names
from devpod_spawner.core.pods.pending_pods import claim_to_touch

_KINDS = ("pod", "job", "files", "copy")


class SchedulerRetries:
    """Annotates one claim of each such pod."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tasks = Tasks("Waking the scheduler through")
        self._seen: set[str] = set()

    async def reconcile(self) -> None:
        cluster = self._cluster
        pods = yielding([pod for kind in _KINDS for pod in cluster.pods(kind)])
        found = {claim async for pod in pods if (claim := claim_to_touch(pod, cluster.claims.items))}
        # Most are seen only once, while the scheduler pauses between two tries.
        due, self._seen = found & self._seen, found
        patch = {"metadata": {"annotations": {names.SCHEDULER_WOKEN_AT: now().isoformat()}}}
        await self._tasks.run_all({claim: partial(cluster.api.patch, CLAIMS, claim, patch) for claim in due})
