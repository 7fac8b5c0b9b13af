"""What makes several pods into ranks that work together, for a job's launch and a multi-node dev pod alike."""

from collections.abc import Mapping
from dataclasses import dataclass

from devpod_spawner.core import names
from devpod_spawner.core.launchers.contract import NODE_RANK, Group
from devpod_spawner.core.manifests.library_variables import process_defaults
from devpod_spawner.core.manifests.parts import manifest, network_policy
from devpod_spawner.core.objects import Obj, annotations_of


@dataclass(frozen=True)
class Ranks:
    """The pods of one launch or one start, one to a node, which find one another by name."""

    name: str
    """That of their Service and NetworkPolicy, and the value of `label`."""
    label: str
    host: str
    """Each one's hostname, with `{rank}` for its number."""
    nodes: int
    gpus: int
    gpu_type: str | None
    vendor: str | None
    nproc_per_node: int | None = None
    master_port: int = 29500

    @property
    def address(self) -> str:
        return f"{self.host}.{self.name}" if self.nodes > 1 else "localhost"

    def group(self, image: str = "", node_rank: str = NODE_RANK) -> Group:
        """Describe them to a launcher."""
        master = self.address.format(rank=0) if self.nodes > 1 else "127.0.0.1"
        shape = (self.nodes, self.nproc_per_node or self.gpus or 1, self.gpus)
        return Group(*shape, master, self.master_port, self.gpu_type, self.vendor, node_rank, image=image)

    def variables(self) -> dict[str, str]:
        """The variables that are the same on every rank, and that nobody can override."""
        group = self.group()
        return {
            "MASTER_ADDR": group.master_addr,
            "MASTER_PORT": str(group.master_port),
            "NNODES": str(group.nodes),
            "NPROC_PER_NODE": str(group.nproc_per_node),
            "DEVPOD_PEERS": self.address,
        }

    def defaults(self, main: Obj, grace_seconds: int, more: Mapping[str, str]) -> dict[str, str]:
        """The variables for libraries, with `more`, less those that the operator has set in `main`."""
        # torchrun would give its workers only 30 s to checkpoint.
        ours = {"PYTHONUNBUFFERED": "1", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(grace_seconds)}
        if self.vendor:
            ours["NCCL_DEBUG"] = "WARN"
        ours |= process_defaults(main, self.vendor, self.group().nproc_per_node) | dict(more)
        given = {each["name"] for each in main["env"]}
        return {name: value for name, value in ours.items() if name not in given}

    def place(self, pod: Obj, only: Mapping[str, str] = {}) -> None:
        """Give the pod its DNS name and a node of its own. `only` are labels that tell ranks from helpers."""
        spec = pod["spec"]
        spec["subdomain"] = self.name
        # The queue chooses nodes in one fabric domain. This binds the scheduler and the autoscaler when a pool grows.
        together = annotations_of(pod).get(names.TOPOLOGY_KEY)
        for kind, key in (("podAntiAffinity", "kubernetes.io/hostname"), ("podAffinity", together)):
            if key:
                rules = spec.setdefault("affinity", {}).setdefault(kind, {})
                rules.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(
                    {"labelSelector": {"matchLabels": {self.label: self.name, **only}}, "topologyKey": key}
                )

    def network(self, metadata: Obj) -> list[Obj]:
        """The NetworkPolicy that lets them reach one another, and the headless Service that names them."""
        labels = {self.label: self.name}
        service = {"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": True}
        return [network_policy(metadata, labels, labels), manifest("Service", metadata, service)]
