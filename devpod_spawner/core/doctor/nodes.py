"""The nodes against the settings: device plugins, labels, taints, sizes, fabrics, profiling and architectures."""

from collections.abc import Iterator, Mapping, Sequence

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check, judgement, some
from devpod_spawner.core.hardware.architectures import in_words, of_pool, suits_pool
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.hardware.gpu_labels import accelerators_of, is_gpu_resource, is_labelled_with_a_model
from devpod_spawner.core.hardware.profiling import DEDICATED, DEDICATED_LABEL, is_dedicated, new_node_would_do
from devpod_spawner.core.objects import Node, Obj, amounts, name_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.units import describe_amount

DEVICE_PLUGIN, NODES = Check("device_plugin"), Check("nodes")

# Node Feature Discovery and the vendors' operators set these before any device plugin runs.
_HAS_A_GPU = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/amd-gpu",
)
_FIND_THE_PLUGIN = (
    "Install the device plugin (NVIDIA's or AMD's GPU Operator has it), and let it tolerate the node's taints. "
    "See whether it runs: kubectl get pods --all-namespaces --field-selector spec.nodeName={node}"
)

Catalog = Mapping[str, GpuType]


@judgement
def judge_device_plugins(catalog: Catalog, raw_nodes: Sequence[Obj]) -> Iterator[Finding]:
    nodes = [Node.read(each) for each in raw_nodes]
    for gpu in catalog.values():
        yield from _resource_of(gpu)
    typed = {node.name for gpu in catalog.values() for node in gpu.nodes}
    if bare := [
        n.name for n in nodes if n.name not in typed and _should_have_gpus(n) and not accelerators_of(n)
    ]:
        yield DEVICE_PLUGIN.problem(
            "no_device_plugin",
            f"By their labels these nodes have GPUs, but they advertise none: {some(bare)}.",
            _FIND_THE_PLUGIN.format(node=bare[0]),
            is_fault=not catalog,
        )
    elif not catalog:
        yield DEVICE_PLUGIN.fault(
            "no_gpu_types",
            "The hub has no GPU type to offer.",
            "Add GPU nodes with a device plugin, and leave DevPod.gpu_types unset or list them in it. "
            "A pool that scales from zero must be listed, with max_nodes.",
        )
    yield from _unhealthy(catalog, raw_nodes)
    totals = (
        f"{sum(node.allocatable.get(gpu.resource, 0) for node in gpu.nodes)} {gpu.name}"
        for gpu in catalog.values()
    )
    yield DEVICE_PLUGIN.ok(f"The nodes advertise their GPUs: {some(totals)}.")


def _should_have_gpus(node: Node) -> bool:
    return is_labelled_with_a_model(node) or any(node.labels.get(key) == "true" for key in _HAS_A_GPU)


def _resource_of(gpu: GpuType) -> Iterator[Finding]:
    lacking = [node for node in gpu.nodes if not node.allocatable.get(gpu.resource)]
    key = f"DevPod.gpu_types.{gpu.name}"
    if not (gpu.nodes or gpu.settings.node_selector or gpu.can_grow):
        yield DEVICE_PLUGIN.fault(
            "no_device_plugin",
            f"No node advertises {gpu.resource}, so {gpu.name} cannot start.",
            f"Install the device plugin on its nodes, or correct {key}.resource.",
        )
    if not lacking:
        return
    is_total = len(lacking) == len(gpu.nodes)
    fact = (
        f"{gpu.resource} is not advertised by {some(node.name for node in lacking)}, of the type {gpu.name}"
    )
    if is_total and (others := [each.resource for node in lacking for each in accelerators_of(node)]):
        yield DEVICE_PLUGIN.fault(
            "wrong_resource", f"{fact}. They have {some(others)}.", f"Set {key}.resource to {others[0]}."
        )
    else:
        # In a pool that grows, a node that has only just joined looks the same.
        fix = _FIND_THE_PLUGIN.format(node=lacking[0].name)
        yield DEVICE_PLUGIN.problem(
            "no_device_plugin", f"{fact}.", fix, is_fault=is_total and not gpu.can_grow
        )


def _unhealthy(catalog: Catalog, raw_nodes: Sequence[Obj]) -> Iterator[Finding]:
    offered, short = {gpu.resource for gpu in catalog.values()}, {}
    for node in raw_nodes:
        has, gives = (amounts(node.get("status", {}).get(part)) for part in ("capacity", "allocatable"))
        for resource, count in has.items():
            if (resource in offered or is_gpu_resource(resource)) and 0 < gives[resource] < count:
                short[name_of(node)] = f"{name_of(node)} ({count - gives[resource]} of {count})"
    if short:
        yield DEVICE_PLUGIN.warning(
            "unhealthy_gpus",
            f"The device plugin holds back GPUs as unhealthy on {some(short.values())}.",
            f"Look for Xid or amdgpu errors in dmesg on {next(iter(short))}. Reset or replace the GPU, then "
            "restart the device plugin there.",
        )


@judgement
def judge_nodes(
    catalog: Catalog, nodes: Sequence[Node], operators: Constraints, declared: bool
) -> Iterator[Finding]:
    """Check nodes against the types, `declared` or found. `operators` is what KubeSpawner puts on every pod."""
    for gpu in catalog.values():
        equipped = [node for node in gpu.nodes if node.allocatable.get(gpu.resource)]
        if gpu.settings.node_selector and not (gpu.nodes or gpu.can_grow):
            yield _no_node_matches(gpu, nodes)
        if equipped:
            yield from _obstacles(gpu, equipped, operators)
            yield from _sizes(gpu, equipped)
            yield from _models(gpu, equipped, declared)
    covered = {(node.name, gpu.resource) for gpu in catalog.values() for node in gpu.nodes}
    if unused := [n.name for n in nodes for a in accelerators_of(n) if (n.name, a.resource) not in covered]:
        yield NODES.warning(
            "gpus_not_offered",
            f"No type covers the GPUs of {some(unused)}, so nobody can use them.",
            "If they are meant for this hub, label them as a type's node_selector asks, or add a type to "
            "DevPod.gpu_types.",
        )


def nodes_are_fine(catalog: Catalog) -> Finding:
    counts = some(f"{gpu.name} on {len(gpu.nodes)}" for gpu in catalog.values())
    return (
        NODES.ok(f"Labels and taints fit the types: {counts}.")
        if catalog
        else NODES.unchecked("There is no type.")
    )


def _no_node_matches(gpu: GpuType, nodes: Sequence[Node]) -> Finding:
    selector = gpu.settings.node_selector
    wanted = [f"{key}={value}" for key, value in selector.items()]
    near = [
        f"{k}={n.labels[k]}" for n in nodes for k in selector if n.labels.get(k, selector[k]) != selector[k]
    ]
    return NODES.fault(
        "no_node_matches",
        f"No node has {' and '.join(wanted)}, so {gpu.name} cannot start."
        + (f" Nodes have {some(near)}." if near else ""),
        f"Correct DevPod.gpu_types.{gpu.name}.node_selector, or run: kubectl label node NODE {' '.join(wanted)}. "
        "A pool that scales from zero needs max_nodes.",
    )


def _obstacles(gpu: GpuType, nodes: Sequence[Node], operators: Constraints) -> Iterator[Finding]:
    # Kubernetes' own taints come and go with a node's health, and are not for tolerating.
    own = {"operator": "Exists"}
    passing = [
        own | {"key": t["key"]} for n in nodes for t in n.taints if t["key"].startswith("node.kubernetes.io/")
    ]
    tolerations = [*operators.tolerations, *gpu.tolerations]
    tainted = {n.name: taint for n in nodes if (taint := n.blocking_taint([*tolerations, *passing]))}
    away = [
        n.name for n in nodes if not n.in_service or (n.name not in tainted and n.blocking_taint(tolerations))
    ]
    outside = [
        n.name
        for n in nodes
        if not n.matches_labels(operators.node_selector)
        or (operators.node_terms and not n.matches_any(operators.node_terms))
    ]
    none_left = len({*tainted, *away, *outside}) == len(nodes)
    if tainted:
        node, taint = next(iter(tainted.items()))
        yield NODES.problem(
            "untolerated_taint",
            f"Pods of {gpu.name} do not tolerate the taint {some(t['key'] for t in tainted.values())} "
            f"on {some(tainted)}.",
            f"Add {{key: {taint['key']}, operator: Exists}} to DevPod.gpu_defaults.tolerations, "
            f"or run: kubectl taint node {node} {taint['key']}-",
            is_fault=none_left,
        )
    if outside:
        yield NODES.problem(
            "outside_hub_selector",
            f"The node selector or affinity that all pods get keeps {gpu.name} off {some(outside)}.",
            "Label those nodes to match, or loosen KubeSpawner.node_selector and node_affinity_required "
            "(in z2jh, singleuser.nodeSelector and scheduling.userPods).",
            is_fault=none_left,
        )
    if away:
        yield NODES.problem(
            "out_of_service",
            f"These nodes of {gpu.name} are cordoned, not ready or under pressure: {some(away)}.",
            f"See why: kubectl describe node {away[0]}. If it was cordoned: kubectl uncordon {away[0]}",
            is_fault=none_left and not gpu.can_grow,
        )


def _sizes(gpu: GpuType, nodes: Sequence[Node]) -> Iterator[Finding]:
    key, counts = f"DevPod.gpu_types.{gpu.name}", gpu.counts_on_offer
    if not counts:
        yield NODES.fault(
            "no_count_fits",
            f"{gpu.name} is offered in counts of {some(map(str, gpu.counts))}, and no node can give so many.",
            f"Add 1 to {key}.counts.",
        )
    for resource in ("cpu", "memory"):
        most = max(node.allocatable.get(resource, 0) for node in nodes)
        if too_many := [count for count in counts if count * gpu.per_gpu[resource] > most]:
            need = describe_amount(resource, too_many[0] * gpu.per_gpu[resource])
            yield NODES.problem(
                "share_too_large",
                f"{gpu.name}:{too_many[0]} asks for {need} of {resource}, and its largest node has "
                f"{describe_amount(resource, most)}.",
                f"Lower {key}.{resource}_per_gpu, or remove it to give each GPU its share of the node.",
                is_fault=too_many == counts,
            )


def _models(gpu: GpuType, nodes: Sequence[Node], declared: bool) -> Iterator[Finding]:
    labelled = [node for node in nodes if is_labelled_with_a_model(node)]
    models = {
        each.title for node in labelled for each in accelerators_of(node) if each.resource == gpu.resource
    }
    if len(models) > 1:
        yield NODES.warning(
            "mixed_models",
            f"Who asks for {gpu.name} may get any of {some(sorted(models))}.",
            f"Narrow DevPod.gpu_types.{gpu.name}.node_selector, and give each model a type.",
        )
    if not (declared or labelled):
        yield NODES.warning(
            "unknown_model",
            f"No label names the GPUs of {some(node.name for node in nodes)}, so they are offered as {gpu.name}.",
            "Install GPU Feature Discovery or AMD's node labeller, or name them in DevPod.gpu_types.",
        )


@judgement
def judge_hardware(settings: Settings, catalog: Mapping[str, GpuType]) -> Iterator[Finding]:
    for gpu in catalog.values():
        yield from _fabric(gpu)
        yield from _images(settings, gpu)
    has_nodes = any(
        any(map(is_dedicated, gpu.nodes)) or (gpu.can_grow and new_node_would_do(DEDICATED, gpu))
        for gpu in catalog.values()
    )
    if settings.profiling.groups and not has_nodes:
        yield NODES.warning(
            "no_profiling_nodes",
            "Profiling is allowed, but no GPU node is set aside for it, so --profiling is refused.",
            f"Run: kubectl label node NODE {DEDICATED_LABEL}=true",
        )


def _fabric(gpu: GpuType) -> Iterator[Finding]:
    if not (fabric := gpu.settings.fabric):
        return
    key = f"DevPod.gpu_types.{gpu.name}.fabric"
    nodes = [node for node in gpu.nodes if node.allocatable.get(gpu.resource)]
    for resource in fabric.resources:
        if lacking := [node.name for node in nodes if not node.allocatable.get(resource)]:
            is_pages = resource.startswith("hugepages-")
            step = "Reserve the pages and restart the kubelet" if is_pages else "Run its device plugin"
            yield NODES.problem(
                "fabric_missing",
                f"Multi-node work on {gpu.name} needs {resource}, which is not advertised by {some(lacking)}.",
                f"{step} on those nodes, or correct {key}.",
                is_fault=len(lacking) == len(nodes),
            )
    label = fabric.topology_key
    if label and (lacking := [node.name for node in nodes if label not in node.labels]):
        yield NODES.problem(
            "topology_label_missing",
            f"Multi-node work on {gpu.name} cannot use {some(lacking)}, for lack of the label {label}.",
            f"Run: kubectl label node {lacking[0]} {label}=VALUE, or correct {key}.topology_key.",
            is_fault=len(lacking) == len(nodes),
        )


def _images(settings: Settings, gpu: GpuType) -> Iterator[Finding]:
    if not suits_pool(gpu, settings.ssh.architectures or None):
        yield NODES.fault(
            "no_image_for_nodes",
            f"The nodes of {gpu.name} are {in_words(of_pool(gpu))}, and the sidecar's image is not built for that.",
            "Build images/sshd for it too (see docs/building-images.md), and add it to DevPod.ssh.architectures.",
        )
    policy = settings.image_policy
    listed = [[*image.per_architecture, *image.architectures] for image in settings.images.values()]
    supported = [each or policy.architectures for each in listed or [[]]]
    if not any(suits_pool(gpu, each or None) for each in supported):
        has = in_words(of_pool(gpu))
        yield NODES.problem(
            "no_image_for_nodes",
            f"The nodes of {gpu.name} are {has}, and no listed image is built for that.",
            f"Add an image for {has} to DevPod.images, with its architectures or per_architecture.",
            is_fault=policy.allow == "list",
        )
