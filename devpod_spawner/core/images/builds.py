"""Choosing among an image's builds, one for each architecture, since a pod has only one image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from devpod_spawner.core.hardware import architectures
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.images.choice import ImageChoice
from devpod_spawner.core.queue.admission import Demand, Refuse, Wait, wrong_architecture
from devpod_spawner.core.queue.gang import admit_gang
from devpod_spawner.core.queue.items import ResourceRequest

# What an image is most likely built for, where nothing says.
_USUAL = "amd64"
_NOW, _ON_A_NEW_NODE, _LATER, _NO_NODES, _NEVER = range(5)


@dataclass(frozen=True)
class Build:
    """One reference of an image, and the architectures that it runs on."""

    image: str
    architectures: Sequence[str]


@dataclass(frozen=True)
class BuildNeeds:
    """The parts of a request, besides its GPUs, that bear on the choice of a build."""

    nodes: int = 1
    node_selector: Mapping[str, str] = field(default_factory=dict)
    waited_as: ResourceRequest | None = None
    """It keeps the build that it has waited for, or its place or its booking would be for other nodes."""


def settle_build(
    choice: ImageChoice, demand: Demand, capacity: Capacity, build_needs: BuildNeeds | None = None
) -> Build:
    """Choose the build that can start soonest."""
    build_needs = build_needs or BuildNeeds()
    nodes, keep = build_needs.nodes, build_needs.waited_as.image if build_needs.waited_as else None
    selector = {**build_needs.node_selector, **demand.constraints.node_selector}
    demand = replace(demand, constraints=replace(demand.constraints, node_selector=selector))
    builds = [Build(image, supported) for image, supported in choice.builds.items()]
    if choice.is_a_guess and _USUAL in (choice.architectures or [_USUAL]):
        present = set(map(architectures.architecture_of, capacity.nodes))
        if present != {_USUAL} and _USUAL in present:
            usual = replace(builds[0], architectures=(_USUAL,))
            return usual if _outlook(usual, demand, capacity, nodes) < _NO_NODES else builds[0]
    if len(builds) == 1:
        return builds[0]
    return min(builds, key=lambda each: (each.image != keep, _outlook(each, demand, capacity, nodes)))


def _outlook(build: Build, demand: Demand, capacity: Capacity, nodes: int) -> int:
    selected = demand.constraints.node_selector.get(architectures.ARCH)
    if selected and selected not in build.architectures:
        return _NEVER
    held = replace(demand, constraints=demand.constraints.held_to(build.architectures))
    verdict = admit_gang(held, nodes, capacity)
    if isinstance(verdict, Refuse) or wrong_architecture(held, capacity, nodes):
        return _NEVER
    if isinstance(verdict, Wait):
        return _NO_NODES if verdict.why.reason == "no_nodes" else _LATER
    if verdict.nodes or not demand.gpu:
        return _NOW
    # An empty pool that does not say what its nodes are is most likely the usual.
    is_a_guess = not architectures.of_pool(demand.gpu.type) and _USUAL not in build.architectures
    return _LATER if is_a_guess else _ON_A_NEW_NODE
