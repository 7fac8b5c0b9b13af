"""How one pass of the queue grows with the cluster: 1,000 nodes against 100."""

import gc
import random
import time
from datetime import timedelta

from bench.figures import Figure, Spread, interleaved, ratio
from bench.queue.cluster import MONDAY, Cluster
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.planner import Plan, make_plan

_LARGE, _SMALL = 1000, 100
# GPUs on each node, and nodes.
_SIZES = [(1, 1)] * 5 + [(2, 1), (2, 1), (4, 1), (8, 1), (8, 4)]


class FullCluster:
    """A cluster with five pods, two waiting requests and one user with a quota for each node."""

    def __init__(self, nodes: int, seed: int) -> None:
        self._cluster = Cluster(nodes, quotas={"default": {"gpus": 32}})
        self._chance = random.Random(seed)
        for node in self._cluster.nodes:
            for number, gpus in enumerate((1, 1, 2, 2, 2)):
                self._cluster.begin(self._item(f"{node.name}-{number}", gpus, 1), (node.name,), MONDAY)
        self._waiting = [self._item(f"w{n}", *self._chance.choice(_SIZES)) for n in range(2 * nodes)]
        self.last_plan: Plan | None = None

    def _item(self, name: str, gpus: int, nodes: int) -> QueueItem:
        hours = self._chance.choice([1, 2, 8, 8, 24, 48]) * self._chance.uniform(0.5, 1)
        request = self._cluster.request(gpus, nodes, timedelta(seconds=round(hours * 3600)))
        return QueueItem(
            name, "job", f"user{self._chance.randrange(len(self._cluster.nodes))}", name, request, MONDAY
        )

    def time_a_pass(self, *, from_the_last: bool = True) -> float:
        cluster_state, last = (
            self._cluster.cluster_state(MONDAY, {}),
            self.last_plan if from_the_last else None,
        )
        gc.collect()  # what the other side left
        began = time.process_time()
        self.last_plan = make_plan(cluster_state, self._waiting, last)
        return time.process_time() - began


def admit_growth(rounds: int, seed: int) -> Figure:
    large, small = FullCluster(_LARGE, seed), FullCluster(_SMALL, seed)
    sides = {
        "1,000 nodes, s": large.time_a_pass,
        "100 nodes, s": small.time_a_pass,
        "1,000 nodes, a hub's first pass, s": lambda: large.time_a_pass(from_the_last=False),
        "100 nodes, a hub's first pass, s": lambda: small.time_a_pass(from_the_last=False),
    }
    seconds = interleaved(sides, rounds)
    usual_large, usual_small, first_large, first_small = seconds.values()
    parts = {name: Spread.of(taken) for name, taken in seconds.items()}
    parts["growth of a hub's first pass"] = ratio(first_large, first_small)
    return Figure("admit_growth", ratio(usual_large, usual_small), at_most=15, parts=parts)
