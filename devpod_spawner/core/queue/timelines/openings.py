"""A pool's hosts, in the order in which they could take requests of one size."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from math import frexp

from devpod_spawner.core.queue.items import NEVER
from devpod_spawner.core.queue.timelines.timeline import NodeTimeline

Opening = tuple[float, bool, bool, int, str, float, float]
"""A stretch in which a host has enough free: its start; whether its host is still to come; whether it takes preempting;
its rank among hosts that are otherwise alike; the host's name; the length class of the opening before; and its own."""


def _class_of(length: float) -> float:
    """The class of a length. Lengths in one class are within a factor of two."""
    return frexp(length)[1] if length < NEVER else NEVER


class Openings:
    """The hosts' openings for one amount, filed by length class, so that a change costs the same for any span."""

    def __init__(self, now: float, reader: tuple[int, int], sign: int = 1) -> None:
        """Rank hosts by what is free of the `reader`'s resource: the least first, or with a sign of -1 the most."""
        self._now, self._reader, self._sign = now, reader, sign
        self._by_class: dict[float, list[Opening]] = defaultdict(list)
        self._by_host: dict[str, list[Opening]] = {}
        self.changes_seen = 0

    def update(self, name: str, timeline: NodeTimeline, amount: int, is_to_come: bool) -> None:
        offset, field = self._reader
        new: list[Opening] = []
        longest, borrowed = -NEVER, timeline.borrowed
        for start, length, free in timeline.openings(self._now, amount):
            # No request would pass over an opening for a later one of the same class.
            if (its_class := _class_of(length)) > longest:
                preempts = bool(borrowed) and start == self._now and timeline.is_borrowed(start, amount)
                rank = self._sign * (free - borrowed + offset & field)
                new.append((start, is_to_come, preempts, rank, name, longest, its_class))
                longest = its_class
        old = self._by_host.get(name, ())
        if new != old:
            self._by_host[name] = new
            for each in old:
                if each not in new:
                    filed = self._by_class[each[-1]]
                    del filed[bisect_left(filed, each)]
            for each in new:
                if each not in old:
                    insort(self._by_class[each[-1]], each)

    def soonest_first(self, span: float) -> Iterator[Opening]:
        """Each host's first opening that may last for `span`. The host is not free for that long any sooner."""
        wanted = _class_of(span)
        return _firsts(self._long_enough(wanted), wanted)

    def latest_first(self, span: float, by: float) -> Iterator[Opening]:
        """The same openings, back from `by`. Those with one start keep their order."""
        wanted = _class_of(span)
        classes = self._long_enough(wanted)
        ends = [bisect_left(filed, (by, 2)) for filed in classes]  # 2 comes after False and True
        while any(ends):
            start = max([filed[end - 1][0] for filed, end in zip(classes, ends, strict=True) if end])
            runs = []
            for number, (filed, end) in enumerate(zip(classes, ends, strict=True)):
                if end and filed[end - 1][0] == start:
                    ends[number] = bisect_left(filed, (start,), hi=end)
                    runs.append(map(filed.__getitem__, range(ends[number], end)))
            yield from _firsts(runs, wanted)

    def _long_enough(self, wanted: float) -> list[list[Opening]]:
        return [filed for its_class, filed in self._by_class.items() if filed and its_class >= wanted]


def _firsts(runs: Sequence[Iterable[Opening]], wanted: float) -> Iterator[Opening]:
    return (each for each in (runs[0] if len(runs) == 1 else merge(*runs)) if each[-2] < wanted)
