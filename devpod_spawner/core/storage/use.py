"""How full a disk is, from what a pod's probe says."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from devpod_spawner.core.units import describe_size

NEARLY_FULL = "disk_nearly_full"

# A file system this much larger than its claim is a server's, shared with others.
_MOST_OWN_SIZE = 1.1
# A file system keeps some of its size for itself, but not more than this leaves.
_LEAST_OWN_SIZE = 0.85
_MOST_BYTES = 2**53
# So that a disk that hovers at the mark is not warned of again and again.
_POINTS_TO_RECOVER = 5
# After this, a file system that has not grown with its claim is reported as it is.
_TIME_TO_SHOW_GROWTH = timedelta(minutes=2)
# EFS says that it holds 8 EiB.
Bytes = Annotated[int, Field(ge=0, le=2**64)]


class DiskReading(BaseModel):
    """How full one disk is. The first three figures are the file system's, which may be a whole server's."""

    model_config = ConfigDict(frozen=True)

    path: str
    total: Bytes
    used: Bytes
    free: Bytes
    counted: Bytes | None = None
    """The sum over its files."""
    is_whole: bool | None = None
    """Whether it is a local file system of its own, and no folder of one. An older sidecar does not say."""


@dataclass(frozen=True)
class Use:
    """How full a disk was when it was measured."""

    used: int
    room: int
    """What it could hold then, which is less than its size where the file system keeps some back."""
    size: int
    measured_at: datetime
    is_warned: bool = False

    @property
    def fits_its_size(self) -> bool:
        """Whether the figures can be the disk's own, and not those of a server that is smaller than the claim."""
        return self.room >= self.size * _LEAST_OWN_SIZE

    def percent(self, size: int) -> float:
        """How full it is, where `size` is the claim's now, which may have grown since."""
        return round(100 * self.used / max(1, self.room if size == self.size else size), 1)


def measured(reading: DiskReading, size: int, now: datetime) -> Use | None:
    """A disk's use from a probe's reading. None where all that is known is the use of a shared server."""
    is_whole = reading.total >= size * _LEAST_OWN_SIZE if reading.is_whole is None else reading.is_whole
    if reading.total == size or (is_whole and 0 < reading.total <= size * _MOST_OWN_SIZE):
        used, room = (min(each, reading.total) for each in (reading.used, reading.used + reading.free))
        return Use(used, room, size, now)
    return None if reading.counted is None else Use(min(reading.counted, _MOST_BYTES), size, size, now)


def predates_growth(before: Use | None, use: Use) -> bool:
    """Whether the probe's reading is older than the claim's new size, so that the two must not be paired."""
    if before is None or use.size <= before.size:
        return False
    has_grown = use.room - before.room >= (use.size - before.size) / 2
    return not has_grown and use.measured_at - before.measured_at < _TIME_TO_SHOW_GROWTH


def stays_warned(before: Use | None, use: Use, warn_percent: float) -> bool:
    return bool(before and before.is_warned) and use.percent(use.size) >= warn_percent - _POINTS_TO_RECOVER


def warning(disk: str, use: Use, size: int, warn_percent: float, *, can_grow: bool) -> str | None:
    if (percent := use.percent(size)) < warn_percent:
        return None
    amounts = " of ".join(describe_size(each) for each in (use.used, size))
    larger = f", or make it larger (`devpodctl disk resize {disk} SIZE`)" if can_grow else ""
    return f"Your disk {disk} is {percent:.0f}% full ({amounts}). Delete what you do not need{larger}."
