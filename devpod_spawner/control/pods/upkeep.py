"""Patches that running pods need from the hub: a mark against eviction, and an end to their added containers."""

from contextlib import suppress
from functools import partial

from devpod_spawner.cluster.api import PODS, Missing
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core import names
from devpod_spawner.core.containers import OUTLIVED, is_outlived
from devpod_spawner.core.objects import Obj, annotations_of, has_ended, name_of
from devpod_spawner.core.queue.allocations import STOP_DEADLINE, is_stopping

_KINDS = ("pod", "job", "files", "copy", "probe")
_AT_ONCE = 20


class EvictionMarks:
    """Tells autoscalers to leave the pods of an earlier release alone. New pods are made with the mark."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tasks = Tasks("Protecting from eviction")
        self._is_done = False

    async def reconcile(self) -> None:
        if self._is_done:
            return
        ours = (pod for kind in ("pod", "job", "files", "copy") for pod in self._cluster.pods(kind))
        unmarked = [
            p for p in ours if not (has_ended(p) or names.DO_NOT_EVICT.keys() <= annotations_of(p).keys())
        ]
        self._is_done = not unmarked
        due = [pod for pod in unmarked if self._tasks.may_start(name_of(pod))][:_AT_ONCE]
        mark = {"metadata": {"annotations": names.DO_NOT_EVICT}}
        await self._tasks.run_all({name_of(pod): partial(_patch, self._cluster, pod, mark) for pod in due})


class OutlivedPods:
    """Ends the pods in which only added containers run, such as a mesh's proxy, or they would keep their GPUs."""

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
        await _patch(
            self._cluster, pod, {"metadata": metadata, "spec": {"activeDeadlineSeconds": STOP_DEADLINE}}
        )


async def _patch(cluster: Cluster, pod: Obj, changes: Obj) -> None:
    with suppress(Missing):
        await cluster.api.patch(PODS, name_of(pod), changes)
