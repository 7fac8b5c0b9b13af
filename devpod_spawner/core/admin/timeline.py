"""The admin panel's timeline: who has GPUs until when, and who comes next."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from devpod_spawner.core.admin.table import Row, is_of_type
from devpod_spawner.core.api.requests.admin import ReadTimeline
from devpod_spawner.core.api.results import Waiting
from devpod_spawner.core.api.results.admin import Bar, Timeline
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.queue.windows import GroupReservation, Window


def timeline(
    rows: Iterable[Row],
    queue: Iterable[Waiting],
    wanted: ReadTimeline,
    now: datetime,
    windows: Iterable[Bar] = (),
) -> Timeline:
    """The bars: the `windows`; what runs, the first to end first; bookings by their start; the queue in its order."""
    horizon = now + timedelta(hours=wanted.hours)
    running = sorted(
        (row for row in rows if row.allocation.gpus and is_of_type(row.allocation.gpu_type, wanted.gpu_type)),
        key=lambda row: (row.allocation.expires_at is None, row.allocation.expires_at or now),
    )
    coming = [
        each
        for each in queue
        if each.gpu_type and is_of_type(each.gpu_type, wanted.gpu_type) and (_start(each) or now) <= horizon
    ]
    booked = sorted((each for each in coming if each.booked_for), key=lambda each: each.booked_for or now)
    waiting = [each for each in coming if not each.booked_for]
    aside = [
        bar for bar in windows if is_of_type(bar.gpu_type, wanted.gpu_type) and (bar.start or now) <= horizon
    ]
    firsts, runs, bookings, waits = _shares(
        [len(aside), len(running), len(booked), len(waiting)], wanted.limit
    )
    return Timeline(
        now=now,
        total=len(aside) + len(running) + len(coming),
        bars=[
            *aside[:firsts],
            *map(_running_bar, running[:runs]),
            *map(_coming_bar, booked[:bookings] + waiting[:waits]),
        ],
    )


def window_bars(windows: Iterable[Window], capacity: Capacity) -> Iterator[Bar]:
    """A bar for each GPU type of each maintenance and reservation. Nodes without GPUs have one too."""
    for window in windows:
        nodes, group = set(window.nodes), window if isinstance(window, GroupReservation) else None
        gpus = {
            gpu.name: sum(node.allocatable.get(gpu.resource, 0) for node in gpu.nodes if node.name in nodes)
            for gpu in capacity.catalog.values()
        }
        if group and group.gpus:
            gpus = {group.gpu_type or "": group.gpus}
        for gpu_type, count in [each for each in gpus.items() if each[1]] or [("", 0)]:
            yield Bar(
                kind="reservation" if group else "maintenance",
                owner=group.group if group else "",
                name=window.reason,
                gpu_type=gpu_type,
                gpus=count,
                start=window.start,
                end=window.end,
            )


def _shares(sizes: Sequence[int], limit: int) -> list[int]:
    """Divide a limit equally among lists of these sizes. What a short list leaves goes to the longer ones."""
    shares = [0] * len(sizes)
    for served, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], limit // (len(sizes) - served))
        limit -= shares[index]
    return shares


def _start(request: Waiting) -> datetime | None:
    return request.estimated_start or request.booked_for


def _running_bar(row: Row) -> Bar:
    allocation = row.allocation
    return Bar(
        kind="job" if allocation.work == "job" else "lease",
        owner=row.person.name,
        name=allocation.name,
        gpu_type=allocation.gpu_type or "",
        gpus=allocation.gpus,
        start=allocation.started_at,
        end=allocation.expires_at,
    )


def _coming_bar(request: Waiting) -> Bar:
    start, seconds = _start(request), request.duration_seconds
    return Bar(
        kind="booking" if request.booked_for else "held" if request.held else "waiting",
        owner=request.owner,
        name=request.name if request.kind == "pod" and request.name else request.id,
        gpu_type=request.gpu_type or "",
        gpus=request.gpus * request.nodes,
        start=start,
        end=start + timedelta(seconds=seconds) if start and seconds else None,
    )
