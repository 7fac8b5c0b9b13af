"""The resizes that wait or are under way, and what their pods run."""

import asyncio
import math
from contextlib import suppress
from dataclasses import replace

from devpod_spawner.control.context import Context
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.sidecars import Silent, read_probe, read_programs
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.idle.probe import latest
from devpod_spawner.core.pods.resize_view import BUSY, resize_view
from devpod_spawner.core.pods.resizes import UNKNOWN, ResizeOutcome, ResizeRecord, attached_program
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
        self.outcomes: dict[Key, ResizeOutcome] = {}

    async def load(self) -> None:
        await self._queue.records.load()
        if not self._is_loaded:
            rows = await self._context.db.run(stored.load)
            if not self._is_loaded:
                for key, row in rows.items():
                    if "result" in row:
                        self.outcomes[key] = ResizeOutcome.model_validate(row)
                    else:
                        self.active[key] = ResizeRecord.model_validate(row)
                self._is_loaded = True

    async def save(self, key: Key, record: ResizeRecord) -> None:
        await self._context.db.run(stored.save, *key, record.model_dump(mode="json"))
        self.active[key] = record
        self._queue.records.version += 1  # for the gate
        self._context.cluster.notify()  # wakes the reconcile loop

    async def settle(self, key: Key, request_id: str, result: results.Resize) -> None:
        """End a resize, and keep how it went until the pod's next start."""
        outcome = ResizeOutcome(request_id=request_id, result=result)
        await self._context.db.run(stored.save, *key, outcome.model_dump(mode="json"))
        self.active.pop(key, None)
        self.programs.pop(key, None)
        self.outcomes[key] = outcome

    async def forget(self, key: Key) -> None:
        if key in self.active:
            await self._context.db.run(stored.remove, *key)
        elif key in self.outcomes:
            with suppress(Refusal):  # mere news must not hold up a stop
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
            last, waiting = self.outcomes.get(key), self._queue.records.pods.get(key)
            return last.result if last and not (waiting and waiting.id != last.request_id) else None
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
        jobs = self._context.cluster.allocations().values()
        attached = [each for each in jobs if each.attached_to == pod.key and not each.stopping]
        quiet = await asyncio.gather(*map(self._quiet_seconds, attached))
        return [*first, *elsewhere, *map(attached_program, attached, quiet)]

    async def _quiet_seconds(self, job: Allocation) -> float:
        """For how long a GPU kernel or a shell is known to have done no work."""
        try:
            reading = await read_probe(self._ssh, job.pods[0]) if job.pods else None
        except Silent:
            reading = None
        if not reading or reading.blind is not None:
            return 0
        transfer = reading.person if reading.person and reading.person.what == "transfer" else None
        work = latest([reading.compute, transfer])
        return (work.ago or 0) if work else math.inf
