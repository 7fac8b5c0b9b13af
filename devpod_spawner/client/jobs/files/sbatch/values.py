"""Slurm's ways to write a time, a size and an array."""

import math
import re

from .....agent.common.slurm_options import BadOption
from .....core.durations import format_duration

MOST_TASKS = 1000
_MEBIBYTES = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}


def duration(text: str, name: str = "time") -> str | None:
    """A time limit as we write it, rounded up to a minute as Slurm does. None stands for no limit."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return None
    if not (match := re.fullmatch(r"(?:(\d{1,6})-)?(\d{1,8}(?::\d{1,8}){0,2})", text, re.ASCII)):
        raise BadOption(f"--{name} takes MINUTES, HOURS:MM:SS or DAYS-HOURS[:MM[:SS]], not '{text[:40]}'.")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return format_duration(math.ceil(seconds / 60) * 60) if seconds else None


def mebibytes(name: str, text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)(?:([kmgt])i?b?)?", text.lower(), re.ASCII)):
        raise BadOption(f"--{name} takes a size such as 64G or 4000M, not '{text[:40]}'.")
    return math.ceil(float(match[1]) * _MEBIBYTES[match[2] or ""])


def array(text: str) -> tuple[list[int], int | None]:
    """An array's indices, and how many of them may run at once."""
    span = r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?"
    whole = re.fullmatch(r"\[?([\d,:-]+)\]?(?:%(\d{1,9}))?", text, re.ASCII)
    spans = [re.fullmatch(span, each) for each in whole[1].rstrip(",").split(",")] if whole else [None]
    indices: set[int] = set()
    for each in spans:
        if not each or int(each[1]) > int(each[2] or each[1]):
            raise BadOption(
                f"--array takes indices such as 0-15, 1,3,5, 0-15:4 or 0-15%4, not '{text[:40]}'."
            )
        indices.update(range(int(each[1]), int(each[2] or each[1]) + 1, int(each[3] or 1))[: MOST_TASKS + 1])
        if len(indices) > MOST_TASKS:
            raise BadOption(f"--array may have {MOST_TASKS:,} tasks. Split it.")
    return sorted(indices), min(int(whole[2] or 0), MOST_TASKS) or None if whole else None
