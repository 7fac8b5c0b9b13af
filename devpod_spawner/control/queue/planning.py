"""The queue: keeps its plan current, judges new requests against it, and shows it."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

from devpod_spawner.cluster.pacing import between_slices, in_slices, yielding
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.queue.records import QueueRecords
from devpod_spawner.control.usage.ledger import Usage
from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.queue import checks
from devpod_spawner.core.queue.availability import limits_view
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.explain import BEHIND, Explainer
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.queue.kept_slots import plan_from, slots_to_keep
from devpod_spawner.core.queue.likely import likely_starts
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.planner import Plan, make_plan
from devpod_spawner.core.users.people import Person
from devpod_spawner.store import pods as stored_pods

_QUICK_PASS = 0.25
# How long a slow plan stands when only the clock has moved. That stays within the slack between two slots.
_IDLE_REST_FACTOR, _LONGEST_IDLE_REST = 10, 5
_DIRECTIONS = {"front": 1, "normal": 0, "back": -1}


class _PlanViews:
    """One plan's views, each made when it is first asked for."""

    def __init__(
        self,
        plan: Plan,
        crowded: Collection[str],
        head_starts: Mapping[str, str],
        likely: Mapping[str, float],
    ) -> None:
        self._plan, self._crowded, self._head_starts, self._likely = plan, crowded, head_starts, likely
        self._explainer = Explainer(plan.cluster_state)
        self._views: dict[str, results.Waiting] = {}

    @cached_property
    def next_trials(self) -> Mapping[str, Placement]:
        return {p.item.sweep: p for p in reversed(list(self._plan.placements.values())) if p.item.sweep}

    def view(self, placement: Placement) -> results.Waiting:
        item = placement.item
        if item.id not in self._views:
            is_cpu_job = item.kind == "job" and not item.request.gpus
            waits = is_cpu_job and placement.is_ready and item.owner in self._crowded
            view = self._explainer.view(
                placement, BEHIND if waits else item.stalled, self._likely.get(item.id)
            )
            meanwhile = self._head_starts.get(item.id)
            self._views[item.id] = replace(view, message=f"{view.message} {meanwhile}") if meanwhile else view
        return self._views[item.id]


class Queue:
    """The one queue of dev pods and jobs, with its records and its last plan."""

    def __init__(self, context: Context, usage: Usage) -> None:
        self._context, self._cluster, self._usage = context, context.cluster, usage
        self.records = QueueRecords(context)
        self._crowded: set[str] = set()
        """The owners whose jobs with no GPU wait for the scheduler to place earlier ones."""
        self._head_starts: Mapping[str, str] = {}
        self._planned_from: tuple[object, int] = (None, 0)
        self._shown: _PlanViews | None = None
        self._rests_until = self._stands_until = self._replanned_at = self._next_refresh = (
            self._next_forecast
        ) = 0.0
        self._likely: Mapping[str, float] = {}

    @property
    def _plan(self) -> Plan | None:
        return self._context.queue_cache.plan

    async def cluster_state(self, owners: Collection[str]) -> ClusterState:
        await between_slices()
        people = await self._context.directory.everyone(owners)
        await between_slices()
        recent_usages, run_times = await self._usage.recent_usages(now()), await self._usage.run_times()
        return replace(
            self._context.cluster_state(), people=people, recent_usages=recent_usages, run_times=run_times
        )

    async def _make_plan(self, cluster_state: ClusterState, items: Sequence[QueueItem]) -> Plan:
        last = self._plan or plan_from(self.records.slots, items, cluster_state)
        return await in_slices(lambda pause: make_plan(cluster_state, items, last, pause=pause))

    async def refresh(self) -> None:
        """Bring the plan up to date, unless that has been done during this pass of the reconcile loop."""

        def is_due() -> bool:
            is_old = self._replanned_at < self._context.loop.pass_began
            return is_old and time.monotonic() >= self._next_refresh and not self.is_resting

        if is_due():
            async with self._context.admitting:
                if is_due():
                    await self.replan()
                    # Only this step rests after its own plan, or it could keep jobs from ever being launched.
                    self._next_refresh, self._rests_until = self._rests_until, 0

    async def replan(self) -> None:
        """Make a new plan, unless nothing has changed. The caller holds the lock for admitting."""
        inputs, began = (self._versions(), int(now().timestamp())), time.monotonic()
        if inputs == self._planned_from:
            self._replanned_at = began
            return
        items, before = await self.records.items(), self._next_steps()
        plan = None
        if items:
            plan = await self._make_plan(await self.cluster_state({each.owner for each in items}), items)
            await self.records.keep(plan.placements.values())
            await self._forecast(plan)
        await self.records.keep_slots(slots_to_keep(plan) if plan else {})
        await self.records.tidy()
        self._context.queue_cache.plan, self._planned_from, self._shown = plan, inputs, None
        self._replanned_at, took = began, time.monotonic() - began
        self._rests_until = time.monotonic() + took - _QUICK_PASS
        self._stands_until = time.monotonic() + min(
            _IDLE_REST_FACTOR * (took - _QUICK_PASS), _LONGEST_IDLE_REST
        )
        if self._next_steps() - before:
            self._cluster.notify()  # wakes the reconcile loop

    async def _forecast(self, plan: Plan) -> None:
        """Work out the likely starts. On a large cluster the last ones stand for a while, as that is a second plan."""
        if (began := time.monotonic()) >= self._next_forecast:
            self._likely = await in_slices(partial(likely_starts, plan))
            ended = time.monotonic()
            self._next_forecast = ended + _IDLE_REST_FACTOR * (ended - began - _QUICK_PASS)

    @property
    def has_planned(self) -> bool:
        """Whether there has been a plan since the hub's start. Until then the queue would read as empty."""
        return self._planned_from[0] is not None

    async def first_plan(self) -> None:
        """Make the first plan, if there is none yet. Whatever shows the queue calls this first."""
        if not self.has_planned:
            await self._cluster.current()
            async with self._context.admitting:
                await self.replan()

    @property
    def is_resting(self) -> bool:
        """Whether to put off the next plan: on a large cluster, half the time must be left to requests."""
        is_quiet = self._planned_from[0] == self._versions() and not self._next_steps()
        return time.monotonic() < max(self._rests_until, self._stands_until if is_quiet else 0)

    def _versions(self) -> tuple[int, ...]:
        return self.records.version, self._context.jobs_changed.version, self._cluster.version

    def _next_steps(self) -> set[str]:
        return {*self.victims, *(placement.item.id for placement in self.ready())}

    def _placements(self) -> Mapping[str, Placement]:
        return self._plan.placements if self._plan else {}

    def requests(self) -> list[QueueItem]:
        """The items of the last plan, without the cost of their views."""
        return [placement.item for placement in self._placements().values()]

    def ready(self) -> list[Placement]:
        return [placement for placement in self._placements().values() if placement.is_ready]

    @property
    def victims(self) -> Sequence[str]:
        return self._plan.victims if self._plan else ()

    async def try_out(self, item: QueueItem) -> tuple[Placement, results.Waiting]:
        """Where a new request would stand. It changes nothing, and raises if the request would be refused."""
        others, cluster_state = await self._check(item)
        if item.request.at:
            item = replace(
                item, reservation=await asyncio.to_thread(checks.book, item, others, cluster_state)
            )
        item = self.records.gated(item)
        plan = await self._make_plan(cluster_state, [*others, item])
        placement = plan.placements[item.id]
        if item.sweep or not placement.is_ready:
            checks.check_may_wait(item, others, cluster_state)
        waits = placement.slot and not (placement.is_ready or item.request.at)
        likely = await in_slices(partial(likely_starts, plan, until=item.id)) if waits else {}
        return placement, Explainer(cluster_state).view(placement, item.stalled, likely.get(item.id))

    async def check(self, item: QueueItem) -> None:
        """Refuse a new request as `try_out` would, making a plan only if that takes one."""
        others, cluster_state = await self._check(item)
        if item.request.at or checks.full_line(item, others, cluster_state):
            await self.try_out(item)

    async def accept(self, item: QueueItem) -> None:
        """The last check of a request that is about to be stored, under the lock. A booking gets its nodes."""
        if not item.request.at:
            await self.check(item)
        elif reservation := (await self.try_out(item))[0].reservation:
            await self.records.reserve({item.id: reservation})

    async def preview(self, item: QueueItem) -> tuple[ResourceRequest, Pin, list[str]]:
        """The form that it would take, and where it would start now, or else why it would wait."""
        placement, waiting = await self.try_out(item)
        form = placement.item.request if placement.item.asked else item.request
        return (
            (form, self._context.pin(placement), [])
            if placement.is_ready
            else (form, Pin(), [waiting.message])
        )

    async def _check(self, item: QueueItem) -> tuple[list[QueueItem], ClusterState]:
        others = await self.records.items()
        if replaced := item.request.replaces:  # a pod has one resize at a time
            others = [each for each in others if each.request.replaces != replaced]
        cluster_state = await self.cluster_state({item.owner, *(each.owner for each in others)})
        checks.check_could_ever_start(item, cluster_state, others)
        return others, cluster_state

    def placement(self, item_id: str) -> Placement | None:
        return self._placements().get(item_id)

    def _showing(self) -> _PlanViews:
        assert self._plan is not None
        self._shown = self._shown or _PlanViews(self._plan, self._crowded, self._head_starts, self._likely)
        return self._shown

    def note_crowding(self, owners: set[str]) -> None:
        if owners != self._crowded:
            self._crowded, self._shown = owners, None

    def note_head_starts(self, words: Mapping[str, str]) -> None:
        """Have the views of these requests say what is being done for them meanwhile."""
        if words != self._head_starts:
            self._head_starts, self._shown = words, None

    def waiting(self, item_id: str) -> results.Waiting | None:
        """The view of a waiting request. A sweep stands where its next trial does."""
        found = self._plan and (self.placement(item_id) or self._showing().next_trials.get(item_id))
        return self._showing().view(found) if found else None

    def items(self, owner: str | None = None) -> list[tuple[str, results.Waiting]]:
        """The views of all waiting requests, or of one owner's, in order and each with its owner's id."""
        theirs = (p for p in self._placements().values() if owner in (None, p.item.owner))
        return [(placement.item.owner, self._showing().view(placement)) for placement in theirs]

    async def views_of(
        self, wanted: Callable[[list[QueueItem]], Iterable[QueueItem]]
    ) -> list[tuple[str, results.Waiting]]:
        """The same as `items`, for those that `wanted` picks. It yields between them, as there may be thousands."""
        if not (placements := self._placements()):
            return []
        shown = self._showing()
        return [
            (each.owner, shown.view(placements[each.id])) async for each in yielding(wanted(self.requests()))
        ]

    def item(self, item_id: str) -> tuple[str, results.Waiting]:
        if not (waiting := self.waiting(item_id)):
            raise Refusal("no_such_request", f"No request {quoted(item_id)} is waiting. It may have started.")
        return self._placements()[waiting.id].item.owner, waiting

    async def move(self, item_id: str, to: Literal["front", "back", "normal"]) -> None:
        """Move a request to the front or the back. A held start or a booking never moves, so it passes neither."""
        await self.first_plan()
        async with self._context.admitting:
            await self.replan()
            _, waiting = self.item(item_id)
            if waiting.booked_for:
                raise Refusal("conflict", "A booking has a time, not a place. Stop it to take it out.")
            if waiting.held and waiting.id == item_id and to == "back":
                raise Refusal(
                    "conflict", "Its start is held, so it cannot be moved back. Stop it to take it out."
                )
            if waiting.held and waiting.id == item_id and to == "front":
                await self._check_would_gain(item_id)
            await self.records.move(item_id, _DIRECTIONS[to])
            await self.replan()

    async def _check_would_gain(self, item_id: str) -> None:
        """Refuse a move to the front that would give a held start neither a better place nor an earlier time."""
        assert self._plan is not None
        items, before = await self.records.items(), self._plan.placements[item_id]
        front = max(each.moved for each in items) + 1
        moved = [replace(each, moved=max(1, front)) if each.id == item_id else each for each in items]
        after = (await self._make_plan(self._plan.cluster_state, moved)).placements[item_id]
        if after.start >= before.start and (after.position or 0) >= (before.position or 0):
            raise Refusal(
                "conflict",
                "Its start is held, and it would start no sooner at the front: it passes no booking or other "
                "held start. To let it start sooner, stop what is in its way.",
            )

    async def cancel_pods(self, owner: str, reason: str, message: str, server: str | None = None) -> int:
        """Take an owner's waiting pods out of the queue, or just the one of this server."""
        await self.records.load()
        async with self._context.owner_locks[owner], self._context.admitting:
            theirs = [
                p for p in self.records.pods.values() if p.owner_id == owner and server in (None, p.server)
            ]
            running = {key for key, each in self._cluster.allocations().items() if not each.stopping}
            # A resize's pod has not ended, and so was not waiting.
            ended = [pod for pod in theirs if self.records.item_of(pod).request.replaces not in running]
            if theirs:
                await self.records.remove([pod.id for pod in theirs])
                for pod in ended:
                    await self._context.db.run(
                        stored_pods.note_ending, owner, pod.server, reason, message, failed=False
                    )
                    self._context.log_pod_state(owner, pod.server, "stopped", reason)
                if not self._cluster.trouble:
                    await self.replan()
        return len(ended)

    async def limits(self, person: Person) -> results.Limits:
        self._context.directory.note(person)
        await self.first_plan()
        waiting = self.requests()
        owners = {person.owner, *(each.owner for each in waiting if each.is_reserved)}
        return limits_view(person, waiting, await self.cluster_state(owners))
