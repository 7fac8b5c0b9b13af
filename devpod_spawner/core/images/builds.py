"""Choosing among an image's builds, one for each architecture, since a pod has only one image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from devpod_spawner.core.hardware import architectures
from devpod_spawner.core.hardware.demand import Demand
from devpod_spawner.core.hardware.node_selection import is_to_come
from devpod_spawner.core.images.choice import ImageChoice
from devpod_spawner.core.queue.explain import shortfall
from devpod_spawner.core.queue.fit import Fit
from devpod_spawner.core.queue.items import ResourceRequest
from devpod_spawner.core.queue.leases import Kind
from devpod_spawner.core.queue.refusals import why_never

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
    kind: Kind = "pod"
    duration: str | None = None


def settle_build(choice: ImageChoice, demand: Demand, fit: Fit, needs: BuildNeeds | None = None) -> Build:
    """The build that can start soonest."""
    needs = needs or BuildNeeds()
    selector = {**needs.node_selector, **demand.constraints.node_selector}
    demand = replace(demand, constraints=replace(demand.constraints, node_selector=selector))
    builds = [Build(image, supported) for image, supported in choice.builds.items()]
    if choice.is_a_guess and _USUAL in (choice.architectures or [_USUAL]):
        present = set(map(architectures.architecture_of, fit.capacity.nodes))
        if present != {_USUAL} and _USUAL in present:
            usual = replace(builds[0], architectures=(_USUAL,))
            return usual if _outlook(usual, demand, fit, BuildNeeds(needs.nodes)) < _NO_NODES else builds[0]
    builds = [each for each in builds if needs.waited_as and each.image == needs.waited_as.image] or builds
    return builds[0] if len(builds) == 1 else min(builds, key=lambda each: _outlook(each, demand, fit, needs))


def _outlook(build: Build, demand: Demand, fit: Fit, needs: BuildNeeds) -> int:
    selected = demand.constraints.node_selector.get(architectures.ARCH)
    held = replace(demand, constraints=demand.constraints.held_to(build.architectures))
    if (selected and selected not in build.architectures) or why_never(held, needs.nodes, fit.capacity):
        return _NEVER
    if not demand.gpu:
        return _NOW
    [slot] = fit.slots_now([held], needs.nodes, needs.kind, needs.duration)
    if not slot:
        return _NO_NODES if shortfall(held, needs.nodes, fit.capacity).reason == "no_nodes" else _LATER
    if not any(map(is_to_come, slot.nodes)):
        return _NOW
    # An empty pool that does not say what its nodes are is most likely the usual.
    is_a_guess = not architectures.of_pool(demand.gpu.type) and _USUAL not in build.architectures
    return _LATER if is_a_guess else _ON_A_NEW_NODE
