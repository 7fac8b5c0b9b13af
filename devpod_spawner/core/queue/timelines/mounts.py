"""When, and on which node, each disk that attaches to one node at a time is in use."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, ResourceRequest, Slot
from devpod_spawner.core.storage.affinity import is_shareable

Mount = tuple[float, float, str]
"""A disk's use: its start, its end and its node."""


class Mounts:
    """The uses of such disks: by regular work, by preemptible jobs, and by the plan."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._for_one_node = {name for name, claim in cluster_state.claims.items() if not is_shareable(claim)}
        self._regular: dict[str, list[Mount]] = defaultdict(list)
        self._borrowed: dict[str, list[Mount]] = defaultdict(list)
        self._planned: dict[str, list[Mount]] = defaultdict(list)
        self._by_allocation: dict[str | None, list[Mount]] = defaultdict(list)
        for load in cluster_state.capacity.loads if self._for_one_node else ():
            for claim in self._exclusive(load.claims) if load.node else ():
                uses = self._borrowed if load.allocation in cluster_state.preemptible else self._regular
                end = cluster_state.ends.get(load.allocation, NEVER)
                uses[claim].append(mount := (cluster_state.now, end, load.node or ""))
                self._by_allocation[load.allocation].append(mount)

    def _exclusive(self, claims: Iterable[str]) -> list[str]:
        return [claim for claim in claims if claim in self._for_one_node]

    def in_the_way_of(self, request: ResourceRequest) -> list[Mount]:
        if self._for_one_node.isdisjoint(request.claims):
            return []
        kinds = (self._regular, self._planned, *([self._borrowed] if request.preemptible else []))
        found = [
            mount for claim in self._exclusive(request.claims) for uses in kinds for mount in uses[claim]
        ]
        if request.replaces:  # by identity, since another pod's use may be equal
            own = set(map(id, self._by_allocation[request.replaces]))
            return [mount for mount in found if id(mount) not in own]
        return found

    def is_borrowed_elsewhere(self, request: ResourceRequest, nodes: Sequence[str]) -> bool:
        return any(
            on != name
            for claim in request.claims
            for *_, on in self._borrowed.get(claim, ())
            for name in nodes
        )

    def wanted_elsewhere_at(self, claims: Iterable[str], node: str | None) -> float:
        planned = (mount for claim in claims for mount in self._planned.get(claim, ()))
        return min((begin for begin, _, on in planned if on != node), default=NEVER)

    def take(self, request: ResourceRequest, slot: Slot, span: float, sign: int) -> None:
        if self._for_one_node.isdisjoint(request.claims):
            return
        for claim in self._exclusive(request.claims):
            for name in slot.nodes:
                change = self._planned[claim].append if sign > 0 else self._planned[claim].remove
                change((slot.start, slot.start + span, name))
