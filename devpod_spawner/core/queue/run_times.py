"""How long work is expected to run, going by how long its like has run."""

import math
from bisect import bisect_right
from collections import defaultdict

from devpod_spawner.core.queue.allocations import Allocation, length_of
from devpod_spawner.core.queue.items import NEVER, QueueItem, as_seconds

_RUNS_KEPT = 20
_FEWEST_RUNS = 2

_Like = tuple[str | None, int, int]


def _likes(owner: str, gpus: int, lease: float) -> tuple[_Like, _Like]:
    """What work is compared with: its owner's of the same size and lease, or else anyone's with that lease."""
    # The ledger has a lease only to within seconds.
    about = round(2 * math.log2(max(1, lease)))
    return (owner, gpus, about), (None, bool(gpus), about)


class RunTimes:
    """The latest runs of each kind of work. A plan may read it from its thread while the ledger adds to it."""

    def __init__(self) -> None:
        self._latest: dict[_Like, dict[str, float]] = defaultdict(dict)
        self._sorted: dict[_Like, list[float]] = {}

    def add(self, run: str, owner: str, gpus: int, lease: float, seconds: float) -> None:
        """Note a run that has ended, with its GPUs on each node. Its ranks count once."""
        for like in _likes(owner, gpus, lease):
            latest = self._latest[like]
            latest[run] = seconds
            if len(latest) > _RUNS_KEPT:
                del latest[next(iter(latest))]
            self._sorted[like] = sorted(latest.values())

    def expected(self, item: QueueItem) -> float:
        """The seconds for which a request is expected to run."""
        return self._median(item.owner, item.request.gpus, item.request.seconds, 0)

    def expected_end(self, allocation: Allocation, now: float) -> float:
        if not allocation.expires_at:
            return NEVER
        began, gpus = as_seconds(allocation.started_at), allocation.gpus // (len(allocation.nodes) or 1)
        return max(now, began + self._median(allocation.owner, gpus, length_of(allocation), now - began))

    def _median(self, owner: str, gpus: int, lease: float, so_far: float) -> float:
        """The median of the like runs that lasted longer than `so_far`, or with too few of them, the lease."""
        for like in _likes(owner, gpus, lease) if lease < NEVER else ():
            runs = self._sorted.get(like, ())
            if len(runs) - (shorter := bisect_right(runs, so_far)) >= _FEWEST_RUNS:
                return min(lease, math.ceil(runs[(shorter + len(runs)) // 2]))
        return lease
