"""A GPU type's fast network: its settings, a pod's part of it, and keeping nodes together."""

import pytest
from traitlets.config import Config

from devpod_spawner.core.hardware.fabric import first_to_fill
from devpod_spawner.core.hardware.node_selection import Pin, is_to_come, pin
from devpod_spawner.core.manifests.placement import pinned
from devpod_spawner.core.objects import pod_requests
from devpod_spawner.hub.settings import SettingsError, load_settings
from tests.core.hardware.values import (
    BLOCK,
    EFA,
    TOGETHER,
    granter_of,
    machine,
    main_of,
    nodes_of,
    rank,
    with_fabric,
)
from tests.core.queue.world import World, refusal
from tests.core.values import POOL, load, settings

P5 = {"devices": {EFA: 32}, "huge_pages": {"2Mi": "5120Mi"}}
EVERYTHING = P5 | {
    "shared_devices": {"rdma/ib": 1},
    "ipc_lock": True,
    "annotations": {"k8s.v1.cni.cncf.io/networks": "roce0,roce1"},
    "env": {"NCCL_IB_GID_INDEX": 3, "NCCL_BUFFSIZE": 8388608.0, "NCCL_DEBUG": "INFO", "NCCL_ALGO": "Ring"},
    **TOGETHER,
}


def blocks(*names, **given):
    """`a1` is a node of the block `a`."""
    return World(*(machine(name, name[0]) for name in names), **(with_fabric(TOGETHER) | given))


@pytest.mark.parametrize(
    ("fabric", "expected"),
    [
        ({"device": {}}, "fabric.device is not a setting. Did you mean devices?"),
        ({"devices": {"efa": 1}}, "devices.efa: a device is an extended resource"),
        ({"devices": {"nvidia.com/gpu": 1}}, "that is a GPU"),
        ({"shared_devices": {"rdma/ib": 0}}, "greater than 0"),
        ({"huge_pages": {"hugepages-2Mi": "1Gi"}}, "2Mi or 1Gi"),
        ({"huge_pages": {"1Gi": "1500Mi"}}, "1500Mi is not a whole number of pages of 1Gi"),
        ({"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}, "is the hub's to set"),
        ({"env": {"NCCL_IB_DISABLE": False}}, "put it in quotes"),
        ({"annotations": {"devpod-spawner.io/node": "a"}}, "the hub's own"),
        ({"topology_key": "two words"}, "is not a Kubernetes key"),
        ({"topology_key": "kubernetes.io/hostname"}, "no two nodes share a hostname"),
    ],
)
def test_a_bad_fabric_stops_the_hub_and_is_named(fabric, expected):
    with pytest.raises(SettingsError, match=r"^DevPod\.gpu_types\.h100\.fabric") as raised:
        load_settings(Config({"DevPod": {"ssh": {"image": "sshd:1"}, **with_fabric(fabric)}}))
    assert expected in str(raised.value)


def test_work_on_several_nodes_gets_all_of_it():
    pod = rank(settings(**with_fabric(EVERYTHING)), nodes=2, env={"NCCL_ALGO": "Tree"})
    main = main_of(pod)
    for part in ("requests", "limits"):
        assert main["resources"][part].items() >= {EFA: "32", "rdma/ib": "1", "hugepages-2Mi": "5Gi"}.items()
    assert sorted((each["name"], each["value"]) for each in main["env"] if "NCCL" in each["name"]) == [
        ("NCCL_ALGO", "Tree"),
        ("NCCL_BUFFSIZE", "8388608"),
        ("NCCL_DEBUG", "INFO"),
        ("NCCL_IB_GID_INDEX", "3"),
    ]
    assert main["securityContext"]["capabilities"]["add"] == granter_of(pod)["command"][3:] == ["IPC_LOCK"]
    assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "roce0,roce1"
    [near] = pod["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert near["topologyKey"] == BLOCK
    assert near["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()


def test_work_on_one_node_or_without_gpus_gets_none_of_it():
    plain, with_one = settings(**with_fabric(None)), settings(**with_fabric(EVERYTHING))
    assert rank(with_one) == rank(plain)
    assert rank(with_one, gpu="cpu", nodes=2) == rank(plain, gpu="cpu", nodes=2)


@pytest.mark.parametrize(
    ("devices", "gpus", "expected", "pages"),
    [(32, 1, 4, 320), (32, 4, 16, 1280), (4, 1, 1, 320), (12, 1, 1, 320)],
)
def test_a_part_of_a_node_gets_its_part_of_the_devices(devices, gpus, expected, pages):
    hub = settings(**with_fabric(P5 | {"devices": {EFA: devices}, "shared_devices": {"rdma/ib": 1}}))
    requests = pod_requests(rank(hub, gpu=f"h100:{gpus}", nodes=2)["spec"])
    assert (requests[EFA], requests["rdma/ib"], requests["hugepages-2Mi"]) == (expected, 1, pages * 2 * 2**20)


def test_devices_that_others_hold_are_not_given_out():
    world = World(machine("a"), machine("b"), machine("c"), **with_fabric(P5))
    world.foreign = [load("a", 1, **{EFA: 30})]
    assert nodes_of(world, world.start("ada", 1, 2, nodes=2, requests={EFA: 32})) == {"b", "c"}
    waiting = world.submit("bob", 1, nodes=2, requests={EFA: 4})
    world.start("cy", 1)
    assert world.starts_in(waiting) == 2
    assert "lack the CPU, memory, network devices or huge pages" in world.view(waiting).message


def test_nodes_that_lack_the_devices_are_a_refusal_that_names_them():
    world = World(machine("a"), machine("b", **{EFA: 0}), **with_fabric(P5))
    assert refusal(world.submit, "ada", 8, nodes=2) == (
        "no_fabric: On several nodes, 8 × H100 come with 32 of vpc.amazonaws.com/efa, which 1 of the nodes offer, "
        "and this needs 2. Use one node, or tell your administrator."
    )
    world = World(machine("a"), machine("b", **{"hugepages-2Mi": 0}), **with_fabric(P5))
    assert "5 GiB of hugepages-2Mi" in refusal(world.submit, "ada", 8, nodes=2)
    world.start("ada", 8)


def test_a_job_waits_for_one_domain_though_enough_nodes_are_free():
    world = blocks("a1", "a2", "b1", "b2")
    world.begin(world.waiting.pop(world.submit("ada", 8, 3)), ("a1",))
    world.begin(world.waiting.pop(world.submit("ada", 8, 2)), ("b1",))
    gang = world.submit("bob", 8, nodes=2)
    world.step()
    assert (world.starts_in(gang), nodes_of(world, gang)) == (2, {"b1", "b2"})
    assert world.view(gang).message.endswith(f"1 of the 2 nodes that it needs with the same {BLOCK}.")
    # Backfill may borrow its idle node, but only until then.
    assert nodes_of(world, world.start("cy", 8, 8)) == {"a2"}
    too_long = world.submit("cy", 8, 8)
    assert nodes_of(world, world.start("cy", 8, 1)) == {"b2"}
    world.run_for(3)
    assert (world.started_after(gang), too_long in world.waiting) == (2, True)


def test_what_no_one_domain_could_hold_is_refused():
    world = blocks("a1", "a2", "b1", "b2")
    assert refusal(world.submit, "ada", 8, nodes=3) == (
        "more_than_a_domain: This needs 3 nodes with 8 × H100 each and the same example.org/block, "
        "and at most 2 have that. Ask for fewer."
    )
    unlabelled = World(machine("a"), machine("b"), **with_fabric(TOGETHER))
    assert "none has that label" in refusal(unlabelled.submit, "ada", 8, nodes=2)


def test_a_node_without_the_label_serves_single_nodes_only():
    world = World(machine("a"), machine("b1", "b"), machine("b2", "b"), **with_fabric(TOGETHER))
    assert nodes_of(world, world.start("ada", 1, nodes=2)) == {"b1", "b2"}
    assert nodes_of(world, world.start("ada", 8)) == {"a"}


def test_a_booking_whose_node_changes_domain_moves():
    world = blocks("a1", "a2", "b1")
    booking = world.submit("ada", 8, nodes=2, in_hours=5)
    world.step()
    world.nodes[1] = machine("a2", "b")
    world.step()
    assert (world.starts_in(booking), nodes_of(world, booking)) == (5, {"a2", "b1"})


def test_a_domain_without_profiling_nodes_comes_first():
    nodes = [machine("a1", "a"), machine("a2", "a", dedicated=True), machine("b1", "b"), machine("b2", "b")]
    world = World(*nodes, **with_fabric(TOGETHER))
    assert nodes_of(world, world.start("ada", 8, nodes=2)) == {"b1", "b2"}
    assert nodes_of(world, world.start("ada", 8, nodes=2)) == {"a1", "a2"}


def test_a_pool_grows_in_the_domain_that_needs_the_fewest_new_nodes():
    world = blocks("a1", "b1", "b2", **with_fabric(TOGETHER, **POOL | {"max_nodes": 6}))
    nodes = nodes_of(world, world.start("ada", 8, nodes=3))
    assert {name for name in nodes if not is_to_come(name)} == {"b1", "b2"}
    place = pin(sorted(nodes), (), world.cluster_state().capacity, gpu_type="h100")
    assert place == Pin((), node_selector={BLOCK: "b"})
    held = pinned(rank(settings(), nodes=3), *place.nodes, node_selector=place.node_selector)
    assert held["spec"]["nodeSelector"][BLOCK] == "b"


def test_an_empty_pool_grows_wherever_the_autoscaler_can():
    world = blocks(**with_fabric(P5 | TOGETHER, **POOL))
    nodes = nodes_of(world, world.start("ada", 8, nodes=2, requests={EFA: 32}))
    assert pin(sorted(nodes), (), world.cluster_state().capacity, gpu_type="h100") == Pin()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a1 b1 b2 a2", "b1 b2"),
        ("a1 b1 c1", ""),
        ("+1 a1", "+1 a1"),
        ("+1 +2", "+1 +2"),
        ("a1 b1 +1", "b1 +1"),
    ],
)
def test_the_first_domain_to_fill_wins_and_new_nodes_join_any(names, expected):
    chosen = first_to_fill(names.split(), 2, lambda name: None if name[0] == "+" else name[0])
    assert chosen == tuple(expected.split())
