"""Whether a pod can start now, and on which node."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware import architectures, profiling
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import SIDECAR_REQUESTS, GpuChoice, GpuType
from devpod_spawner.core.images.architecture_fit import misfit_on_gpus, misfit_without_gpus
from devpod_spawner.core.objects import Node, Obj, Resources
from devpod_spawner.core.storage.affinity import VolumeAffinity
from devpod_spawner.core.units import describe_amount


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
        return replace(self, node_terms=architectures.held_terms(self.node_terms, supported))

    def for_profiling(self, wanted: bool) -> "Constraints":
        if not wanted:
            return self
        selector = {**self.node_selector, **profiling.DEDICATED}
        return replace(self, tolerations=[*self.tolerations, profiling.TOLERATION], node_selector=selector)

    def suits(self, node: Node) -> bool:
        supported = self.architectures
        return supported is None or architectures.architecture_of(node) in supported

    def selects(self, node: Node) -> bool:
        is_wanted = not self.node_terms or node.matches_any(self.node_terms)
        return is_wanted and node.matches_labels(self.node_selector)

    def obstacle(self, node: Node, gpu: GpuType | None) -> str | None:
        if not node.in_service:
            return "is cordoned or not ready"
        if taint := node.blocking_taint([*self.tolerations, *(gpu.tolerations if gpu else ())]):
            return f"has the taint {taint['key']}"
        selected = not self.node_terms or node.matches_any(self.node_terms)
        if not (selected or self.suits(node)):
            return f"is {architectures.architecture_of(node)}, which the image does not run on"
        if not (selected and node.matches_labels(self.node_selector)):
            if profiling.selects_dedicated(self.node_selector) and not profiling.is_dedicated(node):
                return "is not for profiling"
            return "is outside the hub's node selector"
        return None


@dataclass(frozen=True)
class Demand:
    gpu: GpuChoice | None
    requests: Resources
    constraints: Constraints = field(default_factory=Constraints)
    affinities: Sequence[VolumeAffinity] = ()


@dataclass(frozen=True)
class Admit:
    """With no node, the scheduler chooses, or an autoscaler adds one."""

    node: str | None
    tolerations: Sequence[Obj] = field(default=(), compare=False)
    """What it needs beyond its own to go there."""


@dataclass(frozen=True)
class Wait:
    """Not now, but it can start once other work ends or a node returns."""

    why: Refusal

    @property
    def fact(self) -> str:
        """The message's first sentence: the advice after it is for those who cannot wait."""
        return self.why.message.partition(". ")[0].rstrip(".") + "."


@dataclass(frozen=True)
class Refuse:
    why: Refusal


Verdict = Admit | Wait | Refuse


@dataclass(frozen=True)
class Candidates:
    """The nodes of a demand's GPU type."""

    usable: Sequence[Node]
    reachable: Sequence[Node]
    """Those of them that its disks allow."""
    roomiest: Sequence[Node]
    """Some of those. If it fits on none of these, it fits on none."""


def admit(demand: Demand, capacity: Capacity, known: Candidates | None = None) -> Verdict:
    if why := wrong_architecture(demand, capacity):
        return Refuse(why)
    if verdict := check_quotas(demand, capacity):
        return verdict
    if demand.gpu is None:
        return admit_without_gpus(demand.affinities, capacity, demand.constraints)

    gpu = demand.gpu.type
    nodes = known or _candidates(gpu, demand)
    usable, reachable = nodes.usable, nodes.reachable
    if fitting := _fitting_among(nodes.roomiest, gpu, demand, capacity):
        return Admit(fitting[0].name)
    if can_grow(demand.gpu, demand, capacity):
        return Admit(None)
    stranded = [
        t
        for t in demand.affinities
        if not t.in_use_on and not t.could_reach_a_new_node(gpu.settings.node_selector)
    ]
    if stranded and not gpu.nodes:
        return _disk_out_of_reach(gpu, stranded, usable)
    if not usable:
        return Wait(_no_usable_node(gpu, demand.constraints))
    if not reachable:
        return _disk_out_of_reach(gpu, demand.affinities, usable)
    return _too_full(demand.gpu, demand, capacity, nodes.roomiest, tied=len(reachable) < len(usable))


def _candidates(gpu: GpuType, demand: Demand) -> Candidates:
    usable = usable_nodes(gpu, demand.constraints)
    reachable = [node for node in usable if all(affinity.reaches(node) for affinity in demand.affinities)]
    return Candidates(usable, reachable, reachable)


def wrong_architecture(demand: Demand, capacity: Capacity, nodes: int = 1) -> Refusal | None:
    constraints = demand.constraints
    if (supported := constraints.architectures) is None:
        return None
    if demand.gpu:
        return misfit_on_gpus(supported, demand.gpu, demand.affinities, nodes)
    otherwise = replace(constraints, node_terms=architectures.without_architectures(constraints.node_terms))
    tied_to = admit_without_gpus(demand.affinities, capacity, constraints).node
    return misfit_without_gpus(
        supported,
        [node for node in capacity.nodes if not otherwise.obstacle(node, None)],
        next((node for node in capacity.nodes if node.name == tied_to), None),
        demand.affinities,
    )


def admit_without_gpus(
    affinities: Sequence[VolumeAffinity], capacity: Capacity, constraints: Constraints | None = None
) -> Admit:
    """The node that a disk holds such work to, if any."""
    node = next((affinity.in_use_on for affinity in affinities if affinity.in_use_on), None)
    if node is None and not all(affinity.could_reach_a_new_node({}) for affinity in affinities):
        suitable_first = sorted(capacity.nodes, key=(constraints or Constraints()).suits, reverse=True)
        node = next(
            (each.name for each in suitable_first if all(affinity.reaches(each) for affinity in affinities)),
            None,
        )
    if node is None:
        return Admit(None)
    # The disk may be on a GPU node, whose taint would keep its owner from their own files.
    there = (gpu for gpu in capacity.catalog.values() if any(each.name == node for each in gpu.nodes))
    its_own = profiling.tolerations_for(each for each in capacity.nodes if each.name == node)
    return Admit(node, [*(toleration for gpu in there for toleration in gpu.tolerations), *its_own])


def fitting_nodes(gpu: GpuType, demand: Demand, capacity: Capacity) -> list[Node]:
    """The fullest first, so that whole nodes stay free for large requests. Profiling nodes come last."""
    return _fitting_among(_candidates(gpu, demand).reachable, gpu, demand, capacity)


def _fitting_among(nodes: Sequence[Node], gpu: GpuType, demand: Demand, capacity: Capacity) -> list[Node]:
    fitting = (
        node
        for node in nodes
        if all(capacity.free(node, resource) >= need for resource, need in demand.requests.items())
    )
    return sorted(fitting, key=lambda node: (profiling.is_dedicated(node), capacity.free(node, gpu.resource)))


def usable_nodes(gpu: GpuType, constraints: Constraints) -> list[Node]:
    return [n for n in gpu.nodes if n.allocatable.get(gpu.resource) and not constraints.obstacle(n, gpu)]


def check_quotas(demand: Demand, capacity: Capacity) -> Wait | Refuse | None:
    short = [quota for quota in capacity.quotas if demand.requests.get(quota.resource, 0) > quota.left]
    if not short:
        return None
    quota = min(short, key=lambda each: demand.requests[each.resource] <= each.limit)
    need = demand.requests[quota.resource]
    figures = (describe_amount(quota.resource, value) for value in (need, quota.used, quota.limit))
    why = quota_exceeded(quota.name, quota.resource, *figures)
    return Refuse(why) if need > quota.limit else Wait(why)


def quota_exceeded(quota: str, resource: str, requested: str, used: str, limit: str) -> Refusal:
    return Refusal(
        "quota_exceeded",
        f"This needs {requested} of {resource}, but the quota {quota} allows {limit} in all and {used} "
        "is in use. Ask for less, try again when other work has ended, or ask your administrator to raise it.",
    )


def can_grow(choice: GpuChoice, demand: Demand, capacity: Capacity, new_nodes: int = 1) -> bool:
    gpu, pool = choice.type, choice.type.settings
    if not (pool.max_nodes and pool.gpus_per_node and choice.count <= pool.gpus_per_node):
        return False
    if not all(affinity.could_reach_a_new_node(pool.node_selector) for affinity in demand.affinities):
        return False
    if not architectures.suits_pool(gpu, demand.constraints.architectures):
        return False
    if not profiling.new_node_would_do(demand.constraints.node_selector, gpu):
        return False
    # A node that has joined but shows no GPUs yet is still to come.
    equipped = sum(1 for node in gpu.nodes if node.allocatable.get(gpu.resource))
    to_come = (pool.max_nodes - equipped) * pool.gpus_per_node
    wanted = (new_nodes - 1) * pool.gpus_per_node + choice.count
    return capacity.awaiting_a_node[gpu.name] + wanted <= to_come


def _no_usable_node(gpu: GpuType, constraints: Constraints) -> Refusal:
    obstacles = (
        f"{node.name} {constraints.obstacle(node, gpu) or 'shows no GPUs'}" for node in gpu.nodes[:3]
    )
    return Refusal(
        "no_nodes",
        f"No {gpu.title} node can take a pod now ({'; '.join(obstacles) or 'the pool is at its limit'}). "
        "Choose another type, or tell your administrator.",
    )


def _disk_out_of_reach(
    gpu: GpuType, affinities: Sequence[VolumeAffinity], usable: Sequence[Node]
) -> Wait | Refuse:
    for affinity in affinities:
        if not any(affinity.reaches_when_idle(node) for node in gpu.nodes):
            return Refuse(
                Refusal(
                    "disk_elsewhere",
                    f"The disk {affinity.claim} is {affinity.place}, where there is no {gpu.title}. "
                    "Choose another type, or ask your administrator to move the disk.",
                )
            )
    affinity = next(affinity for affinity in affinities if not all(affinity.reaches(node) for node in usable))
    if affinity.in_use_on:
        return Wait(
            Refusal(
                "disk_in_use",
                f"The disk {affinity.claim} attaches to one node at a time and is in use on {affinity.in_use_on}, "
                f"which has no {gpu.title} to give. Stop the pod or job that uses it first.",
            )
        )
    return Wait(
        Refusal(
            "disk_elsewhere",
            f"The disk {affinity.claim} is {affinity.place}, where no {gpu.title} node can take a pod now. "
            "Try again later, or tell your administrator.",
        )
    )


def _too_full(
    choice: GpuChoice, demand: Demand, capacity: Capacity, nodes: Sequence[Node], *, tied: bool
) -> Wait | Refuse:
    gpu = choice.type
    where = ""
    if tied:
        affinity = next(
            affinity
            for affinity in demand.affinities
            if not all(affinity.reaches(node) for node in gpu.nodes)
        )
        place = f"on {affinity.in_use_on}" if affinity.in_use_on else affinity.place
        where = f" within reach of the disk {affinity.claim} ({place})"
    if profiling.selects_dedicated(demand.constraints.node_selector):
        where = f" for profiling{where}"
    for resource, need in demand.requests.items():
        if all(capacity.most(node, resource) < need for node in gpu.nodes):
            needed = describe_amount(resource, need)
            message = f"{choice} needs {needed} of {resource}, more than a node holds. Ask for fewer."
            return Refuse(Refusal("more_than_a_node", message))
    most = max(obtainable(gpu, node, capacity) for node in nodes)
    if most >= choice.count:
        on_fabric = gpu.settings.fabric and demand.requests.keys() & gpu.settings.fabric.resources
        short_of = "CPU, memory, network devices or huge pages" if on_fabric else "CPU or memory"
        fact = f"The nodes with {choice} free{where} lack the {short_of} that this pod needs."
    elif most:
        fact = f"{choice} are not free on one node{where}; the most is {most}."
    else:
        fact = f"No {gpu.title} is free{where}."
    advice = "Ask for fewer, choose another type" if most else "Choose another type"
    return Wait(Refusal("no_free_gpus", f"{fact} {advice}, or try again later."))


def obtainable(gpu: GpuType, node: Node, capacity: Capacity) -> int:
    """A free GPU is of no use on a node whose CPU, memory or pod slots are gone."""
    if not capacity.free(node, "pods"):
        return 0
    return min(
        max(0, capacity.free(node, resource) - SIDECAR_REQUESTS.get(resource, 0)) // each
        for resource, each in gpu.per_gpu.items()
        if each
    )


def usual_requests(choice: GpuChoice | None) -> Counter[str]:
    """Of a dev pod to which the operator has added nothing."""
    share = choice.type.requests(choice.count) if choice else Counter()
    return share + Counter(SIDECAR_REQUESTS) + Counter(pods=1)
