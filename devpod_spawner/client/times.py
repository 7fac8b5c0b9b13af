"""Times as people type them. What could mean two moments, or none, is refused."""

import math
import re
from datetime import datetime, timedelta, timezone, tzinfo

from ..core.durations import format_duration, read_seconds
from .errors import DevPodError
from .zones import local_zone, named_zone

When = str | datetime | None
Duration = str | timedelta | float
"""Text such as `1h30m`, a `timedelta`, or a number of seconds."""

_TIME = r"""(?aix)
    (?P<year>\d{4}) [-/] (?P<month>\d\d?) [-/] (?P<day>\d\d?)
    (?: (?:T|,?\ ) (?P<hour>\d\d?) : (?P<minute>\d\d) (?: :(?P<second>\d\d) (?:\.\d+)? )?
        \ ? (?P<half>[ap]m\b)? \ ? (?P<zone>\S+)? )?
"""
_OFFSET = r"(?ai)(?:UTC|GMT)?([+-])([01]?\d)(?::?([0-5]\d))?"
_AGO = r"(?ai)(\d{1,4}) ?([dh])"
_EXAMPLE = '"2027-01-12 09:00"'
_YEARS = range(1971, 3000)  # within what every platform converts


def duration_text(duration: Duration) -> str:
    """A duration as the hub takes it. Text is left for the hub to judge."""
    return duration if isinstance(duration, str) else format_duration(math.ceil(seconds_in(duration)))


def seconds_in(duration: Duration) -> float:
    seconds: object = duration
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        seconds = float(duration) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", duration) else read_seconds(duration)
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)) or not 0 <= seconds < math.inf:
        raise DevPodError(
            f"'{str(duration)[:60]}' is not a duration. Write 90m, 1h30m, 0.25h or 2d.", "bad_usage"
        )
    return seconds


def start_time(when: str | datetime) -> str:
    """A booking's start, with the offset that its zone has on that day."""
    return _moment(when, "at", takes_dates=False).isoformat()


def period(since: When, until: When) -> dict[str, str]:
    """A report's `since` and `until`. Each may also be a date, for its first moment, or a time ago such as `30d`."""
    ends = {}
    for name, when in (("since", since), ("until", until)):
        if isinstance(when, str) and (ago := re.fullmatch(_AGO, when.strip())):
            hours = int(ago[1]) * (24 if ago[2].lower() == "d" else 1)
            ends[name] = (datetime.now(timezone.utc) - timedelta(hours=hours)).isoformat()
        elif when is not None:
            ends[name] = _moment(when, name, takes_dates=True).isoformat()
    return ends


def _moment(when: str | datetime, field: str, *, takes_dates: bool) -> datetime:
    if isinstance(when, datetime) and when.tzinfo:
        return when
    text = " ".join(str(when).split())
    try:
        match = re.fullmatch(_TIME, text)
        if not match or not (match["hour"] or takes_dates):
            others = ", 2027-01-12 or 30d" if takes_dates else f' or {_EXAMPLE[:-1]}+01:00"'
            raise ValueError(f"is not a date with a time. Write it year first, as {_EXAMPLE}{others}.")
        return _in_zone(_wall_clock(match), match["zone"], is_exact=bool(match["hour"]))
    except ValueError as error:
        raise DevPodError(f"'{text[:60]}' {error}", "bad_usage", field) from None


def _wall_clock(match: re.Match[str]) -> datetime:
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(f"is not a time: with {match['half']}, the hour must be in 1..12.")
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    if year not in _YEARS:
        raise ValueError("is too far from today. Check the year.")
    try:
        return datetime(year, month, day, hour, minute, second)  # noqa: DTZ001  (its zone comes next)
    except ValueError as error:
        raise ValueError(f"is not a time: {error}.") from None


def _in_zone(wall: datetime, name: str | None, *, is_exact: bool) -> datetime:
    if name and (offset := re.fullmatch(_OFFSET, name)):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return wall.replace(tzinfo=timezone(-size if offset[1] == "-" else size))
    if name and ("/" in name or name.upper() in ("Z", "UTC", "GMT")):
        if not (zone := named_zone(name)):
            raise ValueError("names a zone that this machine does not know. Give an offset, such as +01:00.")
        return _only_reading(wall, zone, None, is_exact=is_exact)
    try:
        return _only_reading(wall, local_zone(), name, is_exact=is_exact)
    except LookupError as error:
        raise ValueError(
            f"needs your zone, and this machine does not know TZ={error}. "
            "Correct TZ, or add an offset, such as +01:00."
        ) from None


def _only_reading(
    wall: datetime, zone: tzinfo | None, abbreviation: str | None, *, is_exact: bool
) -> datetime:
    """The one moment that a wall-clock time means in a zone."""
    # An abbreviation must be the zone's own on that day, since the likes of IST and CST are not unique.
    stamps = sorted({wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)})
    near = [datetime.fromtimestamp(stamp, timezone.utc).astimezone(zone) for stamp in stamps]
    readings = [each for each in near if each.replace(tzinfo=None) == wall]
    if not is_exact:  # some zones change their clocks at midnight
        return readings[0] if readings else near[-1]
    if not readings:
        raise ValueError("does not exist in that zone: the clocks skip it. Choose another time.")
    if abbreviation:
        own = readings[0].tzname()
        readings = [each for each in readings if str(each.tzname()).lower() == abbreviation.lower()]
        if not readings:
            raise ValueError(
                f"is not in your zone, which is {own} on that day. "
                "Give an offset, such as +01:00, or a name, such as Europe/Berlin."
            )
    if len(readings) > 1:
        first, second = (each.isoformat()[-6:] for each in readings)
        raise ValueError(f"comes twice, as the clocks go back. Add {first} for the first, or {second}.")
    return readings[0]
