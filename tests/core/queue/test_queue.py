"""Order, backfill and placement, case by case."""

from dataclasses import replace
from datetime import timedelta

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.capacity import Quota
from devpod_spawner.core.queue.planner import make_plan
from devpod_spawner.core.queue.recent_usage import RecentUsage
from tests.core.queue.world import World, order, refusal
from tests.core.values import GPU, H100, POOL, ZONE, claim, in_zone, load, node


def test_a_request_that_waits_has_a_position_a_reason_and_an_estimate():
    world = World(8)
    world.start("ada", 8, 3)
    first, second = world.submit("bob", 8, 2), world.submit("cy", 4)
    world.step()
    assert [(world.view(key).position, world.starts_in(key)) for key in (first, second)] == [(1, 3), (2, 5)]
    assert (world.view(first).reason, world.view(first).message) == ("no_free_gpus", "No H100 is free.")


def test_fifty_requests_for_the_last_gpu_admit_one():
    world = World(8)
    world.foreign = [load("n0", 7)]
    keys = [world.submit(f"user{n}x", 1) for n in range(50)]
    world.step()
    assert list(world.running) == keys[:1]


def test_the_order_is_priority_then_share_then_age():
    world = World(8, queue={"classes": {"high": {"priority": 5}, "low": {"priority": -5}}})
    world.start("zed", 8)
    world.recent_usages = {"heavy": RecentUsage(100), "boss": RecentUsage(900)}
    low, heavy = world.submit("low", 8, priority="low"), world.submit("heavy", 8)
    older, newer, high = (
        world.submit("older", 8),
        world.submit("newer", 8),
        world.submit("boss", 8, priority="high"),
    )
    assert order(world) == [high, older, newer, heavy, low]
    world.waiting[low] = replace(world.waiting[low], moved=1)
    assert order(world)[0] == low


def test_a_priority_class_counts_only_while_its_owner_is_in_its_group():
    classes = {"staff": {"priority": 5, "groups": ["staff"]}}
    world = World(8, groups={"stayed": ["staff"]}, queue={"classes": classes})
    world.start("zed", 8)
    older = world.submit("older", 8)
    left, stayed = (world.submit(name, 8, priority="staff") for name in ("left", "stayed"))
    assert order(world) == [stayed, older, left]


def test_a_sweep_locks_out_neither_others_nor_its_owner():
    world = World(8)
    world.recent_usages = {"bob": RecentUsage(100)}
    for _ in range(500):
        world.submit("ada", 1, 24, sweep="s")
    world.step()
    others, own = world.submit("bob", 1, kind="pod"), world.submit("ada", 1, kind="pod")
    world.step()
    assert (world.view(others).position, world.view(own).position) == (1, 2)


def test_a_small_request_goes_ahead_only_where_it_delays_nobody():
    world = World(8)
    world.start("ada", 4, 3)
    head = world.submit("bob", 8)
    world.step()
    long, short = world.submit("cy", 1, 4), world.submit("di", 1, 2)
    world.step()
    assert (short in world.running, long in world.running, world.starts_in(head)) == (True, False, 3)
    assert world.view(long).reason == "waiting_in_line"


def test_small_requests_are_packed_so_that_whole_nodes_stay_free():
    world = World(8, 8)
    keys = [world.start("ada", gpus) for gpus in (1, 2, 4, 1)]
    assert {world.running[key].allocation.nodes for key in keys} == {("n0",)}


def test_behind_foreign_pods_the_estimate_is_unknown_and_others_may_pass():
    world = World(8)
    world.foreign = [load("n0", 4)]
    large, small = world.submit("ada", 8), world.submit("bob", 4)
    world.run_for(3)
    view = world.view(large)
    assert (view.estimated_start, view.held, small in world.running) == (None, False, True)
    assert "unknown" in view.message


def test_two_jobs_for_both_nodes_run_one_after_the_other():
    world = World(8, 8)
    first, second = world.submit("ada", 8, 2, nodes=2), world.submit("bob", 8, 2, nodes=2)
    world.step()
    assert (list(world.running), world.starts_in(second)) == ([first], 2)
    assert refusal(world.submit, "cy", 8, nodes=3).startswith("more_than_the_cluster")


def test_cpu_memory_taints_and_zones_count():
    taint = {"key": "team", "value": "x", "effect": "NoSchedule"}
    world = World(node("a", taints=[taint]), node("b"), node("c", labels=H100 | {ZONE: "east"}))
    world.foreign = [load("b", memory=990 * 2**30)]
    assert world.running[world.start("ada", 4, 2, requests={"cpu": 90_000})].allocation.nodes == ("c",)
    short_of_cpu = world.submit("bob", 1)
    tolerant = world.start("cy", 1, tolerations=[{"key": "team", "operator": "Exists"}])
    assert (world.starts_in(short_of_cpu), world.running[tolerant].allocation.nodes) == (2, ("a",))
    world.claims, world.volume_terms = {"home": claim("home")}, {"pv-home": in_zone("east")}
    zoned = world.submit("di", 1, claims=["home"], tolerations=[{"operator": "Exists"}])
    world.step()
    assert (world.starts_in(zoned), world.view(zoned).planned_nodes) == (2, ["c"])


def test_a_disk_for_one_node_keeps_its_owner_there_until_it_is_free():
    world = World(8, 8)
    world.claims = {"home": claim("home", mode="ReadWriteOnce")}
    keys = [world.submit("ada", 8, 2, claims=["home"]) for _ in range(2)]
    world.step()
    assert (list(world.running), world.starts_in(keys[1])) == (keys[:1], 2)
    world.step()
    assert "within reach of the disk home" in world.view(keys[1]).message


def test_a_resource_quota_is_shared_in_turn():
    world = World(8)
    world.resource_quotas = [Quota("lab", GPU, 4, 0)]
    world.start("ada", 2, 2)
    world.resource_quotas = [Quota("lab", GPU, 4, 2)]
    head, behind = world.submit("bob", 4, 1), world.submit("cy", 2)
    world.step()
    assert (world.starts_in(head), world.starts_in(behind), world.view(head).reason) == (
        2,
        3,
        "quota_exceeded",
    )
    assert refusal(world.submit, "di", 8).startswith("quota_exceeded")


def test_a_pool_grows_from_zero_up_to_its_limit():
    world = World(gpu_types={"h100": {"node_selector": {"pool": "gpu"}, **POOL}})
    for gpus in (4, 8, 4):
        world.start("ada", gpus, 2)
    third = world.submit("bob", 1)
    world.step()
    assert (world.starts_in(third), world.view(third).planned_nodes) == (2, [])


def test_a_request_that_kubernetes_refuses_for_now_holds_nothing():
    world = World(8)
    stalled = world.submit("ada", 8)
    world.waiting[stalled] = replace(world.waiting[stalled], stalled=Refusal("quota_exceeded", "Full."))
    world.start("bob", 8)


def test_a_job_that_was_not_placed_keeps_its_turn_through_its_pause():
    world = World(8)
    again = world.submit("ada", 8)
    pause_ends = world.cluster_state().at + timedelta(seconds=20)
    world.waiting[again] = replace(world.waiting[again], not_before=pause_ends)
    world.submit("bob", 8)
    world.run_for(1)
    assert world.started == {again: world.began + 20}


def test_a_plan_pauses_for_each_node_and_each_request():
    def pauses(nodes, requests):
        world, made = World(*[8] * nodes), []
        for _ in range(requests):
            world.submit("ada", 8)
        make_plan(world.cluster_state(), list(world.waiting.values()), pause=lambda: made.append(1))
        return len(made)

    assert min(pauses(21, 1), pauses(1, 21)) >= pauses(1, 1) + 20
