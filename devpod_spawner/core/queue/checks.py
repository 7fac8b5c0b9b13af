"""The queue's checks of new requests, and of bookings and extensions, which must delay no reservation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, Slot, as_moment, as_seconds
from devpod_spawner.core.queue.order import ranked
from devpod_spawner.core.queue.planner import Placement, Planner
from devpod_spawner.core.queue.quotas import Cap
from devpod_spawner.core.queue.refusals import why_never
from devpod_spawner.core.queue.replacements import as_planned
from devpod_spawner.core.queue.timelines.allowances import Allowances


def check_could_ever_start(item: QueueItem, cluster_state: ClusterState) -> None:
    """Refuse a request that the cluster, or its owner's quotas and budgets, could never take."""
    request, allowances = as_planned(item, cluster_state).request, Allowances(cluster_state)
    demand = cluster_state.demand(request)
    if demand and (why := why_never(demand, request.nodes, cluster_state.capacity)):
        raise why
    for cap, share in allowances.shares(item):
        if share > cap.allowed:
            other_way = ", run a job with --preemptible" if request.gpus else ""
            because = ", counting those whose CPU or memory it takes" if request.blocked_gpus else ""
            raise Refusal(
                "over_quota",
                f"{cap}, with {allowances.in_use(cap):g} in use, and this alone needs {share}{because}. "
                f"Ask for fewer{other_way}, or ask your administrator to raise it.",
                "gpu",
            )
    for cap, budget in allowances.budgets_of(item).items():
        if not budget.could_ever_pay(request.seconds, request.charged_gpus):
            longest = timedelta(seconds=cap.allowed * 3600 // request.charged_gpus)
            advice = (
                f"Ask for {format_duration(longest)} or less, or" if longest else "Ask your administrator, or"
            )
            raise Refusal(
                "over_quota",
                f"{cap}, with {allowances.in_use(cap):.1f} used, and this alone could use "
                f"{round(request.gpu_hours, 2):g}. {advice} run a job with --preemptible.",
                "duration",
            )


def waiting_under(cap: Cap, items: Sequence[QueueItem], cluster_state: ClusterState) -> int:
    """How many of these requests count towards a limit on waiting. A sweep counts as one."""
    return len({each.sweep or each.id for each in items if cap.covers(cluster_state.person(each.owner))})


def full_line(item: QueueItem, others: Sequence[QueueItem], cluster_state: ClusterState) -> Cap | None:
    """The limit on waiting requests that its owner has reached, if any."""
    caps = (cap for cap in Allowances(cluster_state).caps(item.owner) if cap.limit == "waiting")
    return next((cap for cap in caps if waiting_under(cap, others, cluster_state) >= cap.allowed), None)


def check_may_wait(item: QueueItem, others: Sequence[QueueItem], cluster_state: ClusterState) -> None:
    if cap := full_line(item, others, cluster_state):
        count = waiting_under(cap, others, cluster_state)
        advice = "Try again when one has started, or cancel one" if count else "Try again later"
        raise Refusal("too_many_waiting", f"This would have to wait. {cap}, with {count} in use. {advice}.")


def book(item: QueueItem, others: Sequence[QueueItem], cluster_state: ClusterState) -> Slot:
    """Find a booking's slot, or refuse it and name the next free one.

    It must fit around all reservations and each person's next request, or booking would jump the queue.
    """
    request, planner = item.request, Planner(cluster_state)
    assert request.at is not None
    _check_booked_hours(item, others, cluster_state)
    others = [as_planned(each, cluster_state) for each in others]
    planner.keep_reservations([each for each in others if each.is_reserved])
    next_in_line: dict[object, QueueItem] = {}
    by_id = {each.id: each for each in others}
    for each in map(by_id.__getitem__, ranked(others, cluster_state)):
        if not (each.is_reserved or each.request.preemptible):
            next_in_line.setdefault(each.line, each)
    planner.place(next_in_line.values())

    wanted = max(cluster_state.now, as_seconds(request.at))
    slot = planner.free_capacity.find(item, wanted, request.span)
    if slot and slot.start == wanted:
        return slot
    while slot and slot.start % 60:
        slot = planner.free_capacity.find(item, math.ceil(slot.start / 60) * 60, request.span)
    limited = planner.free_capacity.allowances.limit_on(item, wanted)
    cause = (
        f"{limited.cap}, which is taken then" if limited else "What it needs is not free for that long then"
    )
    if slot:
        free = as_moment(slot.start).astimezone(request.at.tzinfo).isoformat(" ", "minutes")
        advice = f"The next free slot is {free}."
    else:
        advice = "No free slot is in sight, as what is in the way has no end. Wait in the queue instead."
    raise Refusal("cannot_book", f"{cause}. {advice}", "at")


def _check_booked_hours(item: QueueItem, others: Sequence[QueueItem], cluster_state: ClusterState) -> None:
    """Limit what one person has booked ahead, since fair share does not apply to bookings."""
    allowed = cluster_state.settings.queue.booked_gpu_hours
    booked = sum(each.request.gpu_hours for each in others if each.owner == item.owner and each.request.at)
    if booked + item.request.gpu_hours > allowed:
        raise Refusal(
            "over_quota",
            f"You may have {allowed:g} GPU-hours booked ahead, with {round(booked, 2):g} in use, and this needs "
            f"{round(item.request.gpu_hours, 2):g}. Book less, cancel a booking, or wait until one has started.",
            "at",
        )


def check_extension(
    allocation: Allocation,
    extra: timedelta,
    items: Sequence[QueueItem],
    cluster_state: ClusterState,
    *,
    free: bool = False,
) -> None:
    """Refuse an extension that delays a reservation or a request that it passed, or unless `free`, is over budget."""
    end = allocation.expires_at
    if allocation.preemptible or end is None:
        return
    reserved = [each for each in items if each.is_reserved]
    passed = [each for each in items if each.id == allocation.passed and not each.is_reserved]

    def planner_with(seconds: int) -> Planner:
        longer = replace(allocation, expires_at=end + timedelta(seconds=seconds))
        extended = replace(cluster_state, allocations={**cluster_state.allocations, allocation.key: longer})
        planner = Planner(extended)
        planner.keep_reservations([as_planned(each, extended) for each in reserved])
        planner.place([as_planned(each, extended) for each in passed])
        return planner

    before, wanted = planner_with(0), int(extra.total_seconds())
    for cap, budget in before.free_capacity.allowances.budgets(allocation.owner).items():
        if (
            allocation.charged_gpus
            and not free
            and not budget.can_pay(as_seconds(end), wanted, allocation.charged_gpus)
        ):
            raise Refusal(
                "weekly_budget",
                f"{cap}, with {budget.hours_this_week:.1f} used or set aside, and this needs "
                f"{round(allocation.charged_gpus * wanted / 3600, 2):g} more. "
                "It renews on Monday at 00:00 UTC. Ask for less.",
                "by",
            )

    def delayed_by(seconds: int) -> Placement | None:
        after = planner_with(seconds).placements
        return next((p for p in before.placements.values() if after[p.item.id].start > p.start), None)

    if (reserved or passed) and (delayed := delayed_by(wanted)):
        fine, too_much = 0, math.ceil(wanted / 60)
        while too_much - fine > 1:
            middle = (fine + too_much) // 2
            fine, too_much = (fine, middle) if delayed_by(middle * 60) else (middle, too_much)
        what = "a booking" if delayed.item.request.at else "the held start of a request that has waited long"
        if not delayed.item.is_reserved:
            what = "a request that this one went ahead of, on condition that it ended in time"
        advice = f"Extend it by {fine}m or less." if fine else "It must end as planned."
        raise Refusal("would_delay", f"That would delay {what}. {advice}", "by")
