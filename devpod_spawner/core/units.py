"""Kubernetes quantities and people's durations."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal

from devpod_spawner.core.durations import read_seconds
from devpod_spawner.core.errors import Refusal, quoted

MIB = 2**20
GIB = 2**30

_QUANTITY = re.compile(r"\+?(\d+(?:\.\d*)?|\.\d+)(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII)
_SUFFIXES = {
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
    **{letter: Decimal(1000) ** power for power, letter in enumerate("num kMGTPE", start=-3)},
}

LONGEST_DURATION = timedelta(days=3650)


def parse_quantity(quantity: str | int | float) -> Decimal:
    match = _QUANTITY.fullmatch(str(quantity))
    if not match:
        raise ValueError(f"{quoted(str(quantity))} is not a Kubernetes quantity, such as 500m, 2 or 100Gi")
    number, exponent, suffix = match.groups()
    return Decimal(number).scaleb(int(exponent or 0)) * _SUFFIXES[suffix or " "]


def amount(resource: str, quantity: str | int | float) -> int:
    """A quantity as a whole number: thousandths for CPU, units for all else."""
    return math.ceil(parse_quantity(quantity) * (1000 if resource == "cpu" else 1))


def as_quantity(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{value}m" if value % 1000 else str(value // 1000)
    for suffix, size in (("Gi", GIB), ("Mi", MIB)):
        if value and value % size == 0:
            return f"{value // size}{suffix}"
    return str(value)


def quantities(values: Mapping[str, int]) -> dict[str, str]:
    return {resource: as_quantity(resource, value) for resource, value in values.items()}


def describe_size(value: int) -> str:
    return describe_amount("storage", value)


def describe_amount(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{value / 1000:g}"
    if resource.endswith(("memory", "storage")):
        return f"{round(value / GIB, 1):g} GiB" if value >= GIB else f"{value // MIB} MiB"
    return str(value)


def parse_duration(text: str) -> timedelta:
    if (seconds := read_seconds(text)) is None:
        raise Refusal("bad_duration", f"{quoted(text)} is not a duration. Write 90m, 1h30m, 0.25h or 2d.")
    if not 1 <= seconds <= LONGEST_DURATION.total_seconds():
        raise Refusal("bad_duration", f"A duration must be between 1s and {LONGEST_DURATION.days}d.")
    return timedelta(seconds=math.ceil(seconds))
