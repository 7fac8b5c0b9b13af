"""When, and on which node, each disk that attaches to one node at a time is in use."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from devpod_spawner.core.queue.cluster_state import Situation
from devpod_spawner.core.queue.items import NEVER, Ask, Slot
from devpod_spawner.core.storage.affinity import is_shareable

Mount = tuple[float, float, str]


class Mounts:
    def __init__(self, situation: Situation) -> None:
        self._for_one_node = {name for name, claim in situation.claims.items() if not is_shareable(claim)}
        self._regular: dict[str, list[Mount]] = defaultdict(list)
        self._borrowed: dict[str, list[Mount]] = defaultdict(list)
        self._planned: dict[str, list[Mount]] = defaultdict(list)
        for load in situation.capacity.loads if self._for_one_node else ():
            for claim in self._exclusive(load.claims) if load.node else ():
                holding = situation.holding_of(load)
                uses = self._borrowed if holding and holding.preemptible else self._regular
                uses[claim].append((situation.now, situation.end_of(holding), load.node or ""))

    def _exclusive(self, claims: Iterable[str]) -> list[str]:
        return [claim for claim in claims if claim in self._for_one_node]

    def in_the_way_of(self, ask: Ask) -> list[Mount]:
        if self._for_one_node.isdisjoint(ask.claims):
            return []
        kinds = (self._regular, self._planned, *([self._borrowed] if ask.preemptible else []))
        return [mount for claim in self._exclusive(ask.claims) for uses in kinds for mount in uses[claim]]

    def is_borrowed_elsewhere(self, ask: Ask, nodes: Sequence[str]) -> bool:
        return any(
            on != name for claim in ask.claims for *_, on in self._borrowed.get(claim, ()) for name in nodes
        )

    def wanted_elsewhere_at(self, claims: Iterable[str], node: str | None) -> float:
        planned = (mount for claim in claims for mount in self._planned.get(claim, ()))
        return min((begin for begin, _, on in planned if on != node), default=NEVER)

    def take(self, ask: Ask, slot: Slot, span: float, sign: int) -> None:
        if self._for_one_node.isdisjoint(ask.claims):
            return
        for claim in self._exclusive(ask.claims):
            for name in slot.nodes:
                change = self._planned[claim].append if sign > 0 else self._planned[claim].remove
                change((slot.start, slot.start + span, name))
