"""Values as people read them."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone

from ..core.durations import format_duration
from .zones import local_zone

_HUB_TIME = r"(?a)\b(2\d{3}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d)?)(?:\.\d+)?(?: UTC\b|Z\b| ?([+-]\d\d:\d\d))"
_SPARKS = "▁▂▃▄▅▆▇█"


def size(byte_count: int | None) -> str:
    if byte_count is None:
        return ""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if byte_count >= 2**power:
            return f"{round(byte_count / 2**power, 1):g} {unit}"
    return f"{byte_count} B"


def between(start: datetime | None, end: datetime | None = None) -> str:
    return format_duration((end or datetime.now(timezone.utc)) - start, rough=True) if start else ""


def ago(moment: datetime | None) -> str:
    return f"{between(moment)} ago" if moment else ""


def until(moment: datetime | None) -> str:
    return between(datetime.now(timezone.utc), moment) if moment else ""


def local_time(moment: datetime) -> str:
    return f"{_local(moment):%Y-%m-%d %H:%M %Z}"


def short_time(moment: datetime | None) -> str:
    """Write a time for a table, without the date if that is today's."""
    return time_after(datetime.now(timezone.utc), moment, zone=True) if moment else ""


def time_after(before: datetime, moment: datetime, *, zone: bool = False) -> str:
    """Write a time without its date if that is the date of the one `before`."""
    date = "" if _local(moment).date() == _local(before).date() else "%Y-%m-%d "
    return _local(moment).strftime(f"{date}%H:%M{' %Z' * zone}")


def with_local_times(message: str) -> str:
    """The hub does not know the user's zone, so the times in its messages are in UTC or at an offset."""

    def convert(time: re.Match[str]) -> str:
        try:
            moment = _local(datetime.fromisoformat(time[1] + (time[2] or "+00:00")))
        except ValueError:
            return time[0]
        return f"{moment:%Y-%m-%d %H:%M:%S %Z}" if moment.second else local_time(moment)

    return re.sub(_HUB_TIME, convert, message)


def _local(moment: datetime) -> datetime:
    try:
        return moment.astimezone(local_zone())
    except LookupError:
        return moment.astimezone(timezone.utc)


def number(value: float) -> str:
    return f"{value:.2f}".rstrip("0").removesuffix(".")


def money(amount: float | None) -> str:
    return "" if amount is None else f"{amount:.2f}"


def some_nodes(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def sparkline(percents: Sequence[float | None], width: int = 12) -> str:
    """Draw samples as marks: each is the mean of its part of them, or a dot where none is known."""
    width, marks = min(width, len(percents)), ""
    for index in range(width):
        part = percents[index * len(percents) // width : (index + 1) * len(percents) // width]
        known = [min(max(each, 0), 100) for each in part if each is not None]
        marks += _SPARKS[round(sum(known) / len(known) / 100 * (len(_SPARKS) - 1))] if known else "·"
    return marks if marks.strip("·") else ""


def gpu_choice(gpu_type: str | None, count: int, nodes: int = 1) -> str:
    """Write GPUs as `--gpu` takes them, after the number of nodes if there are several."""
    return f"{nodes} × " * (nodes > 1) + (f"{gpu_type}:{count}" if gpu_type and count else "cpu")
