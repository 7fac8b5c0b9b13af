"""The queue's checks of new requests, and of bookings, which must delay no reservation."""

import math
from collections.abc import Sequence

from devpod_spawner.core import names
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.queue import forms, long_work
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, Slot, as_moment, as_seconds
from devpod_spawner.core.queue.order import ranked
from devpod_spawner.core.queue.planner import Planner
from devpod_spawner.core.queue.quotas import Cap
from devpod_spawner.core.queue.refusals import why_never
from devpod_spawner.core.queue.replacements import as_planned
from devpod_spawner.core.queue.timelines.allowances import Allowances
from devpod_spawner.core.queue.window_waits import check_not_all_reserved, describe, window_in_the_way


def check_could_ever_start(
    item: QueueItem, cluster_state: ClusterState, others: Sequence[QueueItem] = ()
) -> None:
    """Refuse a request that the cluster, or its owner's quotas and budgets, could never take.

    Each of its GPU types must be one that it could get, for its least time.
    """
    for form in forms.on_each_type(item):
        try:
            _check_form(forms.shortest(form), cluster_state, others)
        except Refusal as why:
            if not item.request.alternatives:
                raise
            raise Refusal(why.reason, f"On {form.request.gpu_type}: {why.message}", why.field) from None


def _check_form(item: QueueItem, cluster_state: ClusterState, others: Sequence[QueueItem]) -> None:
    request, allowances = as_planned(item, cluster_state).request, Allowances(cluster_state)
    demand = cluster_state.demand(request)
    if demand and (why := why_never(demand, request.nodes, cluster_state.capacity)):
        raise why
    check_not_all_reserved(item, cluster_state)
    for cap, share in allowances.shares(item):
        start = max(cluster_state.now, as_seconds(request.at or cluster_state.at))
        # A quota that an admin has set may change before the request would end.
        is_short = cap.timeline(start).earliest(start, request.span, share) > start
        if is_short and share <= cap.allowed:
            advice = "Ask for fewer, or for a time that ends before that."
            raise Refusal("over_quota", f"{cap}, and this alone needs {share}. {advice}", "duration")
        if is_short:
            other_way = ", run a preemptible job (--preemptible)" if request.gpus else ""
            because = ", counting those whose CPU or memory it takes" if request.blocked_gpus else ""
            raise Refusal(
                "over_quota",
                f"{cap}, with {allowances.in_use(cap):g} in use, and this alone needs {share}{because}. "
                f"Ask for fewer{other_way}, or ask your administrator to raise it.",
                "gpu",
            )
    for cap, budget in allowances.budgets_of(item).items():
        if not budget.could_ever_pay(request.seconds, request.charged_gpus):
            allowances.set_aside_for(others, item.owner)
            raise Refusal(
                "over_quota",
                f"{cap}, with {budget.hours_this_week:.1f} used or set aside, and this alone could use "
                f"{round(request.gpu_hours, 2):g}. {_shorter(item, allowances, cluster_state.now)} "
                "A preemptible job (--preemptible) needs no budget.",
                "duration",
            )
    long_work.check_size(as_planned(item, cluster_state), cluster_state)


def _shorter(item: QueueItem, allowances: Allowances, now: float) -> str:
    """Advice on the longest time that all of a request's budgets can pay for: from what is left, and at all."""
    budgets, gpus = allowances.budgets_of(item), item.request.charged_gpus
    start = max(now, as_seconds(item.request.at)) if item.request.at else now
    ever = min(cap.allowed * 3600 // gpus for cap in budgets)
    left = min(budget.longest(start, ever, gpus) for budget in budgets.values())
    if not ever:
        return "Ask your administrator to raise it."
    if left == ever:
        return f"Ask for {format_duration(ever)} or less."
    later = f"Up to {format_duration(ever)} can wait for a later week."
    return f"Ask for {format_duration(left - left % 60)} or less. {later}" if left >= 60 else later


def waiting_under(cap: Cap, items: Sequence[QueueItem], cluster_state: ClusterState) -> int:
    """How many of these requests count towards a limit on waiting. A sweep counts as one, and a preparation as none."""
    theirs = {each.sweep or each.id for each in items if cap.covers(cluster_state.person(each.owner))}
    return sum(not names.is_preparation(each) for each in theirs)


def full_line(item: QueueItem, others: Sequence[QueueItem], cluster_state: ClusterState) -> Cap | None:
    """The limit on waiting requests that its owner has reached, if any."""
    caps = (cap for cap in Allowances(cluster_state).caps(item.owner) if cap.limit == "waiting")
    return next((cap for cap in caps if waiting_under(cap, others, cluster_state) >= cap.allowed), None)


def check_may_wait(item: QueueItem, others: Sequence[QueueItem], cluster_state: ClusterState) -> None:
    if cap := full_line(item, others, cluster_state):
        count = waiting_under(cap, others, cluster_state)
        advice = "Try again when one has started, or cancel one" if count else "Try again later"
        raise Refusal("too_many_waiting", f"This would have to wait. {cap}, with {count} in use. {advice}.")


def with_reservations_kept(items: Sequence[QueueItem], cluster_state: ClusterState) -> Planner:
    """The beginning of a plan: the bookings and held starts, which nothing new may delay."""
    planner = Planner(cluster_state)
    planner.keep_reservations([as_planned(each, cluster_state) for each in items if each.is_reserved])
    return planner


def book(item: QueueItem, others: Sequence[QueueItem], cluster_state: ClusterState) -> Slot:
    """Find a booking's slot, or refuse it and name the next free one.

    It must fit around all reservations and each person's next request, or booking would jump the queue.
    """
    planner = with_reservations_kept(others, cluster_state)
    others = [as_planned(each, cluster_state) for each in others]
    next_in_line: dict[object, QueueItem] = {}
    by_id = {each.id: each for each in others}
    for each in map(by_id.__getitem__, ranked(others, cluster_state)):
        if not (each.is_reserved or each.request.preemptible):
            next_in_line.setdefault(each.line, each)
    planner.place(next_in_line.values())
    refusals = []
    for form in forms.on_each_type(item):
        try:
            return _book_form(form, planner, cluster_state)
        except Refusal as why:
            refusals.append(why)
    raise refusals[0]


def _book_form(item: QueueItem, planner: Planner, cluster_state: ClusterState) -> Slot:
    request, others = item.request, [placement.item for placement in planner.placements.values()]
    assert request.at is not None
    _check_booked_hours(item, others, cluster_state)
    long_work.check_booking(item, others, cluster_state)
    wanted = max(cluster_state.now, as_seconds(request.at))
    slot = planner.free_capacity.find(item, wanted, request.span)
    if slot and slot.start == wanted:
        return slot
    while slot and slot.start % 60:
        slot = planner.free_capacity.find(item, math.ceil(slot.start / 60) * 60, request.span)
    limited = planner.free_capacity.allowances.limit_on(item, wanted)
    cause = "What it needs is not free for that long then."
    if limited:
        cause = f"{limited.cap}, which is taken then."
    elif window := window_in_the_way(item, cluster_state):
        cause = f"{cause} {describe(window)}"
    if slot:
        # In UTC, for clients to convert: the request's own offset may no longer hold on that day.
        advice = f"The next free slot is {as_moment(slot.start).isoformat(' ', 'minutes')}."
    else:
        advice = "No free slot is in sight, as what is in the way has no end. Wait in the queue instead."
    raise Refusal("cannot_book", f"{cause} {advice}", "at")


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
