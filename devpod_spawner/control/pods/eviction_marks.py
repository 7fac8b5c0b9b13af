"""Telling autoscalers to leave alone the work that was already running when the hub started."""

from contextlib import suppress
from functools import partial

from devpod_spawner.cluster.api import PODS, Missing
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core import names
from devpod_spawner.core.objects import Obj, annotations_of, has_ended, name_of

_AT_ONCE = 20


class EvictionMarks:
    """Gives `names.DO_NOT_EVICT` to the pods of an earlier release. New pods are made with it."""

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
        await self._tasks.run_all({name_of(pod): partial(self._mark, pod) for pod in due})

    async def _mark(self, pod: Obj) -> None:
        with suppress(Missing):
            await self._cluster.api.patch(
                PODS, name_of(pod), {"metadata": {"annotations": names.DO_NOT_EVICT}}
            )
