"""The waiting pods and jobs, read from the database as the queue's items."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any

from devpod_spawner.cluster.api import JOBS, QuotaExceeded, Unavailable
from devpod_spawner.cluster.pacing import between_slices, yielding
from devpod_spawner.control.context import Context, log
from devpod_spawner.control.job_rows import facts_of, request_of, status_of
from devpod_spawner.control.tasks import LONGEST_PAUSE_SECONDS, Backoff
from devpod_spawner.core import names
from devpod_spawner.core.errors import Outage, Refusal, TooManyRequests
from devpod_spawner.core.jobs.choices import next_request
from devpod_spawner.core.manifests.jobs.template import JobTemplate
from devpod_spawner.core.queue.explain import first_sentence
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest, Slot, as_moment, as_seconds
from devpod_spawner.core.queue.kept_slots import KeptSlots
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.retries import AVOIDED_FOR, avoiding_failed_nodes
from devpod_spawner.store import jobs as stored_jobs
from devpod_spawner.store import queue as stored
from devpod_spawner.store.models import Job, Reservation, WaitingPod

_LONGEST_PAUSE_WHEN_THROTTLED = 5
# So that a moment's outage costs nobody their turn.
_TRIES_THAT_KEEP_THE_TURN = 2
_PREPARING = Refusal("preparing", "Its environment and data are made ready before it takes GPUs.")


class QueueRecords:
    """What waits, with its reservations and stalls. Changes are made under the lock for admitting."""

    def __init__(self, context: Context) -> None:
        self._context, self._db = context, context.db
        self.version = 0
        self._is_loaded = False
        self.pods: dict[tuple[str, str], WaitingPod] = {}
        """The waiting pods, by owner and server."""
        self._pod_items: dict[str, QueueItem] = {}
        self._reservations: dict[str, Reservation] = {}
        self.slots: KeptSlots = {}
        self._jobs: dict[str, QueueItem] = {}
        """The waiting jobs, by the name of the launch that each waits for."""
        self._by_row: dict[Job, QueueItem] = {}
        self._jobs_seen = -1
        self._reading = asyncio.Lock()
        self._requests: dict[str, ResourceRequest] = {}
        self.unreadable: set[str] = set()
        """The waiting jobs whose rows cannot be read."""
        self._stalls: dict[str, Refusal] = {}
        self.backoff = Backoff()
        """The pauses of the requests and sweeps whose start was refused for a cause that may pass."""
        self._starting: set[str] = set()
        self.gates: list[Callable[[QueueItem], Refusal | None]] = []
        """Each says, from memory, why a request may not start now. It then waits, and others pass it."""
        self._to_remove: set[str] = set()
        self._tried: set[str] = set()

    async def load(self) -> None:
        if not self._is_loaded:
            pods, reservations, slots = await self._db.run(stored.load)
            if not self._is_loaded:
                self._reservations, self._is_loaded = {each.id: each for each in reservations}, True
                self.slots = slots
                for pod in pods:
                    self._note_pod(pod)

    async def items(self, *, with_starting: bool = False) -> list[QueueItem]:
        """All that waits. Those whose objects are being made are left out: the plan counts them as running."""
        await self.load()
        await between_slices()
        async with self._reading:
            await self._read_jobs()
        if self.pods:
            await self._drop_the_started()
        launched, expected = self._context.cluster.jobs.items, self._context.cluster.expected
        pods = (item for key, item in self._pod_items.items() if with_starting or key not in self._starting)
        jobs = (
            item
            for launch, item in self._jobs.items()
            if launch not in launched and (with_starting or (JOBS, launch) not in expected)
        )
        items, state = map(self._as_it_stands, (*pods, *jobs)), cache(self._context.cluster_state)
        return [avoiding_failed_nodes(item, state()) if item.failed_on else item for item in items]

    async def after_others(self, owner: str) -> list[QueueItem]:
        """The owner's jobs that wait for other jobs, and so are not among the `items`. One stands for a sweep."""
        jobs = {
            job.sweep_id or job.id: job
            for job in await self._db.run(self._context.active_jobs.read)
            if job.owner_id == owner and job.kind == "job" and job.status.get("waits_for")
        }
        return [_job_item(job, await self._read_request(job)) for job in jobs.values()]

    async def _drop_the_started(self) -> None:
        """Remove waiting pods that already run: the hub may have died between creating one and removing it."""
        async for allocation in yielding(self._context.cluster.allocations().values()):
            pod = self.pods.get((allocation.owner, names.server_of_pod(allocation.name)))
            is_live = allocation.kind == "pod" and not allocation.stopping
            is_new = pod and allocation.started_at >= pod.queued_at.replace(microsecond=0)
            is_replaced = pod and self.item_of(pod).request.replaces == allocation.key
            if pod and is_live and is_new and not is_replaced and pod.id not in self._tried:
                await self.remove_started(pod.id)

    @contextmanager
    def starting(self, item_id: str) -> Iterator[None]:
        """Mark a request while its pod is made. If the answer is lost that pod is cleared away, so it must stay."""
        if item_id in self._pod_items:
            self._tried.add(item_id)
        self._starting.add(item_id)
        try:
            yield
        finally:
            self._starting.discard(item_id)
            self.version += 1

    def _as_it_stands(self, item: QueueItem) -> QueueItem:
        if row := self._reservations.get(item.id):
            nodes = tuple(filter(None, row.nodes.split(",")))
            reservation = Slot(as_seconds(row.start), nodes) if row.start else None
            item = replace(item, moved=row.moved, reservation=reservation, promised=row.promised)
        if item.sweep and (sweeps := self._reservations.get(item.sweep)):
            item = replace(item, moved=sweeps.moved)
        if why := self._stalls.get(item.sweep or item.id):
            item = replace(item, stalled=why)
        return self.gated(item) if self.gates else item

    def gated(self, item: QueueItem) -> QueueItem:
        why = next(filter(None, (gate(item) for gate in self.gates)), None)
        return replace(item, stalled=why) if why else item

    async def _read_jobs(self) -> None:
        version = self._context.jobs_changed.version
        if version == self._jobs_seen:
            return
        requests, items, by_row = {}, {}, {}
        async for job in yielding(await self._db.run(self._context.active_jobs.read)):
            is_held = job.cancel_message is not None or job.status.get("waits_for")
            if job.state == "queued" and job.kind == "job" and not is_held:
                root, launch = job.sweep_id or job.id, names.launch(job.id, job.status.get("launches", 0) + 1)
                try:
                    request = self._requests.get(root) or await self._read_request(job)
                    requests[root] = self._requests[root] = request
                    items[launch] = by_row[job] = self._by_row.get(job) or _job_item(job, request)
                except (LookupError, TypeError, ValueError):
                    log.exception("The record of job %s cannot be read", job.id)
                    self.unreadable.add(job.id)
        self._requests, self._jobs, self._by_row, self._jobs_seen = requests, items, by_row, version

    async def _read_request(self, job: Job) -> ResourceRequest:
        _, template = await self._db.run(stored_jobs.request_and_template, job)
        if not template:  # the job has ended since it was listed
            return ResourceRequest()
        facts = facts_of(job)
        terms = facts.model_dump(include={"nodes", "at", "priority", "preemptible"})
        limits = {each.gpu_type: each.time_limit for each in facts.choices}
        forms = [
            request_of(
                each,
                duration=limits.get(each.gpu_type, facts.time_limit),
                min_duration=facts.min_time,
                **terms,
            )
            for each in JobTemplate.model_validate(template).on_each_type
        ]
        return ResourceRequest.any_of(forms)

    def item_of(self, pod: WaitingPod) -> QueueItem:
        return self._pod_items[pod.id]

    def replaces_a_pod(self, pod: WaitingPod) -> bool:
        """Whether it is a resize whose old pod is still there."""
        return (self.item_of(pod).request.replaces or "") in self._context.cluster.allocations()

    async def save_pod(self, item: QueueItem, server: str, options: dict[str, Any]) -> None:
        request = item.request.model_dump(mode="json", exclude_defaults=True)
        pod = WaitingPod(
            id=item.id,
            owner_id=item.owner,
            server=server,
            options=options,
            request=request,
            queued_at=item.queued_at,
        )
        await self._flush()
        await self._db.run(stored.save, [pod])
        self._note_pod(pod)

    def _note_pod(self, pod: WaitingPod) -> None:
        name, request = names.pod_of_server(pod.server), ResourceRequest.model_validate(pod.request)
        self.pods[pod.owner_id, pod.server] = pod
        self._pod_items[pod.id] = QueueItem(pod.id, "pod", pod.owner_id, name, request, pod.queued_at)
        self.version += 1

    async def remove(self, ids: Collection[str]) -> None:
        await self._db.run(stored.remove, ids)
        self._forget(ids)

    async def remove_started(self, item_id: str) -> None:
        """Take a started pod out of the queue, even if the database is away."""
        self._forget([item_id])
        self._to_remove.add(item_id)
        with suppress(Refusal):
            await self._flush()

    async def _flush(self) -> None:
        if ids := set(self._to_remove):
            await self._db.run(stored.remove, ids)
            self._to_remove -= ids

    def _forget(self, ids: Collection[str]) -> None:
        self.pods = {key: pod for key, pod in self.pods.items() if pod.id not in ids}
        for each in ids:
            self._pod_items.pop(each, None)
            self._reservations.pop(each, None)
            self._tried.discard(each)
        self.version += 1

    async def reserve(self, slots: Mapping[str, Slot]) -> None:
        await self._save([self._row(key, **_as_stored(slot)) for key, slot in slots.items()])

    async def keep(self, placements: Iterable[Placement]) -> None:
        """Store what a plan has promised and reserved."""
        await self._save(
            [
                self._row(each.item.id, promised=each.promised, **_as_stored(each.reservation))
                for each in placements
                if each.has_news
            ]
        )

    async def keep_slots(self, slots: KeptSlots) -> None:
        """Store them for a restart. If the database is away, the queue goes on and a later plan stores its own."""
        if slots != self.slots:
            with suppress(Refusal):
                await self._db.run(stored.save_slots, slots)
                self.slots = slots

    async def release(self, key: str) -> None:
        """Give up a request's held start and its promise."""
        if (row := self._reservations.get(key)) and (row.start or row.promised):
            await self._save([self._row(key, start=None, nodes="", promised=None)])

    async def move(self, key: str, direction: int) -> None:
        """Move a request beyond all that were moved that way before. A direction of 0 undoes a move."""
        furthest = max((direction * row.moved for row in self._reservations.values()), default=0)
        await self._save([self._row(key, moved=direction * (max(0, furthest) + 1))])

    def _row(self, key: str, **changes: object) -> Reservation:
        return stored.changed(self._reservations.get(key), key, **changes)

    async def _save(self, rows: list[Reservation]) -> None:
        if rows:
            await self._db.run(stored.save_reservations, rows)
            self._reservations |= {row.id: row for row in rows}
            self.version += 1

    async def tidy(self) -> None:
        """Drop the reservations and stalls of requests that no longer wait."""
        await self._flush()
        waiting = {
            *self._pod_items,
            *(key for each in self._jobs.values() for key in (each.id, each.sweep)),
        }
        self._stalls = {key: why for key, why in self._stalls.items() if key in waiting}
        if gone := self._reservations.keys() - waiting:
            await self.remove(gone)

    def note_refusal(self, key: str, why: Refusal) -> None:
        """Back off a request or a sweep whose start was refused for a cause that may pass. Others go first."""
        is_throttled = isinstance(why, QuotaExceeded | TooManyRequests)
        failures = self.backoff.failed(
            key, _LONGEST_PAUSE_WHEN_THROTTLED if is_throttled else LONGEST_PAUSE_SECONDS
        )
        if failures == 1:
            log.warning("The start of %s will be tried again: %s", key, why)
        if failures > _TRIES_THAT_KEEP_THE_TURN or not isinstance(why, Outage):
            self._stalls[key] = Refusal(
                why.reason, first_sentence(why) if is_throttled else _tried_again(why)
            )
            self.version += 1

    def is_stalled(self, key: str) -> bool:
        return key in self._stalls

    def lift_stall(self, key: str) -> None:
        if self._stalls.pop(key, None):
            self._context.cluster.notify()  # wakes the reconcile loop

    def note_success(self, key: str) -> None:
        self.backoff.clear(key)
        self.lift_stall(key)


def _as_stored(slot: Slot | None) -> dict[str, object]:
    return {"start": as_moment(slot.start), "nodes": ",".join(slot.nodes)} if slot else {}


def _tried_again(why: Refusal) -> str:
    cause = why.cause if isinstance(why, Unavailable) else first_sentence(why).rstrip(".")
    return f"Its start failed, and is tried again by itself ({cause}). Tell your administrator if this lasts."


def _job_item(job: Job, request: ResourceRequest) -> QueueItem:
    not_before = requeued_at = None
    if job.status.get("launches"):
        status = status_of(job)
        not_before = status.not_before
        ended = (each.finished_at for each in (*status.attempts, *status.failed_launches))
        requeued_at = max(ended, default=None)
        request = next_request(request, job.gpu_type, facts_of(job), status)
    return QueueItem(
        job.id,
        "job",
        job.owner_id,
        job.facts.get("name"),
        request,
        (status_of(job).queued_at if "queued_at" in job.status else None) or job.submitted_at,
        sweep=job.sweep_id,
        max_parallel=job.facts.get("max_parallel"),
        not_before=not_before,
        stalled=_PREPARING if job.status.get("preparing") else None,
        requeued_at=requeued_at,
        failed_on=status_of(job).failed_on(AVOIDED_FOR) if requeued_at else (),
    )
