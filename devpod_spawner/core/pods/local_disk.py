"""How much of its node's own disk a pod may fill."""

from collections.abc import Iterable

from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.objects import LOCAL_DISK, Node
from devpod_spawner.core.settings.disks import StorageSettings
from devpod_spawner.core.units import GIB, MIB, amount

_USUAL = 50 * GIB


def smallest_disk(nodes: Iterable[Node]) -> int | None:
    return min(filter(None, (node.allocatable.get(LOCAL_DISK) for node in nodes)), default=None)


def temporary_limit(settings: StorageSettings, gpu: GpuChoice | None, node_disk: int | None) -> int:
    """A pod's limit: its GPUs' part of half the disk. A small pod gets the usual, if that leaves half for others."""
    if settings.max_temporary:
        return amount("storage", settings.max_temporary)
    if not node_disk:
        return _USUAL * (gpu.count if gpu else 1)
    half = node_disk // 2
    limit = min(half, max(_USUAL, half * gpu.count // gpu.type.most_on_a_node if gpu else 0))
    return max(MIB, limit - limit % (GIB if limit >= GIB else MIB))
