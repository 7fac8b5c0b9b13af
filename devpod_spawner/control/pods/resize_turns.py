"""Carrying a resize out: the warning, the stop, and the old size's return if the new pod does not start."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from devpod_spawner.control.context import Context, now
from devpod_spawner.control.pods.lifecycle import Pods
from devpod_spawner.control.pods.resize_records import Key, ResizeRecords
from devpod_spawner.control.pods.starts import new_pod_item
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core import names
from devpod_spawner.core.errors import Cancelled, Refusal
from devpod_spawner.core.pods.resize_view import blocked_notice, outcome, warning_notice
from devpod_spawner.core.pods.resizes import LEAST_LEASE, WARNING, ResizeRecord, Step, next_step, still_agreed
from devpod_spawner.core.pods.view import takes_ssh
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.items import Slot, as_moment, as_seconds
from devpod_spawner.core.queue.replacements import with_fixed_end
from devpod_spawner.store import pods as stored_pods
from devpod_spawner.store.models import WaitingPod

_SECONDS_BETWEEN_LOOKS = 5
# For the cause of a pod's end to be recorded, and for a start to report how it went.
_SECONDS_TO_HEAR = 60
# Once the old pod has gone, a start that is further off than this counts as lost.
_LONGEST_GAP = timedelta(minutes=2)
# The user still wants the new size after these ends of the old pod.
_KEEP_THE_PLACE = ("expired", "idle", "maintenance")
# The ends of a new pod that nobody chose.
_FAILURES = ("cannot_start", "exit_code", "out_of_memory", "evicted", "node_rejected", "lost", "orphaned")


@dataclass
class _Progress:
    """What this run of the hub has seen of one resize."""

    looked_at: float = -_SECONDS_BETWEEN_LOOKS
    unheard_since: float | None = None
    has_told_of_block: bool = False
    is_followed: bool = False
    """Whether the new pod's start is ours, and so will report."""

    def has_waited_to_hear(self) -> bool:
        self.unheard_since = self.unheard_since or time.monotonic()
        return time.monotonic() - self.unheard_since > _SECONDS_TO_HEAR


class ResizeTurns:
    """Stops a pod at its resize's turn. The queue then starts the new one, as it does any waiting pod."""

    def __init__(
        self, context: Context, queue: Queue, pods: Pods, notices: Notices, records: ResizeRecords
    ) -> None:
        self._context, self._queue, self._pods = context, queue, pods
        self._notices, self._records = notices, records
        self._tasks = Tasks("The resize")
        self._progress: defaultdict[str, _Progress] = defaultdict(_Progress)

    async def reconcile(self) -> None:
        await self._records.load()
        for gone in self._progress.keys() - {record.id for record in self._records.active.values()}:
            del self._progress[gone]
        for key, record in self._records.active.items():
            self._tasks.start(record.id, partial(self._advance, key, record))

    def holds_back(self, pod: WaitingPod) -> bool:
        """Whether a waiting pod must not be started yet, because it replaces another."""
        record = self._records.active.get((pod.owner_id, pod.server))
        is_unsettled = record is not None and record.id == pod.id and not record.has_stopped_the_pod
        return is_unsettled or self._queue.records.replaces_a_pod(pod)

    async def _advance(self, key: Key, record: ResizeRecord) -> None:
        pod = self._records.running_pod(record)
        if pod and self._records.waiting_pod(key):
            await self._while_it_runs(key, record, pod)
        elif record.has_stopped_the_pod and not pod:
            await self._after_the_stop(key, record)
        else:
            await self._after_another_end(key, record)

    async def _while_it_runs(self, key: Key, record: ResizeRecord, pod: Allocation) -> None:
        progress, placement = self._progress[record.id], self._queue.placement(record.id)
        is_urgent = record.stops_at or (placement and placement.is_ready)
        if not is_urgent and time.monotonic() - progress.looked_at < _SECONDS_BETWEEN_LOOKS:
            return
        programs, progress.looked_at = await self._records.ask_for_programs(pod), time.monotonic()
        async with self._context.owner_locks[pod.owner]:
            current, waiting = self._records.running_pod(record), self._records.waiting_pod(key)
            if not (current and waiting and self._records.active.get(key) is record):
                return
            self._records.programs[key] = programs
            if (agreed := still_agreed(record.agreed, programs)) != record.agreed:
                await self._records.save(key, record := record.but(agreed=agreed))
            async with self._context.admitting:
                if is_urgent:
                    await self._queue.replan()
                placement = self._queue.placement(record.id)
                slot = placement.slot if is_urgent and placement and placement.is_ready else None
                step = next_step(record, current, programs, slot is not None, now())
                await self._store_step(step, key, record, waiting, current, slot)
            if step is Step.STOP:
                await self._pods.stop(current.pods[0], "resized", f"It is being resized to {record.size}.")
        if step is Step.WARN:
            await self._tell(key, "resize_warning", warning_notice(pod.name, record))
        elif step is Step.BLOCK and (record.stops_at or not progress.has_told_of_block):
            progress.has_told_of_block = True
            await self._tell(key, "resize_blocked", blocked_notice(pod.name))
        elif step is Step.WAIT and record.stops_at:
            await self._tell(key, "resize_blocked", f"The resize of the pod {pod.name} must wait after all.")

    async def _store_step(
        self,
        step: Step,
        key: Key,
        record: ResizeRecord,
        waiting: WaitingPod,
        pod: Allocation,
        slot: Slot | None,
    ) -> None:
        """From the warning on, the slot is reserved, so that nobody takes it between the stop and the start."""
        queued = self._queue.records
        if step is Step.NOTHING:
            return
        request = record.request
        if step is Step.WARN and slot:
            await queued.reserve({record.id: slot})
            record = record.but(state="warning", stops_at=now() + WARNING)
        elif step is Step.STOP and slot:
            request = with_fixed_end(request, pod, as_moment(slot.start))
            lease = {"ends_at": pod.expires_at, "leased_since": pod.leased_since}
            record = record.but(state="stopping", old_request=record.old_request.model_copy(update=lease))
        else:
            await queued.release(record.id)
            record = record.but(state="blocked" if step is Step.BLOCK else "waiting", stops_at=None)
        await queued.save_pod(replace(queued.item_of(waiting), request=request), key[1], waiting.options)
        await self._records.save(key, record)

    async def _after_another_end(self, key: Key, record: ResizeRecord) -> None:
        """Settle a resize that has left the queue, or whose pod has ended before its turn."""
        async with self._context.owner_locks[key[0]]:
            waiting = self._records.waiting_pod(key)
            if self._records.active.get(key) is not record or (waiting and self._records.running_pod(record)):
                return
            if waiting:
                last = (await self._context.db.run(stored_pods.of_owner, key[0])).get(key[1])
                if not ((last and last.reason) or self._progress[record.id].has_waited_to_hear()):
                    return
                # One that its own programs held up could otherwise wait on purpose, to renew its lease first.
                stays = last and last.reason in _KEEP_THE_PLACE and record.state != "blocked"
                if not stays:
                    async with self._context.admitting:
                        await self._queue.records.remove([record.id])
                fate = f"It keeps its place, and starts with {record.size}" if stays else "That is cancelled"
                name = names.pod_of_server(key[1])
                await self._tell(key, "resize_ended", f"The pod {name} stopped before its resize. {fate}.")
            await self._records.forget(key)

    async def _after_the_stop(self, key: Key, record: ResizeRecord) -> None:
        progress, allocations = self._progress[record.id], self._context.cluster.allocations()
        if record.pod_uid in allocations:
            return
        if self._records.waiting_pod(key):
            if why := self._why_lost(record):
                await self.note_failure(key, why, None)
            return
        name = names.pod_of_server(key[1])
        new = next(
            (a for a in allocations.values() if (a.kind, a.owner, a.name) == ("pod", key[0], name)), None
        )
        if not new:
            await self._with_no_pod(key, record)
            return
        progress.unheard_since = None
        if not progress.is_followed and takes_ssh(new.pods[0]):
            await self.note_running(key)

    async def _with_no_pod(self, key: Key, record: ResizeRecord) -> None:
        """Settle a resize whose new pod neither waits nor runs, as when that failed with the hub down."""
        last = (await self._context.db.run(stored_pods.of_owner, key[0])).get(key[1])
        if last and last.reason and last.reason != "resized":
            if last.failed or last.reason in _FAILURES:
                await self.note_failure(key, Refusal(last.reason, last.message or ""), None)
            elif self._records.active.get(key) is record:
                await self._records.forget(key)
        elif self._progress[record.id].has_waited_to_hear():
            await self.note_failure(key, Refusal("interrupted", "The hub lost track of its start."), None)

    def _why_lost(self, record: ResizeRecord) -> Refusal | None:
        """Why the new pod has no start in sight, as after the loss of a node. A gate's wait does not count."""
        placement = self._queue.placement(record.id)
        if not placement or placement.start <= as_seconds(now() + _LONGEST_GAP):
            return None
        if placement.item.stalled and not self._queue.records.is_stalled(record.id):
            return None
        waiting = self._queue.waiting(record.id)
        return Refusal(waiting.reason, waiting.message) if waiting else None

    async def note_created(self, key: Key, waiting_id: str | None) -> None:
        """A pod of this server has been made, for the waiting pod with this id or for no such."""
        with suppress(Refusal):
            await self._records.load()
            if (record := self._records.active.get(key)) and record.id == waiting_id:
                self._progress[record.id].is_followed = True
                await self._records.save(key, record.but(state="starting"))
            elif not ((last := self._records.outcomes.get(key)) and last.request_id == waiting_id):
                await self._records.forget(key)

    async def note_running(self, key: Key) -> None:
        if (record := self._records.active.get(key)) and record.has_stopped_the_pod:
            self._progress[record.id].is_followed = False  # so that the loop tries again if this fails
            with suppress(Refusal):
                message = f"The pod {names.pod_of_server(key[1])} now has {record.size}."
                await self._records.settle(key, record.id, outcome(record, message, failed=False))
                await self._tell(key, "resized", message)

    async def note_failure(self, key: Key, why: Refusal, failed_uid: str | None) -> bool:
        """Queue the old size, with its start held, if this was a resize's new pod. Returns whether it was queued.

        Call it before the failed pod is deleted, so that what that holds goes to nobody else.
        """
        await self._records.load()
        queued, name = self._queue.records, names.pod_of_server(key[1])
        async with self._context.owner_locks[key[0]], self._context.admitting:
            if not ((record := self._records.active.get(key)) and record.has_stopped_the_pod):
                return False
            end = record.old_request.ends_at
            # The user's own request, or the old size if the hub died just after queueing that.
            another_waits = key in queued.pods and not self._records.waiting_pod(key)
            if isinstance(why, Cancelled) or another_waits or (end and end - now() < LEAST_LEASE):
                await self._records.forget(key)
                return False
            lease = {"duration": end and end - now(), "replaces": failed_uid}
            item = new_pod_item(key[0], key[1], record.old_request.model_copy(update=lease))
            await queued.remove([record.id])
            await queued.reserve({item.id: Slot(int(now().timestamp()))})
            await queued.save_pod(item, key[1], record.old_options)
            message = (
                f"The pod {name} could not start with {record.size}, "
                f"so it goes back to {record.old_size}. {why.message}"
            )
            await self._records.settle(key, item.id, outcome(record, message, failed=True))
        await self._tell(key, "resize_failed", message)
        return True

    async def _tell(self, key: Key, kind: str, message: str) -> None:
        await self._notices.send(key[0], kind, message, pod=names.pod_of_server(key[1]))
