"""What is on a cluster of some size, and where."""

from dataclasses import dataclass

from devpod_spawner.core.objects import Obj

POD_GPU, JOB_GPU = "l40s:1", "h100:2"
POD_RANGE = "10.78.0.0/15"
_PRODUCTS = {"l40s": "NVIDIA-L40S", "h100": "NVIDIA-H100-80GB-HBM3"}
_PODS_ON_A_NODE, _JOBS_ON_A_NODE = 5, 4
_LONG_AGO = "2025-01-01T00:00:00Z"


@dataclass(frozen=True)
class Population:
    """A cluster's contents. A fifth of the nodes have five dev pods, and the rest four jobs and a DaemonSet's pod."""

    nodes: int
    waiting: int

    @property
    def users(self) -> int:
        """The number of users, each of whom has one dev pod."""
        return self.nodes // 5 * _PODS_ON_A_NODE

    @property
    def jobs(self) -> int:
        return len(self.job_nodes) * _JOBS_ON_A_NODE

    @property
    def job_nodes(self) -> list[str]:
        return [_node_name("h100", number) for number in range(self.nodes - self.nodes // 5)]

    @property
    def all_nodes(self) -> list[str]:
        return [*self.job_nodes, *(_node_name("l40s", number) for number in range(self.nodes // 5))]


SMALL, LARGE = Population(10, waiting=0), Population(1000, waiting=2000)


def user_name(number: int) -> str:
    return f"user{number:05}"


def token_of(user: str) -> str:
    """Return a user's token, which works only in the case's own network. The hub finds a token by its start."""
    return f"{user[::-1]}-token-of-the-scale-case"


def node_of_pod(number: int) -> str:
    return _node_name("l40s", number // _PODS_ON_A_NODE)


def node_of_job(number: int) -> str:
    return _node_name("h100", number // _JOBS_ON_A_NODE)


def address(number: int, network: int = 78) -> str:
    return f"10.{network}.{number // 250}.{number % 250 + 1}"


def _node_name(gpu_type: str, number: int) -> str:
    return f"{gpu_type}-{number:04}"


def node(name: str, heartbeat: str = _LONG_AGO) -> Obj:
    gpu_type, number = name.partition("-")[0], int(name.partition("-")[2])
    # As on real nodes, no two have quite the same memory.
    memory = f"{1_056_000_000 + 4 * number}Ki"
    amounts = {"cpu": "96", "memory": memory, "pods": "110", "nvidia.com/gpu": "8"}
    states = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "uid": name,
            "creationTimestamp": _LONG_AGO,
            "labels": {
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
                "kubernetes.io/hostname": name,
                "topology.kubernetes.io/zone": f"zone-{number % 3}",
                "nvidia.com/gpu.product": _PRODUCTS[gpu_type],
                "nvidia.com/gpu.count": "8",
            },
        },
        "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
        "status": {
            "capacity": amounts,
            "allocatable": amounts,
            "addresses": [{"type": "InternalIP", "address": address(number, 79)}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "conditions": [
                {
                    "type": kind,
                    "status": state,
                    "lastHeartbeatTime": heartbeat,
                    "lastTransitionTime": _LONG_AGO,
                }
                for kind, state in states.items()
            ],
        },
    }


def daemon_pod(node_name: str) -> Obj:
    name, requests = f"exporter-{node_name}", {"cpu": "100m", "memory": "256Mi"}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "exporter", "uid": "exporter"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "kube-system",
            "uid": name,
            "creationTimestamp": _LONG_AGO,
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": node_name,
            "containers": [{"name": "exporter", "image": "exporter:1", "resources": {"requests": requests}}],
        },
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }
