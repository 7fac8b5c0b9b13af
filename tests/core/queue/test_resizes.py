"""A request that replaces a running pod: what counts towards it, and whom it may not delay."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core.queue.items import as_moment
from devpod_spawner.core.queue.planner import make_plan
from devpod_spawner.core.queue.replacements import with_fixed_end
from tests.core.queue.world import GRACE, HOUR, World, refusal


def resize(world, pod, gpus, hours=None, **request):
    owner = world.running[pod].item.owner
    return world.submit(owner, gpus, hours or 8, kind="pod", replaces=pod, keeps_end=not hours, **request)


def plan(world):
    """Plan, and start nothing: a resize's turn only begins its warning."""
    world.plan = make_plan(world.cluster_state(), list(world.waiting.values()))
    return world.plan.placements


def test_its_own_gpus_count_towards_the_new_size():
    world = World(4)
    key = resize(world, world.start("ada", 2, kind="pod"), 4)
    assert plan(world)[key].is_ready


def test_it_waits_for_the_rest_and_says_how_many_it_could_have():
    world = World(4)
    pod = world.start("ada", 2, kind="pod")
    world.start("bo", 1, 2)
    key = resize(world, pod, 4)
    plan(world)
    assert world.starts_in(key) == 2
    assert world.view(key).message == "4 × H100 are not free on one node; the most is 3."


@pytest.mark.parametrize("limits", [{"gpus": 4}, {"pod_gpus": 4, "pods": 1}, {"weekly_gpu_hours": 33}])
def test_its_own_share_of_a_quota_counts_too(limits):
    world = World(8, quotas={"default": limits})
    pod = world.start("ada", 2, kind="pod")
    assert refusal(resize, world, pod, 8).startswith("over_quota")
    key = resize(world, pod, 4)
    assert plan(world)[key].is_ready


def test_it_waits_for_a_quota_that_other_work_fills():
    world = World(8, quotas={"default": {"gpus": 4}})
    pod = world.start("ada", 2, kind="pod")
    world.start("ada", 1, 3)
    key = resize(world, pod, 4)
    plan(world)
    assert world.starts_in(key) == 3
    assert "with 1 in use, and this needs 4" in world.view(key).message


def test_nobody_else_counts_on_gpus_that_the_pod_still_has():
    world = World(4)
    key = resize(world, world.start("ada", 4, kind="pod"), 1)
    other = world.submit("bo", 1)
    assert [plan(world)[each].is_ready for each in (key, other)] == [True, False]


def test_the_gpus_that_both_sizes_have_are_counted_once():
    world = World(8)
    key = resize(world, world.start("ada", 2, kind="pod"), 4)
    other = world.submit("bo", 4)
    assert [plan(world)[each].is_ready for each in (key, other)] == [True, True]


def test_keeping_the_end_delays_nobody_and_a_new_lease_takes_its_place_in_line():
    world = World(4)
    pod = world.start("ada", 2, 2, kind="pod")
    ahead = world.submit("bo", 4)
    start = world.step().placements[ahead].start

    key = resize(world, pod, 4)
    assert plan(world)[key].is_ready
    assert plan(world)[ahead].start == start

    del world.waiting[key]
    key = resize(world, pod, 1, hours=8)
    assert plan(world)[ahead].start == start
    assert world.starts_in(key) == 10


def test_a_pod_that_ends_first_leaves_a_request_with_a_whole_lease():
    world = World(4)
    pod = world.start("ada", 2, 1, kind="pod")
    world.start("bo", 2, 3)
    key = resize(world, pod, 4)
    world.run_for(4)
    assert world.started_after(key) == 3
    assert world.running[key].item.request.duration == timedelta(hours=8)


@pytest.mark.parametrize("hours", [None, 1])
def test_a_slow_stop_loses_the_place_neither_to_a_newcomer_nor_to_a_booking(hours):
    world = World(4)
    pod = world.start("ada", 2, 1, kind="pod")
    booking = world.submit("cy", 4, in_hours=1 + (200 if hours else GRACE) / HOUR)
    key = resize(world, pod, 4, hours)
    placement = plan(world)[key]
    assert placement.is_ready
    request = with_fixed_end(world.waiting[key].request, world.running[pod].allocation, as_moment(world.now))
    world.waiting[key] = replace(world.waiting[key], request=request, reservation=placement.slot)
    newcomer = world.submit("bo", 1, 0.2)
    world.waiting[newcomer] = replace(world.waiting[newcomer], moved=1)

    world.now += 300
    del world.running[pod]
    assert [plan(world)[each].is_ready for each in (key, newcomer)] == [True, False]
    assert request.end_from(as_moment(world.now + GRACE)) <= world.waiting[booking].request.at


@pytest.mark.parametrize("seed", range(40))
def test_whatever_is_ready_fits_whether_or_not_each_resize_goes_ahead(seed):
    chance, world = random.Random(seed), World(4, 8, quotas={"default": {"gpus": 8}})
    for owner in "abcd":
        world.submit(owner, chance.choice([1, 2, 4]), chance.randint(1, 8), kind="pod")
    world.step()
    for pod in list(world.running):
        if chance.random() < 0.7:
            resize(world, pod, chance.choice([1, 2, 4, 8]), chance.choice([None, 2]))
        world.submit(chance.choice("aef"), chance.choice([1, 2]), chance.randint(1, 8))

    ready = [each for each in plan(world).values() if each.is_ready]
    for node, size in (("n0", 4), ("n1", 8)):
        held = {
            key: run.allocation.gpus for key, run in world.running.items() if node in run.allocation.nodes
        }
        for item in (each.item for each in ready if node in each.slot.nodes):
            key = item.request.replaces or item.id
            held[key] = max(held.get(key, 0), item.request.gpus)
        assert sum(held.values()) <= size
