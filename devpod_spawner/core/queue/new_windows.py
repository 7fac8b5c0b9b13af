"""Checking the maintenance or the reservation that an admin asks for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from devpod_spawner.core.api.requests.windows import AddMaintenance, AddReservation
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, about, quoted, suggestion
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.hardware.node_selection import check_known
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.seat_choice import SeatChoice, with_seats
from devpod_spawner.core.queue.terms import read_start
from devpod_spawner.core.queue.windows import GroupReservation, Maintenance
from devpod_spawner.core.units import parse_duration

_FURTHEST = timedelta(days=2 * 366)


def new_window(
    window_id: str,
    request: AddMaintenance | AddReservation,
    constraints: Constraints,
    items: Sequence[QueueItem],
    cluster_state: ClusterState,
) -> Maintenance | GroupReservation:
    """The window that an admin asks for, or a refusal."""
    start, end = _read_period(request.at, request.duration, cluster_state.at)
    nodes, why = tuple(sorted(set(request.nodes))), request.reason
    with about("nodes"):
        check_known(nodes, {node.name for node in cluster_state.capacity.nodes})
    if isinstance(request, AddMaintenance):
        return Maintenance(id=window_id, nodes=nodes, start=start, end=end, reason=why)
    whole = GroupReservation(id=window_id, nodes=nodes, start=start, end=end, reason=why, group=request.group)
    if bool(nodes) == bool(request.gpu):
        raise Refusal("bad_request", "Give either a number of GPUs, such as a100:30, or some nodes.", "gpu")
    if not request.gpu:
        _check_whole_nodes(whole, cluster_state)
        return whole
    if end is None:
        raise Refusal(
            "bad_request", "Say how long the GPUs are reserved for, such as 2h (--for).", "duration"
        )
    with about("gpu"):
        gpu, count = _read_gpus(request.gpu, cluster_state.capacity)
    seats = SeatChoice(gpu, constraints, items, cluster_state).all_seats(count, whole.since, whole.until)
    return with_seats(replace(whole, gpu_type=gpu.name, gpus=count), seats)


def _read_gpus(text: str, capacity: Capacity) -> tuple[GpuType, int]:
    if not (match := re.fullmatch(r"([^:]+):\s*0*([1-9][0-9]{0,5})", text.strip().lower())):
        raise Refusal("bad_gpu_count", f"{quoted(text)} is not a type and a number. Write it as a100:30.")
    name, count = match[1].strip(), int(match[2])
    if not (gpu := capacity.catalog.get(name)):
        choices = (
            f"{suggestion(name, capacity.catalog)} The types are: {', '.join(capacity.catalog) or 'none'}."
        )
        raise Refusal("no_such_gpu_type", f"There is no GPU type {quoted(name)}.{choices}")
    if count > (there := sum(node.allocatable[gpu.resource] for node in gpu.equipped)):
        pool = " Nodes that its pool has yet to add cannot be reserved." * gpu.can_grow
        raise Refusal("more_than_the_cluster", f"The cluster has {there} × {gpu.title}. Ask for fewer.{pool}")
    return gpu, count


def _read_period(at: str, duration: str | None, now: datetime) -> tuple[datetime, datetime | None]:
    start = now.replace(microsecond=0) if at == "now" else read_start(at, now)
    if start > now + _FURTHEST:
        raise Refusal(
            "bad_time", f"It may be {format_duration(_FURTHEST)} ahead at most. Check the year.", "at"
        )
    with about("duration"):
        return start, None if duration is None else start + parse_duration(duration)


def _check_whole_nodes(reservation: GroupReservation, cluster_state: ClusterState) -> None:
    """Refuse nodes that have no GPUs, or that another reservation has some of at that time."""
    with_gpus = {node.name for gpu in cluster_state.capacity.catalog.values() for node in gpu.nodes}
    for name in reservation.nodes:
        if name not in with_gpus:
            raise Refusal("bad_request", f"The node {name} has no GPUs to reserve. Leave it out.", "nodes")
        for other in cluster_state.windows.reservations_on.get(name, ()):
            if other.overlaps(reservation.since, reservation.until):
                raise Refusal(
                    "conflict",
                    f"The reservation {other.id}, for {other.group}, has GPUs of {name} {other.period}. "
                    "Remove that first, or choose other nodes.",
                    "nodes",
                )
