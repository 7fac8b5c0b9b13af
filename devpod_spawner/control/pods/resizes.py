"""Asking for a dev pod's resize, and calling it off."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from devpod_spawner.cluster.api import PODS
from devpod_spawner.control.context import Context
from devpod_spawner.control.pods.resize_records import Key, ResizeRecords
from devpod_spawner.control.pods.starts import PodStarts
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.workloads import BasePod
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import PodOptions
from devpod_spawner.core.api.requests.resizes import ResizePod
from devpod_spawner.core.errors import Refusal, StillStopping
from devpod_spawner.core.objects import name_of
from devpod_spawner.core.pods.resize_view import preview
from devpod_spawner.core.pods.resizes import ResizeRecord, Size, can_keep_end, request_for_old_size
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.leases import lease_rule


class Resizes:
    """Checks a resize and puts it in the queue. `ResizeTurns` takes it from there."""

    def __init__(self, context: Context, queue: Queue, starts: PodStarts, records: ResizeRecords) -> None:
        self._context, self._queue, self._starts, self.records = context, queue, starts, records

    async def ask(
        self,
        pod: Allocation,
        base_pod: BasePod,
        chosen: PodOptions,
        options: dict[str, Any],
        old_options: dict[str, Any],
        asked: ResizePod,
    ) -> results.Resize:
        """Queue a resize in place of any other of this pod, or for a dry run say what it would do."""
        key = pod.owner, base_pod.server
        item, record = await self._describe(pod, base_pod, chosen, old_options)
        record = record.but(agreed=asked.end)
        programs = await self.records.ask_for_programs(pod)
        if asked.dry_run:
            return preview(record, programs, (await self._queue.try_out(item))[1], pod.expires_at)
        async with self._context.owner_locks[pod.owner], self._context.admitting:
            before, waiting = self.records.active.get(key), self.records.waiting_pod(key)
            if (before and before.has_stopped_the_pod) or not self.records.running_pod(record):
                raise StillStopping(f"It is too late: the pod {pod.name} is stopping.")
            if before and waiting and waiting.options == options:  # it keeps its place
                await self.records.save(key, before.but(agreed=[*before.agreed, *asked.end]))
            else:
                await self._queue.try_out(item)
                if other := self._queue.records.pods.get(key):
                    await self._queue.records.remove([other.id])
                await self.records.save(key, record)
                await self._queue.records.save_pod(item, base_pod.server, options)
            self.records.programs[key] = programs
            await self._queue.replan()
            return self._view(key)

    async def _describe(
        self, pod: Allocation, base_pod: BasePod, chosen: PodOptions, old_options: dict[str, Any]
    ) -> tuple[QueueItem, ResizeRecord]:
        item, manifest = await self._starts.describe(base_pod, chosen, replaces=pod.key)
        request = item.request
        if not (old := await self._context.cluster.api.read(PODS, name_of(pod.pods[0]))):
            raise StillStopping(f"It is too late: the pod {pod.name} has stopped.")
        size, old_size = Size.of(manifest, request.nodes), Size.of(old, old_options.get("nodes") or 1)
        if size == old_size:
            raise Refusal("conflict", f"The pod {pod.name} already has {size}. Choose another size.", "gpu")
        rule = lease_rule(self._context.settings.leases, "pod", request.gpu_type, base_pod.person.groups)
        keeps_end = not chosen.duration and can_keep_end(pod, request, rule.most)
        request = request.model_copy(update={"keeps_end": keeps_end})
        return replace(item, request=request), ResizeRecord(
            id=item.id,
            pod_uid=pod.key,
            size=size,
            request=request,
            old_size=old_size,
            old_request=request_for_old_size(old, old_size, request),
            old_options=old_options,
        )

    async def agree(self, key: Key, ids: Collection[str]) -> results.Resize:
        """Let the resize that waits end these programs too."""
        async with self._context.owner_locks[key[0]]:
            record = self._still_waiting(key)
            await self.records.save(key, record.but(agreed=sorted({*record.agreed, *ids})))
            return self._view(key)

    async def cancel(self, key: Key) -> None:
        async with self._context.owner_locks[key[0]], self._context.admitting:
            await self._queue.records.remove([self._still_waiting(key).id])
            await self.records.forget(key)
            await self._queue.replan()

    def _still_waiting(self, key: Key) -> ResizeRecord:
        record, name = self.records.active.get(key), names.pod_of_server(key[1])
        if record is None:
            raise Refusal("conflict", f"No resize of the pod {name} is waiting.")
        if record.has_stopped_the_pod:
            raise StillStopping(
                f"It is too late: the pod {name} is being resized. Once it runs, resize it back."
            )
        return record

    def _view(self, key: Key) -> results.Resize:
        view = self.records.view(key)
        assert view is not None
        return view
