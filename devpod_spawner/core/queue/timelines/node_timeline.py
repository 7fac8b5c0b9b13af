"""All of a node's resources on one timeline.

Their amounts lie side by side in one integer, each in a field of its own. One subtraction then takes them all, and
one mask tells whether any has run short, so a pass costs the same however many resources a pod asks for.
"""

from bisect import bisect_right
from functools import lru_cache

from devpod_spawner.core.objects import Resources
from devpod_spawner.core.queue.items import NEVER
from devpod_spawner.core.queue.timelines.timeline import Timeline

# Kubernetes' quantities have 63 bits, and 73 in thousandths. The rest is for their sums and the sign.
_WIDTH = 90
_FIELD = (1 << _WIDTH) - 1
_SIGN = 1 << (_WIDTH - 1)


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
    """A timeline whose amounts are packed."""

    __slots__ = ()

    def covers(self, free: int, amount: int) -> bool:
        offset, signs = _test_for(amount)
        return free + offset & signs == signs

    def part(self, amount: int, like: int) -> int:
        return amount & _fields_of(like)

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
