"""Reading and writing a duration. The client and the agent import this, so it keeps to Python 3.10's standard library.

The pages do the same in hub/static/lib/durations.js.
"""

import re
from datetime import timedelta

UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,9}(?:\.\d{1,9})?|\.\d{1,9})\s*([dhms])\s*"


def read_seconds(text: str) -> float | None:
    """The seconds in a duration as users type it, or None if it is none."""
    from decimal import Decimal  # here, as every start of devpodctl and of a pod imports this module

    spelled = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART}){{1,4}}", spelled, re.ASCII):
        return None
    return float(sum(Decimal(number) * UNIT_SECONDS[unit] for number, unit in re.findall(_PART, spelled)))


def format_duration(duration: timedelta | float, *, rough: bool = False) -> str:
    """Write a duration, or a number of seconds, as users type it: `45s`, `1h30m`, `2d3h`.

    `rough` is for a clock's readings. It rounds to minutes past a minute, and drops them past a day.
    """
    left = max(0, int(duration.total_seconds() if isinstance(duration, timedelta) else duration))
    if rough and left >= 60:
        left = (left + 29) // 60 * 60
        left -= left % 3600 if left >= UNIT_SECONDS["d"] else 0
    text = ""
    for unit, size in UNIT_SECONDS.items():
        count, left = divmod(left, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"
