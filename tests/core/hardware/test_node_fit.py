"""What can never fit is refused, and work without GPUs strands none."""

import pytest

from devpod_spawner.control.job_rows import request_of
from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.hardware.demand import usual_requests
from devpod_spawner.core.hardware.node_selection import pin
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from devpod_spawner.core.objects import amounts
from devpod_spawner.core.queue.allocations import job_allocation
from devpod_spawner.core.units import GIB
from tests.core.jobs.values import launch
from tests.core.queue.askers import offers
from tests.core.queue.world import World, refusal
from tests.core.values import GPU, POOL, claim, load, node

TAINTED = {"taints": [{"key": GPU, "effect": "NoSchedule"}]}
CPU_POOL = {"cpu_pool": {"max_nodes": 10, "cpu": 60, "memory": "2000Gi"}}


def plain(name):
    return node(name, 0, {})


def memory(gib):
    return {"requests": {"memory": int(gib * GIB)}}


def nodes_of(world, key):
    return world.running[key].allocation.nodes


def free_gpus(world):
    return offers(world.cluster_state().capacity)[0].free


@pytest.mark.parametrize("kind", ["job", "pod"])
@pytest.mark.parametrize("nodes", [(8, 8), (plain("a"), plain("b"), node("c", **TAINTED))])
def test_more_nodes_than_there_are_is_refused_without_gpus_too(kind, nodes):
    world = World(*nodes)
    for count in (3, 512):
        assert refusal(world.submit, "ada", 0, nodes=count, kind=kind).startswith(
            f"more_than_the_cluster: This needs {count} nodes, and the cluster has 2 "
        )
    world.start("ada", 0, nodes=2, kind=kind)


@pytest.mark.parametrize("gpus", [0, 1])
def test_what_fits_only_without_the_daemons_is_refused_with_a_size_that_starts(gpus):
    world = World(node("a") if gpus else plain("a"))
    world.foreign = [load("a", memory=100 * GIB, daemon=True)]
    why = refusal(world.submit, "ada", gpus, **memory(950))
    assert why.startswith("more_than_a_node: ")
    assert "the most is 899.9 GiB" in why
    world.start("ada", gpus, **memory(899.9 + 48 / 1024))


def test_each_rank_needs_a_node_that_is_large_enough():
    world = World(node("a"), node("b", allocatable={"memory": "500Gi"}))
    assert "the cluster has 1 that could" in refusal(world.submit, "ada", 1, nodes=2, **memory(600))


def test_cpu_and_memory_must_be_on_one_node():
    world = World(node("a", allocatable={"cpu": "32"}), node("b", allocatable={"memory": "500Gi"}))
    both = {"memory": 600 * GIB, "cpu": 64_000}
    assert refusal(world.submit, "ada", 1, requests=both).startswith("more_than_a_node")


@pytest.mark.parametrize("nodes", [(), (8,)])
def test_a_pool_that_grows_brings_no_larger_nodes(nodes):
    world = World(*nodes, gpu_types={"h100": POOL})
    assert refusal(world.submit, "ada", 1, **memory(5000)).startswith("more_than_a_node")
    world.start("ada", 1, **memory(800))


def test_a_node_that_is_away_is_waited_for():
    away = {
        "unschedulable": True,
        "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}],
    }
    world = World(node("a"), node("b", **away))
    key = world.submit("ada", 0, nodes=2)
    assert not world.step().placements[key].is_ready
    world.nodes[1] = node("b")
    world.step()
    assert sorted(nodes_of(world, key)) == ["a", "b"]


def test_an_autoscalers_nodes_count_where_the_operator_describes_them():
    nodes = (plain("a"), node("b", **TAINTED))
    assert "queue.cpu_pool" in refusal(World(*nodes).submit, "ada", 0, **memory(1500))
    world = World(*nodes, queue=CPU_POOL)
    assert nodes_of(world, world.start("ada", 0, nodes=10, **memory(1500))) == ()
    assert refusal(world.submit, "ada", 0, nodes=512).startswith("more_than_the_cluster")


def test_work_without_gpus_that_would_strand_one_is_refused():
    why = refusal(World(8, 8).submit, "ada", 0, **memory(800))
    assert "the most is 103.5 GiB. The rest of a GPU node is kept for its GPUs" in why
    World(8, queue={"gpu_share_percent": 50}).start("ada", 0, **memory(400))


@pytest.mark.parametrize("each", [{"memory": 40 * GIB}, {"cpu": 4000}, {"pods": 50}])
def test_many_small_ones_take_turns_and_leave_every_gpu_free(each):
    world = World(8, 8)
    keys = [world.submit("ada", 0, 1, requests=each) for _ in range(12)]
    world.step()
    assert (len(world.running), free_gpus(world)) == (4, 16)
    assert (world.view(keys[4]).reason, world.starts_in(keys[4])) == ("no_room", 1)
    for _ in range(16):
        world.start("bob", 1)
    world.run_for(3)
    assert world.started.keys() >= set(keys)


def test_a_sweep_without_gpus_lets_anothers_pod_have_the_next_turn():
    world = World(8)
    for number in range(20):
        world.submit("ada", 0, 24, runs=0.1 * (number + 1), sweep="s", **memory(40))
    world.step()
    pod = world.submit("bob", 0, None, kind="pod", **memory(40))
    world.run_for(0.15)
    assert pod in world.running


def test_it_goes_to_plain_nodes_first_and_spreads_over_them():
    world = World(node("a"), plain("b"), plain("c"))
    chosen = [nodes_of(world, world.start("ada", 0, None, kind="pod", **memory(480))) for _ in range(4)]
    assert chosen == [("b",), ("c",), ("b",), ("c",)]
    assert nodes_of(world, world.start("ada", 0, **memory(50))) == ("a",)


def test_it_keeps_off_a_node_that_is_booked_whole():
    world = World(8)
    world.submit("bob", 8, in_hours=2, **memory(990))
    long, short = world.submit("ada", 0, 5, **memory(50)), world.submit("cy", 0, 1, **memory(50))
    world.step()
    assert (long in world.running, short in world.running) == (False, True)


def test_a_preemptible_job_without_gpus_makes_way():
    world = World(8)
    borrower = world.start("ada", 0, preemptible=True, **memory(100))
    regular = world.submit("bob", 0, **memory(100))
    world.run_for(0.1)
    assert (world.preempted, regular in world.running) == ([borrower], True)


def test_following_its_disk_onto_a_tainted_node_strands_nothing_either():
    world = World(node("a", **TAINTED), plain("b"))
    world.claims = {"home": claim("home", mode="ReadWriteOnce")}
    world.start("ada", 1, 2, claims=["home"])
    large = world.submit("ada", 0, claims=["home"], **memory(500))
    assert (world.step().placements[large].slot.nodes, world.starts_in(large)) == (("b",), 2)
    assert "The disk home holds it to a" in world.view(large).message

    small = world.start("ada", 0, 1, claims=["home"], **memory(50))
    cluster_state, request = world.cluster_state(), world.running[small].item.request
    place = pin(
        nodes_of(world, small),
        cluster_state.demand(request).affinities,
        cluster_state.capacity,
        request.constraints,
    )
    assert (place.nodes, world.nodes[0].blocking_taint(place.tolerations)) == (("a",), None)


@pytest.mark.parametrize(
    ("wishes", "counted"), [({}, 1), ({"memory": "120Gi"}, 1), ({"memory": "490Gi"}, 4), ({"cpu": "90"}, 8)]
)
def test_a_job_counts_as_the_gpus_whose_part_of_the_node_it_takes(wishes, counted):
    gpu = World(8).cluster_state().capacity.catalog["h100"]
    requests = {**usual_requests(GpuChoice(gpu, 1)), **amounts(wishes)}
    assert 1 + gpu.blocked_by(1, requests) == counted


def test_quotas_and_budgets_count_blocked_gpus():
    world = World(8, 8, quotas={"default": {"gpus": 4, "weekly_gpu_hours": 40}})
    assert "this alone needs 7, counting those whose" in refusal(world.submit, "ada", 1, 1, blocked_gpus=6)
    assert "this alone could use 44" in refusal(world.submit, "ada", 1, 11, blocked_gpus=3)
    world.submit("ada", 1, 1, blocked_gpus=3)
    second = world.submit("ada", 1, 1)
    world.step()
    assert world.view(second).reason == "user_quota"


def test_a_job_is_told_what_it_blocks_and_its_launch_carries_that():
    large, usual = (launch(gpu="h100:1", nodes=2, memory=size) for size in ("500Gi", None))
    assert "counts as that many" in large.template.notices[-1]
    assert (
        request_of(large.template, nodes=2).charged_gpus,
        request_of(usual.template, nodes=2).charged_gpus,
    ) == (
        8,
        2,
    )
    job = job_manifest(large)
    job["metadata"]["creationTimestamp"] = "2027-01-04T12:00:00Z"
    allocation = job_allocation(job, [])
    assert (allocation.gpus, allocation.charged_gpus) == (2, 8)
