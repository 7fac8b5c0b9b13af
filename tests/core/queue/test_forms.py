"""Requests that take a shorter gap, or whichever GPU type comes first."""

from dataclasses import replace

from tests.core.queue.world import HOUR, World, refusal
from tests.core.values import B200, node

EITHER = {"gpu_type": "b200,h100"}


def two_types(**given):
    return World(node("h", 8), node("a", 8, B200), **given)


def type_of(world, key):
    return world.running[key].allocation.gpu_type


def hours_of(world, key):
    return round(world.running[key].item.request.seconds / HOUR, 2)


def test_a_job_takes_all_of_a_gap_and_delays_nothing():
    world = World(8)
    booking = world.submit("bob", 8, 2, in_hours=5)
    too_long = world.submit("cy", 8, 24, min_hours=6)
    key = world.start("ada", 8, 24, min_hours=2)
    assert hours_of(world, key) == 4.98  # less its grace period, to the minute
    world.run_for(8)
    assert (world.started_after(booking), world.started_after(too_long)) == (5, 7)
    assert hours_of(world, too_long) == 24


def test_a_waiting_job_shows_the_time_that_is_planned_for_it():
    world = World(8)
    world.start("bob", 8, 1)
    world.submit("bob", 8, 2, in_hours=5)
    key = world.submit("ada", 8, 24, min_hours=2)
    world.step()
    assert world.view(key).message == "No H100 is free. It is planned for 3h58m of its 1d."
    assert (world.view(key).duration_seconds, world.starts_in(key)) == (238 * 60, 1)


def test_later_requests_do_not_shorten_a_job_even_once_it_is_held():
    world = World(8)
    world.start("bob", 8, 3)
    key = world.submit("ada", 8, 10, min_hours=1)
    world.run_for(0.1)
    world.submit("bob", 8, 10)
    world.run_for(4)
    assert hours_of(world, key) == 10


def test_the_time_is_cut_to_what_a_budget_and_the_rule_on_long_work_allow():
    world = World(8, quotas={"default": {"weekly_gpu_hours": 40}})
    assert hours_of(world, world.start("ada", 8, 10, min_hours=1)) == 5
    world = World(8)
    assert hours_of(world, world.start("ada", 8, 100, min_hours=1)) == 24
    assert refusal(world.submit, "ada", 8, 100, min_hours=25).startswith("long_work")
    world = World(8)
    assert [hours_of(world, world.start("ada", 4, 100, min_hours=1)) for _ in range(2)] == [100, 24]


def test_the_first_type_named_wins_a_tie_and_the_other_takes_what_is_left():
    world = two_types()
    assert [type_of(world, world.start("ada", 8, **EITHER)) for _ in range(2)] == ["b200", "h100"]


def test_a_type_that_needs_no_preempting_or_cutting_short_wins_a_tie():
    world = two_types()
    world.start("bob", 8, gpu_type="b200", preemptible=True)
    assert type_of(world, world.start("ada", 8, **EITHER)) == "h100"
    world = two_types()
    world.submit("bob", 8, gpu_type="b200", in_hours=3)
    assert type_of(world, world.start("ada", 8, min_hours=1, **EITHER)) == "h100"


def test_a_held_start_moves_to_the_type_that_comes_free_first():
    world = two_types(queue={"hold_after": "2h"})
    world.start("bob", 8, 10, gpu_type="b200")
    world.start("cy", 8, 20, runs=4)
    key = world.submit("ada", 8, **EITHER)
    world.run_for(3)
    view = world.view(key)
    assert (view.held, view.gpu_type, world.starts_in(key)) == (True, "b200", 7)
    assert view.message.endswith("It takes b200 or h100, and b200 is expected first.")
    world.run_for(2)
    assert (type_of(world, key), world.started_after(key)) == ("h100", 4)


def test_all_ranks_get_one_type():
    world = World(node("h0"), node("h1"), node("a0", 8, B200), node("a1", 8, B200))
    world.start("bob", 8, 5, gpu_type="b200")
    world.start("bob", 8, 2)
    key = world.submit("ada", 8, nodes=2, **EITHER)
    world.run_for(3)
    assert (sorted(world.running[key].allocation.nodes), world.started_after(key)) == (["h0", "h1"], 2)


def test_each_type_has_its_own_quota():
    world = two_types(quotas={"default": {"gpus_by_type": {"b200": 4}}})
    assert [type_of(world, world.start("ada", 4, **EITHER)) for _ in range(2)] == ["b200", "h100"]
    assert refusal(world.submit, "ada", 8, **EITHER).startswith("over_quota: On b200: Your quota allows 4")


def test_a_type_is_passed_over_once_its_owner_may_no_longer_use_it():
    types = {
        "h100": {"groups": ["staff"], "node_selector": dict(node().labels)},
        "b200": {"node_selector": B200},
    }
    world = two_types(gpu_types=types, groups={"ada": ["staff"]})
    world.start("bob", 8, 2, gpu_type="b200")
    key = world.submit("ada", 8, **EITHER)
    world.people["ada"] = replace(world.people["ada"], groups=frozenset())
    world.run_for(3)
    assert (type_of(world, key), world.started_after(key)) == ("b200", 2)


def test_a_booking_is_made_on_a_type_that_is_free_then():
    world = two_types()
    world.submit("bob", 8, gpu_type="b200", in_hours=2)
    key = world.submit("ada", 8, in_hours=3, **EITHER)
    assert refusal(world.submit, "cy", 8, in_hours=4, **EITHER).startswith("cannot_book")
    world.run_for(3)
    assert (type_of(world, key), world.started_after(key)) == ("h100", 3)


def test_a_preemptible_job_takes_the_type_that_is_idle():
    world = two_types()
    world.start("bob", 8, gpu_type="b200")
    assert type_of(world, world.start("ada", 8, preemptible=True, **EITHER)) == "h100"
