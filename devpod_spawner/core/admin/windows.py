"""Maintenance and reservations as admins see them, and as users are told of them."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta

from devpod_spawner.core import names
from devpod_spawner.core.api.results import windows as results
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, as_moment
from devpod_spawner.core.queue.seat_choice import sound_seats
from devpod_spawner.core.queue.window_effects import Effects
from devpod_spawner.core.queue.window_waits import describe
from devpod_spawner.core.queue.windows import (
    MAINTENANCE,
    GroupReservation,
    Maintenance,
    Window,
    Windows,
    in_utc,
)
from devpod_spawner.core.storage.choice import scratch_warning
from devpod_spawner.core.users.notices import Draft
from devpod_spawner.core.users.people import Person

_RESERVATION = "reservation"
_DAY_BEFORE = timedelta(days=1)
_NODES_NAMED = 5


def view_of(window: Window, cluster_state: ClusterState) -> results.Window:
    view = results.Window(
        id=window.id, nodes=list(window.nodes), start=window.start, end=window.end, reason=window.reason
    )
    if isinstance(window, GroupReservation):
        view.group, view.gpu_type, view.gpus = window.group, window.gpu_type, window.gpus
        view.missing_gpus = (
            window.gpus - sum(sound_seats(window, cluster_state).values()) if window.gpus else 0
        )
    return view


def affected_by(window: Window, effects: Effects, cluster_state: ClusterState) -> list[results.Affected]:
    def owner(of: Allocation | QueueItem) -> str:
        return cluster_state.person(of.owner).name

    running = [
        results.Affected(owner=owner(each), kind=each.kind, name=each.name, effect="stopped", at=window.start)
        if isinstance(window, Maintenance)
        else results.Affected(
            owner=owner(each), kind=each.kind, name=each.name, effect="stays", at=each.expires_at
        )
        for each in effects.running
    ]
    return running + [
        results.Affected(
            owner=owner(item),
            kind=item.kind,
            name=_name_of(item),
            effect="delayed",
            at=as_moment(start) if start < NEVER else None,
        )
        for item, start in effects.delayed
    ]


def summary_of(window: Window) -> str:
    """Such as `30 × a100 for class, from … to …`."""
    if not isinstance(window, GroupReservation):
        return f"{_some_of(window.nodes)}, {window.period}"
    return f"{_what(window)} for {window.group}, {window.period}"


def _what(reservation: GroupReservation) -> str:
    return f"{reservation.gpus} × {reservation.gpu_type}" if reservation.gpus else _some_of(reservation.nodes)


def _some_of(nodes: Collection[str]) -> str:
    rest = f" and {len(nodes) - _NODES_NAMED} more" if len(nodes) > _NODES_NAMED else ""
    return ", ".join(list(nodes)[:_NODES_NAMED]) + rest


def _name_of(item: QueueItem) -> str:
    return item.name if item.kind == "pod" and item.name else item.id


def _about(work: Allocation | QueueItem, name: str, message: str, once: str | None = None) -> Draft:
    pod, job = (name, None) if work.kind == "pod" else (None, name)
    return Draft(work.owner, MAINTENANCE, message, pod, job, once)


def _told_as(allocation: Allocation) -> str | None:
    """The sweep that stands for a trial, so that its hundreds of trials send one notice."""
    return names.sweep_of(allocation.name) if allocation.kind == "job" else None


def stop_warning(
    window: Maintenance, allocation: Allocation, thresholds: Iterable[timedelta], now: datetime
) -> Draft:
    """The warning that is due for work that a maintenance will stop: at once, a day before, and as for a lease."""
    stop, sweep = window.stops_at(allocation), _told_as(allocation)
    due = min(
        (each.total_seconds() for each in (_DAY_BEFORE, *thresholds) if stop - now <= each), default=NEVER
    )
    what = f"Trials of your sweep {sweep}" if sweep else f"Your {allocation.title}"
    once = f"{window.id}/{sweep or allocation.key}/{due}"
    return _about(allocation, sweep or allocation.name, f"{what} {_fate(window, allocation)}", once)


def notices_in_view(windows: Windows, allocation: Allocation | None) -> list[str]:
    """The same words for its own view, so that whoever starts it reads them at once."""
    window = allocation and to_warn_of(windows, allocation)
    return [f"It {_fate(window, allocation)}"] if window and allocation else []


def to_warn_of(windows: Windows, allocation: Allocation) -> Maintenance | None:
    """The maintenance that will stop it. Work behind a gate has no end yet, and a preparation loses nothing."""
    is_preparation = allocation.kind == "job" and names.is_preparation(allocation.name)
    return windows.cutting_short(allocation) if allocation.has_begun and not is_preparation else None


def can_hear(allocation: Allocation) -> bool:
    """False for a dev pod that is still starting, in whose terminals and JupyterLab a warning would never show."""
    is_pending = (pod.get("status", {}).get("phase") == "Pending" for pod in allocation.pods[:1])
    return allocation.kind == "job" or not any(is_pending)


def _fate(window: Maintenance, allocation: Allocation) -> str:
    then = (
        "Save checkpoints: it then waits to run again, unless it is not requeued."
        if allocation.work == "job"
        else "Save your work before then. Your disks stay."
    )
    return (
        f"will be stopped for maintenance at {in_utc(window.stops_at(allocation))}. "
        f"{window.about(allocation.nodes)} {then}{scratch_warning(allocation.pods)}"
    )


def notices_of_adding(window: Window, effects: Effects, people: Iterable[Person]) -> Iterator[Draft]:
    """For those whose start is delayed, and for a group's members. The loop warns the work that runs."""
    for item, start in effects.delayed:
        when = f"will start late, at {in_utc(start)}" if start < NEVER else "has no start in sight"
        what = "booked " * bool(item.request.at) + f"{item.work} {_name_of(item)}"
        yield _about(item, _name_of(item), f"Your {what} {when}. {describe(window)}")
    if isinstance(window, GroupReservation):
        how = "Start a pod then, as you usually do." if window.gpus else "Your pods and jobs have first call."
        message = f"Your group {window.group} has {_what(window)} {window.period} ({window.reason}). {how}"
        yield from _to_members(window, people, message)


def notices_of_removal(
    window: Window, effects: Effects, people: Iterable[Person], reason: str | None
) -> Iterator[Draft]:
    why = f": {reason}" if reason else "."
    if isinstance(window, GroupReservation):
        yield from _to_members(window, people, f"The reservation of {summary_of(window)} was removed{why}")
        return
    message = f"The maintenance {window.period} was called off{why}"
    running = {_told_as(each) or each.key: each for each in effects.running}.values()
    yield from (_about(each, _told_as(each) or each.name, message) for each in running)
    yield from (_about(item, _name_of(item), message) for item, _ in effects.delayed)


def _to_members(reservation: GroupReservation, people: Iterable[Person], message: str) -> Iterator[Draft]:
    return (Draft(each.owner, _RESERVATION, message) for each in people if reservation.group in each.groups)
