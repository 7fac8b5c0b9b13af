"""Writing a duration. The client and the agent import this, so it keeps to Python 3.10's standard library.

The pages do the same in hub/static/lib/durations.js.
"""

from datetime import timedelta

UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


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
