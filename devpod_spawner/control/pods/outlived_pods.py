"""Ending the pods in which only containers that someone added still run, such as a mesh's proxy."""

from contextlib import suppress
from functools import partial

from devpod_spawner.cluster.api import PODS, Missing
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core.containers import OUTLIVED, is_outlived
from devpod_spawner.core.objects import Obj, annotations_of, name_of
from devpod_spawner.core.queue.allocations import STOP_DEADLINE, is_stopping

_KINDS = ("pod", "job", "files", "copy", "probe")


class OutlivedPods:
    """Ends such pods. Kubernetes waits for a pod's last container, so a finished job would keep its GPUs."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tasks = Tasks("Ending the added containers of")

    async def reconcile(self) -> None:
        due = {
            name_of(pod): partial(self._end, pod)
            async for pod in yielding([pod for kind in _KINDS for pod in self._cluster.pods(kind)])
            if is_outlived(pod) and not is_stopping(pod) and OUTLIVED not in annotations_of(pod)
        }
        await self._tasks.run_all(due)

    async def _end(self, pod: Obj) -> None:
        # With the uid, a cache that is behind cannot end a later pod of the same name.
        metadata = {"uid": pod["metadata"]["uid"], "annotations": {OUTLIVED: "true"}}
        with suppress(Missing):
            await self._cluster.api.patch(
                PODS, name_of(pod), {"metadata": metadata, "spec": {"activeDeadlineSeconds": STOP_DEADLINE}}
            )
