"""Requests that no node could ever take, because of what their image is built for."""

from collections.abc import Collection, Sequence

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.architectures import architecture_of, in_words, of_pool, suits_pool
from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.objects import Node
from devpod_spawner.core.storage.affinity import VolumeAffinity


def misfit_on_gpus(
    supported: Collection[str], choice: GpuChoice, affinities: Sequence[VolumeAffinity], size: int = 1
) -> Refusal | None:
    gpu, pool = choice.type, choice.type.settings
    fit = [node for node in gpu.nodes if architecture_of(node) in supported]
    if not suits_pool(gpu, supported):
        return _refusal(supported, f"the {gpu.title} nodes are {in_words(of_pool(gpu))}", "another GPU type")
    if len(fit) == len(gpu.nodes):
        return None
    to_come = max(0, (pool.max_nodes or 0) - len(gpu.nodes))
    large_enough = sum(node.allocatable.get(gpu.resource, 0) >= choice.count for node in fit) + to_come
    if size > max(1, large_enough):
        return _refusal(
            supported, f"only {large_enough} of the {gpu.title} nodes would do", "ask for fewer nodes"
        )
    for affinity in affinities:
        reached = [node for node in gpu.nodes if affinity.reaches_when_idle(node)]
        could_follow = to_come and affinity.could_reach_a_new_node(pool.node_selector)
        if reached and not could_follow and not any(node in fit for node in reached):
            return _beside_disk(supported, affinity, reached)
    return None


def misfit_without_gpus(
    supported: Collection[str],
    open_nodes: Sequence[Node],
    tied_to: Node | None,
    affinities: Sequence[VolumeAffinity],
) -> Refusal | None:
    """`open_nodes` would take it whatever their architecture, unless a disk has it `tied_to` one."""
    if tied_to:
        affinity = next(each for each in affinities if each.in_use_on or each.terms)
        return None if architecture_of(tied_to) in supported else _beside_disk(supported, affinity, [tied_to])
    found = set(map(architecture_of, open_nodes))
    if found and found.isdisjoint(supported):
        return _refusal(supported, f"the nodes for pods without GPUs are {in_words(found)}", "ask for a GPU")
    for affinity in affinities:
        reached = [node for node in open_nodes if affinity.reaches(node)]
        if reached and not any(architecture_of(node) in supported for node in reached):
            return _beside_disk(supported, affinity, reached)
    return None


def _beside_disk(supported: Collection[str], affinity: VolumeAffinity, nodes: Sequence[Node]) -> Refusal:
    there = in_words(map(architecture_of, nodes))
    if affinity.in_use_on:
        fact = f"the disk {affinity.claim} is in use on {affinity.in_use_on}, which is {there}"
        return _refusal(supported, fact, "stop the pod or job that uses the disk")
    return _refusal(
        supported, f"only {there} nodes reach the disk {affinity.claim}", "ask to have the disk moved"
    )


def _refusal(supported: Collection[str], fact: str, other_way: str) -> Refusal:
    message = f"The image runs on {in_words(supported)}, and {fact}. Choose another image, or {other_way}."
    return Refusal("wrong_architecture", message, "image")
