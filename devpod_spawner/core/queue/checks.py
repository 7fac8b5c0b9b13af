"""What the queue refuses: requests that can never start, and bookings and extensions that break promises."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.queue.admission import Refuse, wrong_architecture
from devpod_spawner.core.queue.allocations import Holding
from devpod_spawner.core.queue.cluster_state import Situation
from devpod_spawner.core.queue.gang import admit_gang
from devpod_spawner.core.queue.items import Entry, Slot, as_moment, as_seconds
from devpod_spawner.core.queue.order import in_order
from devpod_spawner.core.queue.planner import Placement, Planner
from devpod_spawner.core.queue.quotas import Cap
from devpod_spawner.core.queue.timelines.allowances import Allowances
from devpod_spawner.core.units import describe_duration


def check_could_ever_start(entry: Entry, situation: Situation) -> None:
    ask, allowances = entry.ask, Allowances(situation)
    demand = situation.demand(ask)
    if demand and isinstance(verdict := admit_gang(demand, ask.nodes, situation.capacity), Refuse):
        raise verdict.why
    if demand and (why := wrong_architecture(demand, situation.capacity, ask.nodes)):
        raise why
    for cap, share in allowances.shares(entry):
        if share > cap.allowed:
            other_way = ", run a job with --preemptible" if ask.gpus else ""
            because = ", counting those whose CPU or memory it takes" if ask.blocked_gpus else ""
            raise Refusal(
                "over_quota",
                f"{cap}, with {allowances.in_use(cap):g} in use, and this alone needs {share}{because}. "
                f"Ask for fewer{other_way}, or ask your administrator to raise it.",
                "gpu",
            )
    for cap, budget in allowances.budgets_of(entry).items():
        if not budget.could_ever_pay(ask.seconds, ask.charged_gpus):
            longest = timedelta(seconds=cap.allowed * 3600 // ask.charged_gpus)
            advice = (
                f"Ask for {describe_duration(longest)} or less, or"
                if longest
                else "Ask your administrator, or"
            )
            raise Refusal(
                "over_quota",
                f"{cap}, with {allowances.in_use(cap):.1f} used, and this alone could use "
                f"{round(ask.gpu_hours, 2):g}. {advice} run a job with --preemptible.",
                "duration",
            )


def waiting_under(cap: Cap, entries: Sequence[Entry], situation: Situation) -> int:
    return len({each.sweep or each.id for each in entries if cap.covers(situation.person(each.owner))})


def full_line(entry: Entry, others: Sequence[Entry], situation: Situation) -> Cap | None:
    caps = (cap for cap in Allowances(situation).caps(entry.owner) if cap.limit == "waiting")
    return next((cap for cap in caps if waiting_under(cap, others, situation) >= cap.allowed), None)


def check_may_wait(entry: Entry, others: Sequence[Entry], situation: Situation) -> None:
    if cap := full_line(entry, others, situation):
        count = waiting_under(cap, others, situation)
        advice = "Try again when one has started, or cancel one" if count else "Try again later"
        raise Refusal("too_many_waiting", f"This would have to wait. {cap}, with {count} in use. {advice}.")


def book(entry: Entry, others: Sequence[Entry], situation: Situation) -> Slot:
    """It must fit around all promises and each person's next request, or booking would jump the queue."""
    ask, planner = entry.ask, Planner(situation)
    assert ask.at is not None
    _check_booked_hours(entry, others, situation)
    planner.keep_promises([each for each in others if each.is_promised])
    next_in_line: dict[object, Entry] = {}
    for each in in_order(others, situation):
        if not (each.is_promised or each.ask.preemptible):
            next_in_line.setdefault(each.line, each)
    planner.place(next_in_line.values())

    wanted = max(situation.now, as_seconds(ask.at))
    slot = planner.room.find(entry, wanted, ask.span)
    if slot and slot.start == wanted:
        return slot
    while slot and slot.start % 60:
        slot = planner.room.find(entry, math.ceil(slot.start / 60) * 60, ask.span)
    limited = planner.room.allowances.limit_on(entry, wanted)
    cause = (
        f"{limited.cap}, which is taken then" if limited else "What it needs is not free for that long then"
    )
    if slot:
        free = as_moment(slot.start).astimezone(ask.at.tzinfo).isoformat(" ", "minutes")
        advice = f"The next free slot is {free}."
    else:
        advice = "No free slot is in sight, as what is in the way has no end. Wait in the queue instead."
    raise Refusal("cannot_book", f"{cause}. {advice}", "at")


def _check_booked_hours(entry: Entry, others: Sequence[Entry], situation: Situation) -> None:
    """Fair share does not apply to bookings, so one person could otherwise book everything for months."""
    allowed = situation.settings.queue.booked_gpu_hours
    booked = sum(each.ask.gpu_hours for each in others if each.owner == entry.owner and each.ask.at)
    if booked + entry.ask.gpu_hours > allowed:
        raise Refusal(
            "over_quota",
            f"You may have {allowed:g} GPU-hours booked ahead, with {round(booked, 2):g} in use, and this needs "
            f"{round(entry.ask.gpu_hours, 2):g}. Book less, cancel a booking, or wait until one has started.",
            "at",
        )


def check_extension(
    holding: Holding, extra: timedelta, entries: Sequence[Entry], situation: Situation, *, free: bool = False
) -> None:
    """One that is `free` is not held to a budget."""
    end = holding.expires_at
    if holding.preemptible or end is None:
        return
    promised = [each for each in entries if each.is_promised]
    passed = [each for each in entries if each.id == holding.passed and not each.is_promised]

    def planner_with(seconds: int) -> Planner:
        longer = replace(holding, expires_at=end + timedelta(seconds=seconds))
        planner = Planner(replace(situation, holdings={**situation.holdings, holding.key: longer}))
        planner.keep_promises(promised)
        planner.place(passed)
        return planner

    before, wanted = planner_with(0), int(extra.total_seconds())
    for cap, budget in before.room.allowances.budgets(holding.owner).items():
        if (
            holding.charged_gpus
            and not free
            and not budget.can_pay(as_seconds(end), wanted, holding.charged_gpus)
        ):
            raise Refusal(
                "weekly_budget",
                f"{cap}, with {budget.hours_this_week:.1f} used or set aside, and this needs "
                f"{round(holding.charged_gpus * wanted / 3600, 2):g} more. "
                "It renews on Monday at 00:00 UTC. Ask for less.",
                "by",
            )

    def delayed_by(seconds: int) -> Placement | None:
        after = planner_with(seconds).placements
        return next((p for p in before.placements.values() if after[p.entry.id].start > p.start), None)

    if (promised or passed) and (delayed := delayed_by(wanted)):
        fine, too_much = 0, math.ceil(wanted / 60)
        while too_much - fine > 1:
            middle = (fine + too_much) // 2
            fine, too_much = (fine, middle) if delayed_by(middle * 60) else (middle, too_much)
        what = "a booking" if delayed.entry.ask.at else "the held start of a request that has waited long"
        if not delayed.entry.is_promised:
            what = "a request that this one went ahead of, on condition that it ended in time"
        advice = f"Extend it by {fine}m or less." if fine else "It must end as planned."
        raise Refusal("would_delay", f"That would delay {what}. {advice}", "by")
