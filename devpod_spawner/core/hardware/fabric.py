"""A GPU type's fast network: one pod's part of it, and which nodes are close enough to work together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType
from devpod_spawner.core.objects import Node
from devpod_spawner.core.units import amount, describe_amount


def fabric_requests(choice: GpuChoice) -> dict[str, int]:
    """One pod's part of the fabric, rounded down so that pods that fill a node's GPUs all find their devices."""
    if not (fabric := choice.type.settings.fabric):
        return {}

    def part(total: int, unit: int = 1) -> int:
        return max(1, total // unit * choice.count // choice.type.most_on_a_node) * unit

    pages = {
        f"hugepages-{size}": part(amount("memory", total), amount("memory", size))
        for size, total in fabric.huge_pages.items()
    }
    return (
        {resource: part(total) for resource, total in fabric.devices.items()} | fabric.shared_devices | pages
    )


def topology_key(gpu: GpuType, nodes: int) -> str | None:
    """The label that work on so many nodes must share."""
    return gpu.settings.fabric.topology_key if nodes > 1 and gpu.settings.fabric else None


def first_to_fill(
    names: Iterable[str], count: int, domain_of: Callable[[str], str | None]
) -> tuple[str, ...]:
    """The first `count` that share a domain, or none. A node with no domain yet can join any."""
    domains: dict[str | None, list[str]] = {None: []}
    for name in names:
        domain = domain_of(name)
        if domain not in domains:
            domains[domain] = list(domains[None])
        # Those with nodes of their own go first: they need fewer new ones.
        for members in reversed(domains.values()) if domain is None else (domains[domain],):
            members.append(name)
            if len(members) == count:
                return tuple(members)
    return ()


def largest_domain(nodes: Sequence[Node], key: str | None) -> Sequence[Node]:
    if key is None:
        return nodes
    domains = defaultdict(list)
    for node in nodes:
        if key in node.labels:
            domains[node.labels[key]].append(node)
    return max(domains.values(), key=len, default=[])


def never_together(choice: GpuChoice, size: int, nodes: Sequence[Node]) -> Refusal | None:
    """Why no `size` of these nodes could ever work together on their fabric, if so."""
    gpu = choice.type
    nodes = choice.large_enough(nodes)
    for resource, need in fabric_requests(choice).items():
        nodes = [node for node in nodes if node.allocatable.get(resource, 0) >= need]
        if len(nodes) < size:
            how_much = describe_amount("memory", need) if resource.startswith("hugepages-") else need
            return Refusal(
                "no_fabric",
                f"On several nodes, {choice} come with {how_much} of {resource}, which "
                f"{len(nodes)} of the nodes offer, and this needs {size}. Use "
                f"{'fewer nodes' if len(nodes) > 1 else 'one node'}, or tell your administrator.",
                "nodes",
            )
    key = topology_key(gpu, size)
    if not key or (most := len(largest_domain(nodes, key))) >= size:
        return None
    fact = f"This needs {size} nodes with {choice} each and the same {key}"
    if most:
        return Refusal("more_than_a_domain", f"{fact}, and at most {most} have that. Ask for fewer.", "nodes")
    advice = "Use one node, or tell your administrator."
    return Refusal("more_than_a_domain", f"{fact}, and none has that label. {advice}", "nodes")
