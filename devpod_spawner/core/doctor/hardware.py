"""The nodes against what the settings promise of them: fabrics, profiling and images' architectures."""

from collections.abc import Iterator, Mapping

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import some
from devpod_spawner.core.doctor.nodes import NODES
from devpod_spawner.core.hardware.architectures import in_words, of_pool, suits_pool
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.profiling import DEDICATED, DEDICATED_LABEL, is_dedicated, new_node_would_do
from devpod_spawner.core.settings.devpod import Settings


def judge_hardware(settings: Settings, catalog: Mapping[str, GpuType]) -> list[Finding]:
    findings = [each for gpu in catalog.values() for each in (*_fabric(gpu), *_images(settings, gpu))]
    has_nodes = any(
        any(map(is_dedicated, gpu.nodes)) or (gpu.can_grow and new_node_would_do(DEDICATED, gpu))
        for gpu in catalog.values()
    )
    if settings.profiling.groups and not has_nodes:
        findings.append(
            NODES.warning(
                "no_profiling_nodes",
                "Profiling is allowed, but no GPU node is set aside for it, so --profiling is refused.",
                f"Run: kubectl label node NODE {DEDICATED_LABEL}=true",
            )
        )
    return findings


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
