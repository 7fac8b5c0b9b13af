"""Nodes of 8 GPUs as values, and what runs on them."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuChoice, build_catalog
from devpod_spawner.core.hardware.demand import usual_requests
from devpod_spawner.core.objects import Load, Node
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.queue.recent_usage import RecentUsage
from devpod_spawner.core.settings.devpod import Settings

GPUS_PER_NODE = 8
MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
_TYPE = "h100"


def _node(name: str) -> Node:
    allocatable = {"cpu": "96", "memory": "1000Gi", "pods": "110", "nvidia.com/gpu": GPUS_PER_NODE}
    return Node.read(
        {
            "metadata": {"name": name, "labels": {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}},
            "spec": {},
            "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
        }
    )


class Cluster:
    """A cluster of values, on which work begins and ends."""

    def __init__(self, nodes: int, **settings: object) -> None:
        self.settings = Settings.model_validate({"ssh": {"image": "sshd:1"}, **settings})
        self.nodes = [_node(f"n{number:04}") for number in range(nodes)]
        self.allocations: dict[str, Allocation] = {}
        self._loads: dict[str, list[Load]] = {}
        self._gpu = build_catalog(self.settings, self.nodes, [])[_TYPE]

    def request(self, gpus: int, nodes: int, duration: timedelta | None) -> ResourceRequest:
        requests = usual_requests(GpuChoice(self._gpu, gpus))
        return ResourceRequest(gpu_type=_TYPE, gpus=gpus, nodes=nodes, requests=requests, duration=duration)

    def begin(
        self, item: QueueItem, nodes: tuple[str, ...], at: datetime, passed: str | None = None
    ) -> Allocation:
        request, key = item.request, item.id
        self._loads[key] = [Load(name, request.requests, gpu_type=_TYPE, allocation=key) for name in nodes]
        self.allocations[key] = Allocation(
            key=key,
            kind=item.kind,
            owner=item.owner,
            name=key,
            gpu_type=_TYPE,
            gpus=request.all_gpus,
            nodes=nodes,
            started_at=at,
            expires_at=at + request.duration if request.duration else None,
            grace=request.grace,
            preemptible=False,
            stopping=False,
            pods=[],
            passed=passed,
        )
        return self.allocations[key]

    def end(self, key: str) -> None:
        del self.allocations[key], self._loads[key]

    def cluster_state(self, at: datetime, recent_usages: Mapping[str, RecentUsage]) -> ClusterState:
        capacity = Capacity(self.settings, self.nodes, (load for its in self._loads.values() for load in its))
        return ClusterState(at, self.settings, capacity, dict(self.allocations), recent_usages=recent_usages)
