"""The bound on what a pod keeps on its node's own disk."""

import pytest

from devpod_spawner.core.hardware.catalog import build_catalog, choose_gpu
from devpod_spawner.core.objects import LOCAL_DISK
from devpod_spawner.core.pods.local_disk import smallest_disk, temporary_limit
from devpod_spawner.core.units import GIB
from tests.core.queue.world import World, refusal
from tests.core.values import node, settings


@pytest.mark.parametrize(
    ("gpu", "disks", "storage", "limit"),
    [
        ("cpu", ["1000Gi"], {}, 50),
        ("h100:1", ["45Gi", "1000Gi"], {}, 22),
        ("h100:2", ["8000Gi"], {}, 1000),
        ("h100:8", ["8000Gi"], {}, 4000),
        ("h100:4", ["0"], {}, 200),
        ("h100:8", ["8000Gi"], {"max_temporary": "7Gi"}, 7),
    ],
)
def test_no_pod_gets_more_than_half_of_a_nodes_disk_by_default(gpu, disks, storage, limit):
    hub = settings(storage=storage)
    nodes = [node(f"n{n}", allocatable={LOCAL_DISK: size}) for n, size in enumerate(disks)]
    choice = choose_gpu(gpu, build_catalog(hub, nodes, []), ())
    assert temporary_limit(hub.storage, choice, smallest_disk(nodes)) == limit * GIB


@pytest.mark.parametrize("gpus", [0, 1])
def test_scratch_disks_take_turns_and_one_larger_than_a_node_is_refused(gpus):
    world = World(node(allocatable={LOCAL_DISK: "100Gi"}))
    why = refusal(world.submit, "ada", gpus, requests={LOCAL_DISK: 500 * GIB})
    assert "500 GiB of local disk" in why
    assert why.endswith("Ask for less.")
    world.start("ada", gpus, 1, requests={LOCAL_DISK: 60 * GIB})
    second = world.submit("bob", gpus, 1, requests={LOCAL_DISK: 60 * GIB})
    world.step()
    assert world.starts_in(second) == 1
