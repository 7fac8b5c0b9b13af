"""The choice among nodes for one request, with a fabric's domains and the nodes set aside for profiling."""

from bisect import insort
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import chain, groupby, islice

from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.fabric import first_to_fill, topology_key
from devpod_spawner.core.queue.image_pulls import has_image
from devpod_spawner.core.queue.items import NEVER, ResourceRequest, Slot
from devpod_spawner.core.queue.timelines.hosts import Hosts
from devpod_spawner.core.queue.timelines.mounts import Mount
from devpod_spawner.core.queue.timelines.openings import Opening

Allowed = Callable[[str], bool]
"""Whether the host of this name would ever do for a request."""


class NodeChoice:
    """Chooses one request's nodes. `mounts` are its disks' other uses, and `let_in` heeds groups' reservations."""

    def __init__(
        self,
        hosts: Hosts,
        request: ResourceRequest,
        gpu: GpuType | None,
        span: float,
        allowed: Allowed,
        mounts: Sequence[Mount],
        let_in: Callable[[str, float], float] | None,
    ) -> None:
        self._hosts, self._request, self._gpu, self._span = hosts, request, gpu, span
        self._allowed, self._mounts, self._let_in = allowed, mounts, let_in
        self._amount = hosts.pack(request.requests)
        self._key = topology_key(gpu, request.nodes) if gpu else None

    def _soonest_on(self, name: str, start: float) -> float:
        if not self._allowed(name):
            return NEVER
        host, span = self._hosts.named[name], self._span
        while True:
            start = host.timeline.earliest(start, span, host.known(self._amount))
            if self._let_in and (later := self._let_in(name, start)) > start:
                start = later
                continue
            if not self._mounts:
                return start
            ends = [end for begin, end, on in self._mounts if on != name and begin - span < start < end]
            if not ends:
                return start
            start = max(ends)

    def _soonest_first(self) -> Iterator[Opening]:
        return self._image_first(self._hosts.openings(self._gpu, self._amount).soonest_first(self._span))

    def _image_first(self, openings: Iterator[Opening]) -> Iterator[Opening]:
        """The same order, but among hosts that fit equally, those that have the request's image come first."""
        if not (pull := self._request.pull):
            yield from openings
            return
        for _, alike in groupby(openings, lambda opening: opening[:4]):
            lacking = []
            for opening in alike:
                if has_image(self._hosts.named[opening[4]].node, pull.image):
                    yield opening
                else:
                    lacking.append(opening)
            yield from lacking

    def would_do(self, names: Sequence[str], start: float) -> bool:
        if len(names) != self._request.nodes:
            return False
        for name in names:
            if self._soonest_on(name, start) != start:
                return False
        return not self._key or bool(self._first_together(names))

    def among(self, names: Iterable[str], start: float) -> tuple[str, ...]:
        """The nodes for a start, of these alone: those with nothing to preempt first, and of those the fullest."""
        offset, field = self._hosts.packing.reader(self._gpu.resource if self._gpu else "cpu")

        def rank(name: str) -> tuple[bool, int]:
            line = self._hosts.named[name].timeline
            return line.is_borrowed(start, self._amount), line.free_at(start) - line.borrowed + offset & field

        return self._first_together(
            sorted((n for n in names if self._soonest_on(n, start) == start), key=rank)
        )

    def just_in_time(self, start: float) -> tuple[str, ...]:
        """The nodes for a later start: those that come free last, so that idle ones stay open to long requests."""
        openings = self._hosts.openings(self._gpu, self._amount).latest_first(self._span, start)
        return self._first_together(
            name
            for _, is_to_come, _, _, name, _, _ in self._image_first(openings)
            if not is_to_come and self._soonest_on(name, start) == start
        )

    def soonest(self, start: float) -> Slot:
        """A bound on the next slot: none begins before its start. If that is `start`, all its nodes are free then."""
        if self._key:
            return self._soonest_together(start)
        best: list[tuple[float, int, str]] = []
        count, to_beat = self._request.nodes, NEVER
        for place, (bound, _, _, _, name, _, _) in enumerate(self._soonest_first()):
            if (bound := max(bound, start)) >= to_beat:
                break
            if (soonest := self._soonest_on(name, bound)) < to_beat:
                insort(best, (soonest, place, name))
                del best[count:]
                if len(best) == count and (to_beat := best[-1][0]) == bound:
                    break
        return Slot(to_beat, tuple([name for _, _, name in best]))

    def _domain_of(self, name: str) -> str | None:
        node = self._hosts.named[name].node
        return node.labels[self._key] if node and self._key else None

    def _first_together(self, names: Iterable[str]) -> tuple[str, ...]:
        if self._key:
            return first_to_fill(names, self._request.nodes, self._domain_of)
        nodes = tuple(islice(names, self._request.nodes))
        return nodes if len(nodes) == self._request.nodes else ()

    def _soonest_together(self, start: float) -> Slot:
        seen: dict[str, float] = {}

        def names() -> Iterator[str]:
            for soonest, _, name in self._by_soonest(start):
                seen[name] = soonest
                yield name

        nodes = self._first_together(names())
        return Slot(max((seen[name] for name in nodes), default=NEVER), nodes)

    def _by_soonest(self, start: float) -> Iterator[tuple[float, int, str]]:
        """The hosts in the order in which they are free. An opening only says when a host is not yet free."""
        known: list[tuple[float, int, str]] = []
        for place, (bound, _, _, _, name, _, _) in enumerate(self._soonest_first()):
            bound = max(bound, start)
            while known and known[0][0] <= bound:
                yield heappop(known)
            if (soonest := self._soonest_on(name, bound)) < NEVER:
                heappush(known, (soonest, place, name))
        yield from sorted(known)

    def sparing(self, dedicated: Collection[str], slot: Slot) -> Slot:
        """The same start on fewer of the `dedicated` nodes, if that takes no new node and preempts nothing."""
        ordinary = self._free_at(slot.start, but={*dedicated, *slot.nodes})
        kept = [name for name in slot.nodes if name not in dedicated]
        spared = [name for name in slot.nodes if name in dedicated]
        nodes = self._first_together(chain(kept, ordinary, spared))
        return Slot(slot.start, nodes) if sum(name in dedicated for name in nodes) < len(spared) else slot

    def _free_at(self, start: float, but: Collection[str]) -> Iterator[str]:
        for bound, is_to_come, preempts, _, name, _, _ in self._soonest_first():
            if bound > start:
                return
            is_costly = is_to_come or (preempts and bound == start)
            if not is_costly and name not in but and self._soonest_on(name, start) == start:
                yield name
