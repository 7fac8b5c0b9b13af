"""What one pod needs of a node: its resources, and its limits on where it may go."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from devpod_spawner.core.hardware import architectures, profiling
from devpod_spawner.core.hardware.catalog import SIDECAR_REQUESTS, GpuChoice, GpuType
from devpod_spawner.core.objects import Node, Obj, Resources
from devpod_spawner.core.storage.affinity import VolumeAffinity


@dataclass(frozen=True)
class Constraints:
    """Where a pod may go, whatever is free."""

    tolerations: Sequence[Obj] = ()
    node_selector: Mapping[str, str] = field(default_factory=dict)
    node_terms: Sequence[Obj] = ()

    @classmethod
    def of(cls, spec: Obj) -> "Constraints":
        affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
        return cls(
            spec.get("tolerations") or (),
            spec.get("nodeSelector") or {},
            required.get("nodeSelectorTerms", ()),
        )

    @property
    def architectures(self) -> frozenset[str] | None:
        return architectures.required_by(self.node_terms)

    def held_to(self, supported: Collection[str]) -> "Constraints":
        """These constraints, narrowed to nodes of the `supported` architectures."""
        return replace(self, node_terms=architectures.held_terms(self.node_terms, supported))

    def for_profiling(self, wanted: bool) -> "Constraints":
        if not wanted:
            return self
        selector = {**self.node_selector, **profiling.DEDICATED}
        return replace(self, tolerations=[*self.tolerations, profiling.TOLERATION], node_selector=selector)

    def suits(self, node: Node) -> bool:
        """Whether the node has an architecture that the pod runs on."""
        supported = self.architectures
        return supported is None or architectures.architecture_of(node) in supported

    def selects(self, node: Node) -> bool:
        is_wanted = not self.node_terms or node.matches_any(self.node_terms)
        return is_wanted and node.matches_labels(self.node_selector)

    def obstacle(self, node: Node, gpu: GpuType | None) -> str | None:
        """Why the node cannot take the pod, in words that follow its name."""
        if not node.in_service:
            return node.closed or "is cordoned or not ready"
        if taint := node.blocking_taint([*self.tolerations, *(gpu.tolerations if gpu else ())]):
            return f"has the taint {taint['key']}"
        if self.selects(node):
            return None
        if not self.suits(node):
            return f"is {architectures.architecture_of(node)}, which the image does not run on"
        if profiling.selects_dedicated(self.node_selector) and not profiling.is_dedicated(node):
            return "is not for profiling"
        return "is outside the hub's node selector"


@dataclass(frozen=True)
class Demand:
    """What a pod, or each rank of a job, needs of its node."""

    gpu: GpuChoice | None
    requests: Resources
    constraints: Constraints = field(default_factory=Constraints)
    affinities: Sequence[VolumeAffinity] = ()

    def disks_reach(self, node: Node) -> bool:
        """Whether the node could mount all its disks, once no other node has them."""
        return all(each.reaches_when_idle(node) for each in self.affinities)


def usual_requests(choice: GpuChoice | None) -> Counter[str]:
    """The requests of a dev pod to which the operator has added nothing."""
    share = choice.type.requests(choice.count) if choice else Counter()
    return share + Counter(SIDECAR_REQUESTS) + Counter(pods=1)
