"""How much of a quota, or of all a node's resources, is free from moment to moment."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache

from devpod_spawner.core.objects import Resources
from devpod_spawner.core.queue.items import NEVER

# Over more steps than this, builtins beat a loop.
_MANY_STEPS = 16
# Kubernetes' quantities have 63 bits, and 73 in thousandths. The rest is for their sums and the sign.
_WIDTH = 90
_FIELD = (1 << _WIDTH) - 1
_SIGN = 1 << (_WIDTH - 1)


class Timeline:
    """The free amount of one resource or quota, as steps in time."""

    __slots__ = ("_found", "_free", "_times", "borrowed", "wanted")

    def __init__(self, size: int, now: float = 0, held: Iterable[tuple[float, int]] = ()) -> None:
        """Begin with what is `held` from `now` on, given as the end and the amount of each use."""
        ends = sorted(held)
        free = size - sum([amount for _, amount in ends])
        self._times, self._free = ([-NEVER, now], [size, free]) if ends else ([-NEVER], [size])
        for end, amount in ends:
            free += amount
            if end == self._times[-1]:
                self._free[-1] = free
            elif end < NEVER:
                self._times.append(end)
                self._free.append(free)
        self._found: dict[tuple[float, float, int], float] | None = None
        self.borrowed = 0
        """What preemptible jobs have of it now. It counts as free."""
        self.wanted = 0
        """Not zero if any of it is planned for a regular request."""

    def covers(self, free: int, amount: int) -> bool:
        return free >= amount

    def part(self, amount: int, like: int) -> int:
        """The part of `amount` that is of the same resources as `like`."""
        return amount if like else 0

    def common(self, amount: int, other: int) -> int:
        """What two amounts have in common: the less of each resource."""
        return min(amount, other)

    def free_at(self, moment: float) -> int:
        return self._free[bisect_right(self._times, moment) - 1]

    def take(self, start: float, end: float, amount: int) -> None:
        if start < end:
            first, free = self._split(start), self._free
            last = len(free) if end == NEVER else self._split(end)
            free[first:last] = [each - amount for each in free[first:last]]
            if amount < 0:
                self._found = None

    def earliest(self, start: float, span: float, amount: int) -> float:
        """The first moment from `start` at which `amount` stays free for `span`."""
        if len(self._times) <= _MANY_STEPS:
            return self._search(start, span, amount)
        # Taking only makes things later, so each trial of a sweep goes on from where the last one fitted.
        found, question = self._found or {}, (start, span, amount)
        found[question] = self._search(found.get(question, start), span, amount)
        self._found = found
        return found[question]

    def _search(self, start: float, span: float, amount: int) -> float:
        times, free = self._times, self._free
        step, steps = bisect_right(times, start) - 1, len(times)
        if steps - step > _MANY_STEPS and min(free[step : bisect_left(times, start + span)]) >= amount:
            return start
        while step < steps and times[step] < start + span:
            step += 1
            if free[step - 1] < amount:
                start = times[step] if step < steps else NEVER
        return start

    def free_until(self, start: float, amount: int) -> float:
        steps = range(bisect_right(self._times, start) - 1, len(self._times))
        short = (step for step in steps if not self.covers(self._free[step], amount))
        return next((max(start, self._times[step]) for step in short), NEVER)

    def wanted_at(self, start: float, amount: int) -> float:
        """When a regular request first needs what a preemptible job has."""
        contested = self.part(amount, self.wanted)
        return self.free_until(start, contested) if contested else NEVER

    def is_borrowed(self, now: float, amount: int) -> bool:
        """Whether a preemptible job would have to go first."""
        contested = self.borrowed and self.part(amount, self.borrowed)
        return bool(contested) and not self.covers(self.free_at(now) - self.borrowed, contested)

    def _split(self, moment: float) -> int:
        step = bisect_right(self._times, moment)
        if self._times[step - 1] == moment:
            return step - 1
        self._times.insert(step, moment)
        self._free.insert(step, self._free[step - 1])
        return step


Need = tuple[Timeline, int]


def earliest_for_all(needs: Sequence[Need], start: float, span: float) -> float:
    """The first moment from `start` at which every timeline has its amount free for `span`."""
    agreed = turn = 0
    while agreed < len(needs) and start < NEVER:
        timeline, amount = needs[turn % len(needs)]
        soonest = timeline.earliest(start, span, amount)
        start, agreed, turn = soonest, agreed + 1 if soonest == start else 1, turn + 1
    return start


class Packing(dict[str, int]):
    """Packs resources into one integer. By resource, it holds the bit at which its field begins."""

    def __missing__(self, resource: str) -> int:
        self[resource] = len(self) * _WIDTH
        return self[resource]

    def pack(self, resources: Resources) -> int:
        packed = 0
        for resource, amount in resources.items():
            packed += min(amount, _FIELD >> 16) << self[resource]
        return packed

    def reader(self, resource: str) -> tuple[int, int]:
        """An offset and a mask: `packed + offset & mask` grows with this resource's amount, and with no other's."""
        field = _FIELD << self[resource]
        return _signs_up_to(field), field


def _signs_up_to(amount: int) -> int:
    return sum(_SIGN << shift for shift in range(0, amount.bit_length(), _WIDTH))


@lru_cache(maxsize=1024)
def _fields_of(amount: int) -> int:
    return sum(_FIELD << at for at in range(0, amount.bit_length(), _WIDTH) if amount >> at & _FIELD)


@lru_cache(maxsize=1024)
def _test_for(amount: int) -> tuple[int, int]:
    """An offset and a mask: there is enough if all the mask's bits are set in what is free plus the offset."""
    signs = _signs_up_to(amount)
    return signs - amount, signs & _fields_of(amount)


class NodeTimeline(Timeline):
    """All of a node's resources on one timeline.

    Their amounts lie side by side in one integer, each in a field of its own. One subtraction then takes them all,
    and one mask tells whether any has run short, so a pass costs the same however many resources a pod asks for.
    """

    __slots__ = ()

    def covers(self, free: int, amount: int) -> bool:
        offset, signs = _test_for(amount)
        return free + offset & signs == signs

    def part(self, amount: int, like: int) -> int:
        return amount & _fields_of(like)

    def common(self, amount: int, other: int) -> int:
        fields = (_FIELD << at for at in range(0, amount.bit_length(), _WIDTH))
        return sum(min(amount & field, other & field) for field in fields)

    def earliest(self, start: float, span: float, amount: int) -> float:
        times, free, (offset, signs) = self._times, self._free, _test_for(amount)
        step, steps = bisect_right(times, start) - 1, len(times)
        while step < steps and times[step] < start + span:
            step += 1
            if free[step - 1] + offset & signs != signs:
                start = times[step] if step < steps else NEVER
        return start

    def openings(self, now: float, amount: int) -> list[tuple[float, float, int]]:
        """The start and the length of each stretch in which `amount` is free, and all that is free as it starts."""
        offset, signs = _test_for(amount)
        found, start, at_start = [], None, 0
        for moment, free in zip(self._times, self._free, strict=False):
            if moment <= now:
                start, at_start = now if free + offset & signs == signs else None, free
            elif free + offset & signs == signs:
                if start is None:
                    start, at_start = moment, free
            elif start is not None:
                found.append((start, moment - start, at_start))
                start = None
        if start is not None:
            found.append((start, NEVER, at_start))
        return found
