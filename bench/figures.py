"""Taking samples side by side, and what is reported of them."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Spread:
    """The median of some samples, and how widely they vary."""

    median: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Spread":
        return cls(statistics.median(samples), min(samples), max(samples), len(samples))

    def __str__(self) -> str:
        rest = f" ({short(self.low)} to {short(self.high)}, n={self.count})" if self.count > 1 else ""
        return f"{short(self.median)}{rest}"


@dataclass(frozen=True)
class Figure:
    """One reported number. `parts` are what it was worked out from, each named with its unit."""

    name: str
    value: Spread
    at_most: float | None = None
    at_least: float | None = None
    parts: Mapping[str, Spread] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def is_met(self) -> bool:
        median = self.value.median
        too_high = self.at_most is not None and median > self.at_most
        return not too_high and not (self.at_least is not None and median < self.at_least)


def once(value: float) -> Spread:
    return Spread.of([value])


def ratio(ours: Sequence[float], peers: Sequence[float]) -> Spread:
    """Divide our samples by the peer's round by round, so that a slow minute weighs on both sides."""
    return Spread.of([our / peer for our, peer in zip(ours, peers, strict=True)])


def interleaved(sides: Mapping[str, Callable[[], T]], rounds: int, *, warm_up: int = 1) -> dict[str, list[T]]:
    """Sample every side once in each round, with another one going first each time."""
    names = list(sides)
    samples: dict[str, list[T]] = {name: [] for name in names}
    for number in range(warm_up + rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(sides[name]())
    return {name: taken[warm_up:] for name, taken in samples.items()}


def short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def worst_ratio(name: str, by_input: Mapping[str, Mapping[str, Sequence[float]]], peer: str) -> Figure:
    """The worst ratio of any side's seconds to the peer's, on any input. Nothing should take over twice its peer."""
    ratios = {
        f"{given}, {side}": ratio(sides[side], sides[peer])
        for given, sides in by_input.items()
        for side in sides.keys() - {peer}
    }
    seconds = {
        f"{given}, {side}, s": Spread.of(samples)
        for given, sides in by_input.items()
        for side, samples in sides.items()
    }
    worst = max(ratios, key=lambda each: ratios[each].median)
    return Figure(name, ratios[worst], at_most=2, parts=seconds, notes=[f"The worst is {worst}."])
