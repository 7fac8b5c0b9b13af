"""The admin panel's map: each GPU node, and who sits on it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from devpod_spawner.core.admin.rights import Reach
from devpod_spawner.core.admin.table import Row, is_of_type
from devpod_spawner.core.api.requests.admin import ListNodes
from devpod_spawner.core.api.results.admin import NodePage, NodeRow, Seat, TypeTotals
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.objects import Node


class NodeMap:
    """The GPU nodes at one moment, one by one and in total."""

    def __init__(self, capacity: Capacity, constraints: Constraints) -> None:
        """Count what is free under the `constraints` that the operator's settings give every pod."""
        self._capacity, self._constraints = capacity, constraints

    def page(self, rows: Mapping[str, Row], wanted: ListNodes, see: Reach) -> NodePage:
        """One page of nodes. `rows` go by the key of their allocation."""
        types = (gpu for gpu in self._capacity.catalog.values() if is_of_type(gpu.name, wanted.gpu_type))
        found = [(gpu, node) for gpu in types for node in gpu.nodes]
        for text in (wanted.search or "").lower().split():
            theirs = {
                (row.allocation.gpu_type, node)
                for row in rows.values()
                if text in row.person.name.lower() and see.covers(row.person)
                for node in row.allocation.nodes
            }
            found = [
                (gpu, node) for gpu, node in found if text in node.name or (gpu.name, node.name) in theirs
            ]
        shown = found[wanted.offset : wanted.offset + wanted.limit]
        return NodePage(total=len(found), items=[self._node_row(gpu, node, rows, see) for gpu, node in shown])

    def _node_row(self, gpu: GpuType, node: Node, rows: Mapping[str, Row], see: Reach) -> NodeRow:
        taken: Counter[str | None] = Counter()
        for load in self._capacity.loads_on(node.name):
            taken[load.allocation] += load.requests.get(gpu.resource, 0)
        seats = [_seat(gpus, key, rows, see) for key, gpus in taken.items() if gpus]
        return NodeRow(
            name=node.name,
            gpu_type=gpu.name,
            gpus=node.allocatable.get(gpu.resource, 0),
            in_service=node.in_service,
            note=node.closed,
            free=self._free_on(gpu, node),
            seats=sorted(seats, key=lambda seat: (not seat.owner, seat.owner or seat.kind, seat.name or "")),
        )

    def totals(self, rows: Iterable[Row], waiting: Mapping[str | None, int]) -> list[TypeTotals]:
        held: dict[str | None, Counter[str]] = defaultdict(Counter)
        for row in rows:
            held[row.allocation.gpu_type][row.activity_state] += row.allocation.gpus
        capacity = self._capacity
        free = {
            gpu.name: capacity.free_gpus(gpu, (self._free_on(gpu, node) for node in gpu.nodes))
            for gpu in capacity.catalog.values()
        }
        return [
            TypeTotals(
                gpu_type=gpu.name,
                title=gpu.title,
                total=sum(node.allocatable.get(gpu.resource, 0) for node in gpu.nodes),
                held=held[gpu.name].total(),
                idle=held[gpu.name]["idle"],
                unknown=held[gpu.name]["unknown"],
                foreign=self._foreign(gpu),
                free=free[gpu.name],
                unavailable=sum(capacity.free(node, gpu.resource) for node in gpu.nodes) - free[gpu.name],
                waiting=waiting.get(gpu.name, 0),
            )
            for gpu in capacity.catalog.values()
        ]

    def _free_on(self, gpu: GpuType, node: Node) -> int:
        return 0 if self._constraints.obstacle(node, gpu) else self._capacity.obtainable(gpu, node)

    def _foreign(self, gpu: GpuType) -> int:
        loads = (load for node in gpu.nodes for load in self._capacity.loads_on(node.name))
        return sum(load.requests.get(gpu.resource, 0) for load in loads if not load.allocation)


def _seat(gpus: int, key: str | None, rows: Mapping[str, Row], see: Reach) -> Seat:
    if key is None:
        return Seat(gpus=gpus, kind="foreign")
    row = rows.get(key)
    if row is None or not see.covers(row.person):
        return Seat(gpus=gpus, kind="hidden")
    return Seat(
        gpus=gpus,
        kind=row.allocation.kind,
        owner=row.person.name,
        name=row.allocation.name,
        activity=row.activity.state if row.activity else None,
        expires_at=row.allocation.expires_at,
    )
