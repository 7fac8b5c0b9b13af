"""Reservations for a class, and for a group that has bought nodes."""

from dataclasses import replace

import pytest

from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.hardware.demand import Constraints, Demand, usual_requests
from devpod_spawner.core.queue import seat_choice
from devpod_spawner.core.queue.fit import Fit, QueueCache
from tests.core.queue.windows import close, effects, own, reserve
from tests.core.queue.world import GRACE, HOUR, World, refusal

STUDENTS = [f"student{n}-" for n in range(31)]
GROUPS = {**{name: ["class"] for name in (*STUDENTS, "teacher")}, "vic": ["vision"]}


def fits(world, owner):
    state = world.cluster_state()
    choice = GpuChoice(state.capacity.catalog["h100"], 1)
    fit = Fit(state, QueueCache(world.plan), state.person(owner))
    return fit.slots_now([Demand(choice, usual_requests(choice))]) != [None]


def test_a_class_of_thirty_simply_starts_pods_on_a_cluster_with_a_long_queue():
    world = World(8, 8, 8, 8, groups=GROUPS)
    window = reserve(world, "class", 30, in_hours=10)
    assert sorted(window.seats.values()) == [6, 8, 8, 8]
    for number in range(40):
        world.submit(f"user{number}-", 1, 24)
        world.submit("teacher", 1, 24)
    world.run_for(10.1)
    assert len(world.running) == 2
    assert (fits(world, STUDENTS[0]), fits(world, "vic")) == (True, False)
    pods = [world.start(name, 1, 8, kind="pod") for name in STUDENTS[:30]]
    assert {world.running[pod].allocation.expires_at.timestamp() for pod in pods} == {window.until - GRACE}
    one_more = world.submit(STUDENTS[30], 1, 8, kind="pod")
    world.run_for(1.9)
    assert one_more not in world.started
    assert len(world.running) == 32
    assert not set(pods) & set(world.running)


def test_one_who_is_early_is_seated_as_the_class_begins_and_a_held_start_is_seated_too():
    world = World(8, groups=GROUPS, queue={"hold_after": "2h"})
    world.start("ada", 8, 3.99)
    reserve(world, "class", 2, in_hours=4)
    world.submit("bob", 8, 24, in_hours=6)
    held = world.submit("teacher", 1, 8, kind="pod")
    world.run_for(3.9)
    assert world.view(held).held
    early = world.submit(STUDENTS[0], 1, 8, kind="pod")
    world.run_for(0.1)
    assert {held, early} == set(world.running)


def test_a_members_job_has_a_seat_only_if_it_is_short_enough_and_is_never_cut():
    world = World(8, groups=GROUPS)
    reserve(world, "class", 8, in_hours=0)
    long, short = world.submit("teacher", 1, 24), world.start("teacher", 1, 1)
    assert world.view(long).reason == "reserved"
    assert world.running[short].allocation.expires_at.timestamp() == world.now + HOUR


def test_two_classes_share_a_node_and_follow_one_another():
    world = World(8, groups=GROUPS)
    reserve(world, "class", 3, in_hours=0)
    reserve(world, "vision", 4, in_hours=0)
    reserve(world, "vision", 8, in_hours=2)
    assert "Only 1 of these 2" in refusal(reserve, world, "other", 2, in_hours=1, hours=0.5)
    outsiders = [world.submit("ada", 1, 1) for _ in "ab"]
    world.start("vic", 4, 8, kind="pod")
    for name in STUDENTS[:3]:
        world.start(name, 1, 8, kind="pod")
    assert sum(each in world.running for each in outsiders) == 1


def test_a_reservation_fits_around_what_was_promised_or_names_a_time_that_does():
    world = World(8, 8)
    world.start("ada", 8, 5)
    world.submit("bob", 4, 2, in_hours=2)
    refused = refusal(reserve, world, "class", 12, in_hours=1)
    assert "Only 4 of these 12" in refused
    assert "All are free from 2026-03-01 17:01 UTC" in refused


def test_an_outsider_extends_only_up_to_a_class_that_needs_the_gpu():
    world = World(8, groups=GROUPS)
    first, second = world.start("ada", 1, 1), world.start("bob", 1, 1)
    reserve(world, "class", 7, in_hours=2)
    world.extend(first, 5)
    assert refusal(world.extend, second, 5).startswith("reserved: GPUs that it needs are reserved for class")
    assert world.extension(second).offer().most_seconds == HOUR - 60


def test_seats_move_off_a_node_that_is_closed_or_lost():
    world = World(8, 8, 4)
    window = reserve(world, "class", 8, in_hours=2)
    close(world, *window.nodes, in_hours=3)
    assert seat_choice.is_short(window, world.cluster_state())
    world.windows[window.id] = window = seat_choice.moved(window, Constraints(), [], world.cluster_state())
    assert window.seats == {"n1": 8}
    world.nodes[1] = replace(world.nodes[1], in_service=False)
    assert seat_choice.moved(window, Constraints(), [], world.cluster_state()).seats == {"n1": 4, "n2": 4}


def test_owners_have_first_call_and_others_borrow_with_preemptible_jobs():
    world = World(8, 8, groups=GROUPS)
    own(world, "vision", "n1")
    small = world.start("vic", 1, 1)
    assert world.running[small].allocation.nodes == ("n1",)
    world.start("ada", 8, 24)
    world.run_for(2)
    regular = world.submit("bob", 1, 1)
    world.step()
    assert world.view(regular).reason == "reserved"
    assert "--preemptible" in world.view(regular).message
    borrower = world.start("bob", 8, 24, preemptible=True)
    world.start("cy", 0, 1)
    owners = world.submit("vic", 8, 24)
    world.run_for(0.02)
    assert world.preempted == [borrower]
    assert owners in world.running


def test_work_that_is_on_newly_owned_nodes_runs_out_its_lease():
    world = World(8, groups=GROUPS)
    job = world.start("ada", 4, 3)
    assert effects(world, own(world, "vision", "n0")) == ([job], [])
    assert refusal(world.extend, job, 1).startswith("reserved")
    assert refusal(world.submit, "ada", 1).startswith("reserved: All the H100 nodes are reserved for vision.")
    assert refusal(own, world, "class", "n0", in_hours=9, hours=1).startswith("conflict")
    world.run_for(2.9)
    assert job in world.running


@pytest.mark.parametrize("owner", ["vic", "ada"])
def test_the_picker_finds_the_one_node_that_is_open_among_many(owner):
    world = World(*[8] * 40, groups=GROUPS)
    own(world, "vision", *(f"n{n}" for n in range(20)))
    close(world, *(f"n{n}" for n in range(40) if n not in (9, 39)), in_hours=1)
    assert fits(world, owner)


def test_a_members_sweep_gets_only_the_seats_that_the_class_has_left():
    world = World(8, groups=GROUPS)
    reserve(world, "class", 8, in_hours=1)
    for _ in range(40):
        world.submit("teacher", 1, 0.75, sweep="s")
    world.run_for(1.2)
    pods = {world.start(name, 1, 8, kind="pod") for name in STUDENTS[:6]}
    world.run_for(0.1)
    assert len(set(world.running) - pods) == 2


def test_a_lease_is_not_cut_to_the_last_minutes_of_a_class():
    world = World(8, groups=GROUPS)
    reserve(world, "class", 2, in_hours=0)
    world.run_for(1.95)
    pod = world.start(STUDENTS[0], 1, 8, kind="pod")
    assert world.running[pod].allocation.expires_at.timestamp() == world.now + 8 * HOUR
