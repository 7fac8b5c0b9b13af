"""The resizes that wait or are under way, and what their pods run."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from devpod_spawner.control.context import Context
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.sidecars import Silent, read_programs
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.pods.resize_view import BUSY, resize_view
from devpod_spawner.core.pods.resizes import UNKNOWN, ResizeRecord
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.store import resizes as stored
from devpod_spawner.store.models import WaitingPod

Key = tuple[str, str]
"""A dev pod's owner and server."""


class ResizeRecords:
    """Each pod's resize, which is also a waiting pod in the queue until the new pod exists."""

    def __init__(self, context: Context, queue: Queue, ssh: Ssh) -> None:
        self._context, self._queue, self._ssh = context, queue, ssh
        self._is_loaded = False
        self.active: dict[Key, ResizeRecord] = {}
        self.programs: dict[Key, list[results.Program]] = {}
        self.outcomes: dict[Key, tuple[str, results.Resize]] = {}
        """How the last resize went, with the id of the request that the pod then started by."""
        self.attached_to: Callable[[str], list[results.Program]] = lambda _: []
        """The jobs that end with the pod of this uid."""

    async def load(self) -> None:
        await self._queue.records.load()
        if not self._is_loaded:
            rows = await self._context.db.run(stored.load)
            if not self._is_loaded:
                self.active = {key: ResizeRecord.model_validate(row) for key, row in rows.items()}
                self._is_loaded = True

    async def save(self, key: Key, record: ResizeRecord) -> None:
        await self._context.db.run(stored.save, *key, record.model_dump(mode="json"))
        self.active[key] = record
        self._queue.records.version += 1  # for the gate
        self._context.cluster.notify()  # wakes the reconcile loop

    async def forget(self, key: Key) -> None:
        if key in self.active:
            await self._context.db.run(stored.remove, *key)
        for each in (self.active, self.programs, self.outcomes):
            each.pop(key, None)

    def waiting_pod(self, key: Key) -> WaitingPod | None:
        pod, record = self._queue.records.pods.get(key), self.active.get(key)
        return pod if pod and record and pod.id == record.id else None

    def running_pod(self, record: ResizeRecord) -> Allocation | None:
        """The pod that is to be replaced, unless it is stopping or has gone."""
        pod = self._context.cluster.allocations().get(record.pod_uid)
        return pod if pod and not pod.stopping else None

    def why_held(self, item: QueueItem) -> Refusal | None:
        """A gate of the queue, so that no GPUs stand idle for a pod that cannot be stopped."""
        record = item.request.replaces and self.active.get((item.owner, names.server_of_pod(item.name or "")))
        return BUSY if record and record.id == item.id and record.state == "blocked" else None

    def view(self, key: Key) -> results.Resize | None:
        if not (record := self.active.get(key)):
            return self.outcomes[key][1] if key in self.outcomes else None
        pod = self.running_pod(record)
        programs = self.programs.get(key, []) if pod else []
        return resize_view(record, programs, self._queue.waiting(record.id), pod.expires_at if pod else None)

    async def ask_for_programs(self, pod: Allocation) -> list[results.Program]:
        """All that would end with the pod. It takes a second or two, for which the pod watches them."""
        try:
            first, *others = await asyncio.gather(*(read_programs(self._ssh, each) for each in pod.pods))
        except Silent:
            first, others = [UNKNOWN], []
        elsewhere = [
            replace(each, id=f"{each.id}.{rank}", title=f"{each.title} (on another node)")
            for rank, programs in enumerate(others, 1)
            for each in programs
        ]
        return [*first, *elsewhere, *self.attached_to(pod.key)]
