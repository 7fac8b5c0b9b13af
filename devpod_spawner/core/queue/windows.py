"""Times that admins set aside on nodes: for maintenance, or for one group."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TypeVar

from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.items import NEVER, as_seconds
from devpod_spawner.core.queue.leases import Work

MAINTENANCE = "maintenance"
# Seconds by which a member may come early, and still count as one of the class.
EARLY = 900
# Seconds by which one may come late, and find no seat taken by a member's sweep.
_LATE = 900
# Seconds ahead from which a node that is cordoned or down is expected to be back.
BACK_IN = 86400


@dataclass(frozen=True, kw_only=True)
class Window:
    """A time on some nodes. It is stored, so a later release must be able to read it."""

    id: str
    nodes: tuple[str, ...]
    start: datetime
    end: datetime | None
    reason: str

    @cached_property
    def since(self) -> float:
        return as_seconds(self.start)

    @cached_property
    def until(self) -> float:
        return as_seconds(self.end) if self.end else NEVER

    def overlaps(self, start: float, end: float) -> bool:
        return start < self.until and self.since < end

    def is_on(self, moment: float) -> bool:
        return self.since <= moment < self.until

    @property
    def period(self) -> str:
        return f"from {in_utc(self.start)} {f'to {in_utc(self.end)}' if self.end else 'with no end'}"


@dataclass(frozen=True, kw_only=True)
class Maintenance(Window):
    """A time in which nothing runs on these nodes."""

    def stops_at(self, allocation: Allocation) -> datetime:
        """When work is told to stop, so that it has gone as the window begins."""
        return self.start - allocation.grace

    def about(self, nodes: Iterable[str]) -> str:
        node = next(each for each in nodes if each in self.nodes)
        return f"Its node {node} has maintenance {self.period} ({self.reason})."


@dataclass(frozen=True, kw_only=True)
class GroupReservation(Window):
    """GPUs that only one group's members and preemptible jobs may have: whole nodes, or a number of one type."""

    group: str
    gpu_type: str | None = None
    gpus: int | None = None
    """None: all the GPUs of its nodes."""
    seats: Mapping[str, int] = field(default_factory=dict)
    """Where that number is kept, by node."""

    def open_from(self, groups: Collection[str], work: Work, seconds: float, is_trial: bool) -> float:
        """The first start from which work of this length counts as the group's.

        A number of GPUs is for an occasion, which members' earlier work, long jobs and sweeps would fill.
        """
        if self.group not in groups:
            return NEVER
        if self.gpus is None:
            return -NEVER
        if work == "job" and seconds > self.until - self.since:
            return NEVER
        return self.since + _LATE if is_trial else self.since - EARLY


_W = TypeVar("_W", bound=Window)


def _by_node(windows: Iterable[_W]) -> Mapping[str, Sequence[_W]]:
    found = defaultdict(list)
    for window in windows:
        for name in window.nodes:
            found[name].append(window)
    return dict(found)


@dataclass(frozen=True)
class Windows:
    """The windows that have not ended, each kind in the order of its starts."""

    maintenance: Sequence[Maintenance] = ()
    reservations: Sequence[GroupReservation] = ()

    @classmethod
    def of(cls, windows: Iterable[Window], now: datetime) -> "Windows":
        left = sorted((w for w in windows if w.until > now.timestamp()), key=lambda w: (w.start, w.id))
        return cls(
            [each for each in left if isinstance(each, Maintenance)],
            [each for each in left if isinstance(each, GroupReservation)],
        )

    @property
    def all(self) -> list[Window]:
        return [*self.maintenance, *self.reservations]

    @cached_property
    def first_end(self) -> float:
        return min((each.until for each in self.all), default=NEVER)

    def with_one(self, window: Window, now: datetime) -> "Windows":
        """These, with one added or put in the place of that with its id."""
        return self.of([*(each for each in self.all if each.id != window.id), window], now)

    @cached_property
    def maintenance_on(self) -> Mapping[str, Sequence[Maintenance]]:
        return _by_node(self.maintenance)

    @cached_property
    def reservations_on(self) -> Mapping[str, Sequence[GroupReservation]]:
        return _by_node(self.reservations)

    def for_good(self, now: float) -> list[GroupReservation]:
        """The reservations that have begun and have no end, which are of whole nodes."""
        return [each for each in self.reservations if each.end is None and each.is_on(now)]

    def closed(self, start: float, end: float) -> set[str]:
        """The nodes that have maintenance at some moment of this time."""
        return {name for each in self.maintenance if each.overlaps(start, end) for name in each.nodes}

    def next_on(self, nodes: Iterable[str]) -> Maintenance | None:
        """The first maintenance on any of these nodes."""
        firsts = (its[0] for name in nodes if (its := self.maintenance_on.get(name)))
        return min(firsts, key=lambda each: each.since, default=None)

    def cutting_short(self, allocation: Allocation) -> Maintenance | None:
        """The maintenance that running work must stop for, as its lease lasts longer."""
        if not self.maintenance or allocation.stopping or not (first := self.next_on(allocation.nodes)):
            return None
        return (
            None if allocation.expires_at and allocation.expires_at <= first.stops_at(allocation) else first
        )

    def why_stop(self, allocation: Allocation, now: datetime) -> str | None:
        """The message with which running work must be stopped now, if it must."""
        window = self.cutting_short(allocation)
        return window.about(allocation.nodes) if window and window.stops_at(allocation) <= now else None


def in_utc(moment: datetime | float) -> str:
    """A time in the form that clients convert to the reader's zone."""
    at = moment.astimezone(UTC) if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return f"{at:%Y-%m-%d %H:%M} UTC"
