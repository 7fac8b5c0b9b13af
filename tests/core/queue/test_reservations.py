"""Held starts, bookings and preemption, case by case."""

from dataclasses import replace

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.names import STOPPED_AT
from devpod_spawner.core.queue.items import SLACK
from tests.core.queue.world import HOUR, World, order, refusal
from tests.core.values import claim, node


def test_a_held_start_yields_to_no_priority_move_or_extension():
    world = World(8, queue={"classes": {"high": {"priority": 5}}, "hold_after": "2h"})
    running, patient = world.start("ada", 8, 4), world.submit("bob", 8)
    world.run_for(1)
    assert not world.view(patient).held
    world.extend(running, 1)
    world.run_for(1)
    urgent = world.submit("cy", 8, priority="high")
    world.waiting[urgent] = replace(world.waiting[urgent], moved=1)
    assert (order(world), world.view(patient).held, world.starts_in(patient)) == ([patient, urgent], True, 3)
    assert refusal(world.extend, running, 0.5).startswith("would_delay: More time would delay the held start")


def test_a_held_start_comes_forward_when_work_ends_early():
    world = World(8, queue={"hold_after": "2h"})
    world.start("ada", 8, 24, runs=3)
    patient = world.submit("bob", 8)
    world.run_for(4)
    assert world.started_after(patient) == 3


def test_an_old_sweeps_held_starts_do_not_get_every_gpu_that_comes_free():
    world = World(8, queue={"hold_after": "2h"})
    for _ in range(60):
        world.submit("ada", 1, 24, runs=1, sweep="s")
    world.run_for(2.5)
    notebook = world.submit("bob", 1, kind="pod")
    world.run_for(1)
    assert world.started_after(notebook) == 3


@pytest.mark.parametrize("why", [{"sweep": "s", "max_parallel": 1}, {}])
def test_a_start_that_waits_for_its_owner_leaves_an_idle_node_to_others(why):
    world = World(8, 8, quotas={} if why else {"default": {"gpus": 8}}, queue={"hold_after": "2h"})
    _, second = (world.submit("ada", 8, 24, **why) for _ in range(2))
    world.run_for(3)
    assert world.view(second).held
    world.start("bob", 8, 48)


def test_a_booking_takes_the_node_that_comes_free_last():
    world = World(8, 8)
    world.start("ada", 8, 8)
    world.submit("bob", 8, in_hours=12)
    world.start("cy", 8, 24)


def test_what_went_ahead_cannot_be_extended_into_the_one_that_it_passed():
    world = World(8)
    first = world.start("ada", 4, 1.5)
    world.submit("bob", 8)
    passing = world.start("eve", 1, 0.1)
    assert "went ahead of" in refusal(world.extend, passing, 24)
    world.extend(passing, 1)
    world.extend(first, 24)


def test_a_job_that_is_stopping_is_gone_a_grace_period_after_it_was_told():
    world = World(8)
    run = world.running[world.start("ada", 8, 5)]
    told = {STOPPED_AT: world.cluster_state().at.isoformat()}
    pod = {"metadata": {"annotations": told}, "spec": {"terminationGracePeriodSeconds": 1800}}
    run.allocation = replace(run.allocation, stopping=True, pods=[pod])
    waiting = world.submit("bob", 8)
    world.run_for(0.4)
    assert world.starts_in(waiting) == 0.1


def test_one_person_cannot_book_everything():
    world = World(8, 8)
    world.submit("ada", 8, 90, in_hours=1)
    said = refusal(world.submit, "ada", 8, 24, in_hours=100)
    assert said.startswith("over_quota: You may have 800 GPU-hours booked ahead, with 720 in use")


def test_a_booking_that_is_refused_for_a_moment_keeps_its_slot_for_a_while():
    world = World(8)
    booking = world.submit("ada", 8, in_hours=1)
    other = world.submit("bob", 8, 24)
    world.waiting[booking] = replace(world.waiting[booking], stalled=Refusal("too_many_requests", "Busy."))
    world.run_for(1.1)
    assert not world.started
    world.run_for(0.2)
    assert list(world.started) == [other]


def test_a_preemptible_job_gives_up_a_disk_that_is_wanted_on_another_node():
    world = World(node("a"), node("b", labels={"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"}))
    world.claims = {"home": claim("home", mode="ReadWriteOnce")}
    booking = world.submit("ada", 8, in_hours=1, claims=["home"])
    other_type = next(name for name in world.cluster_state().capacity.catalog if name != "h100")
    spare = world.start("ada", 1, gpu_type=other_type, preemptible=True, claims=["home"])
    world.run_for(2)
    assert (world.started[booking], world.preempted, spare in world.waiting) == (
        world.began + HOUR,
        [spare],
        True,
    )


def test_a_pod_that_is_slow_to_stop_keeps_held_starts_in_their_order():
    world = World(8, queue={"hold_after": "2h"})
    slow = world.start("ada", 8, 3)
    first, second = world.submit("bob", 8, 1), world.submit("cy", 8, 1)
    world.running[slow].ends += 30 * SLACK
    world.run_for(6)
    assert world.started[first] < world.started[second]


def test_a_booking_lends_its_gpus_until_then_and_names_the_next_free_slot():
    world = World(8)
    booking = world.submit("ada", 8, 2, in_hours=5)
    long, short = world.submit("bob", 1, 6), world.submit("cy", 1, 4)
    world.step()
    assert (short in world.running, world.starts_in(long), world.view(booking).reason) == (True, 7, "booked")
    assert (
        refusal(world.extend, short, 2)
        == "would_delay: More time would delay a booking. Extend it by 59m or less."
    )
    # Its lease, then the first request in the queue, which a booking may not push back either.
    assert refusal(world.submit, "di", 8, in_hours=6).endswith(
        "The next free slot is 2026-03-02 01:02+00:00."
    )
    world.run_for(6)
    assert world.started[booking] == world.began + 5 * HOUR


def test_a_booking_moves_when_its_node_goes_and_says_when_it_cannot():
    world = World(8, 8, 8)
    first, second = (world.submit(owner, 8, in_hours=5) for owner in ("ada", "bob"))
    del world.nodes[0]
    world.step()
    assert [world.view(key).planned_nodes for key in (first, second)] == [["n2"], ["n1"]]
    world.nodes.pop()
    world.step()
    assert [world.view(key).reason for key in (first, second)] == ["booking_at_risk", "booked"]


def test_preemptible_jobs_pass_quotas_and_the_newest_makes_way():
    world = World(8, quotas={"users": {"ada": {"gpus": 0, "weekly_gpu_hours": 0}}})
    older = world.start("ada", 4, preemptible=True)
    world.run_for(1)
    newer = world.start("ada", 4, preemptible=True)
    regular = world.submit("bob", 2, 1)
    world.step()
    assert (world.preempted, world.view(regular).reason) == ([newer], "preempting")
    world.run_for(0.5)
    assert (set(world.running), world.starts_in(newer)) == ({older, regular}, 0.5)
    world.run_for(1)
    assert (set(world.running), world.preempted) == ({older, newer}, [newer])


def test_nothing_is_preempted_while_another_node_has_room():
    world = World(8, 8)
    world.start("ada", 8, preemptible=True)
    world.start("bob", 8)
    assert world.preempted == []
