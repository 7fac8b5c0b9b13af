"""Maintenance windows and cordons, in the plan."""

from dataclasses import replace

from devpod_spawner.core.queue.seat_choice import is_short
from devpod_spawner.core.queue.timelines.closures import Closures
from tests.core.queue.windows import close, effects, reserve
from tests.core.queue.world import GRACE, HOUR, World, refusal
from tests.core.values import node

TAINTED = {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}


def cordon(world, number=0):
    world.nodes[number] = replace(world.nodes[number], in_service=False)


def test_long_work_waits_for_the_end_and_shorter_work_fills_the_time_before():
    world = World(8)
    close(world, "n0", in_hours=4)
    long, short, plain = world.submit("ada", 8, 8), world.submit("bob", 8, 3), world.submit("cy", 0, 8)
    world.step()
    assert list(world.running) == [short]
    assert (world.starts_in(long), world.starts_in(plain)) == (6, 6)
    assert world.view(plain).reason == "maintenance"
    assert "from 2026-03-01 16:00 UTC to 2026-03-01 18:00 UTC (planned)" in world.view(long).message
    world.run_for(7)
    assert world.started_after(long) == 6


def test_an_extension_ends_before_the_window():
    world = World(8)
    pod = world.start("ada", 1, 1, kind="pod")
    close(world, "n0", in_hours=4)
    assert refusal(world.extend, pod, 3).startswith("maintenance: Its node n0 has maintenance from")
    assert world.extension(pod).offer().most_seconds == 3 * HOUR - 60
    world.extend(pod, 2.98)
    world.run_for(5)
    assert not world.cut_short


def test_work_that_already_crosses_a_window_has_gone_as_it_begins():
    world = World(8, 8)
    gang, brief = world.start("ada", 4, 20, nodes=2), world.start("bob", 1, 1)
    assert effects(world, close(world, "n1", in_hours=4)) == ([gang], [])
    waiting = world.submit("cy", 8, 1)
    world.run_for(2)
    assert world.starts_in(waiting) == 2  # the gang's other node comes free too
    assert world.extension(gang).offer().most_seconds == 0
    world.run_for(2)
    assert list(world.cut_short) == [gang]
    assert not {gang, brief} & set(world.running)


def test_a_booking_moves_to_another_node_or_is_late():
    world = World(8, 8)
    booking = world.submit("ada", 8, 4, in_hours=3)
    [its] = world.waiting[booking].reservation.nodes
    assert effects(world, close(world, its, in_hours=4)) == ([], [])
    assert effects(world, close(world, "n0", "n1", in_hours=4)) == ([], [booking])
    world.step()
    assert (world.starts_in(booking), world.view(booking).reason) == (6, "maintenance")
    refused = refusal(world.submit, "bob", 1, 2, in_hours=3)
    assert "has maintenance" in refused
    assert "The next free slot is 2026-03-01 18:00" in refused


def test_work_without_an_end_takes_another_node_or_stays_until_the_window():
    world = World(8, 8)
    close(world, "n0", in_hours=24 * 21)
    assert {world.running[world.start("ada", 0, None, kind="pod")].allocation.nodes for _ in "abc"} == {
        ("n1",)
    }
    close(world, "n1", in_hours=2)
    pod = world.start("bob", 0, None, kind="pod")
    assert world.running[pod].allocation.nodes == ("n0",)
    close(world, "n0", in_hours=0.25)
    close(world, "n1", in_hours=0.25)
    late = world.submit("cy", 0, None, kind="pod")
    world.run_for(0.25)
    assert pod in world.cut_short
    assert world.view(late).reason == "maintenance"


def test_the_scheduler_is_kept_off_a_closed_node_and_waits_if_all_are():
    world = World(node("gpu", **TAINTED), node("a", 0, {}), node("b", 0, {}))
    close(world, "a", in_hours=1)

    def avoided(hours):
        item = world.waiting.pop(world.submit("ada", 0, hours))
        return Closures(world.cluster_state()).nodes_to_avoid(item, world.now)

    assert (avoided(0.5), avoided(8), avoided(None)) == (set(), {"a"}, {"a"})
    close(world, "b", in_hours=2)
    assert avoided(None) == set()
    job = world.submit("ada", 0, 8)
    world.step()
    assert (world.starts_in(job), world.view(job).reason) == (3, "maintenance")


def test_a_cordon_refuses_no_booking_weeks_away():
    world = World(8)
    cordon(world)
    booking = world.submit("ada", 8, 4, in_hours=24 * 21)
    world.step()
    assert world.view(booking).reason == "booked"
    assert refusal(world.submit, "bob", 1, 1, in_hours=2).startswith("cannot_book")


def test_a_node_that_is_out_is_not_expected_back():
    world = World(8)
    lab = reserve(world, "class", 2, in_hours=72)
    close(world, "n0", in_hours=0)
    world.nodes[0] = replace(world.nodes[0], in_service=False, is_out=True)
    assert refusal(world.submit, "ada", 1, 4, in_hours=24 * 21).startswith("cannot_book")
    assert refusal(reserve, world, "class", 1, in_hours=48).startswith("cannot_book")
    assert is_short(lab, world.cluster_state())
    job = world.submit("ada", 1, 4)
    assert world.step().placements[job].slot is None


def test_a_far_booking_prefers_a_node_in_service():
    world = World(8, 8)
    cordon(world)
    assert world.waiting[world.submit("ada", 8, 4, in_hours=72)].reservation.nodes == ("n1",)


def test_a_node_that_is_drained_for_its_window_is_expected_back_at_the_end():
    world = World(8)
    close(world, "n0", in_hours=0)
    cordon(world)
    job = world.submit("ada", 8, 4)
    world.step()
    assert (world.starts_in(job), world.view(job).reason) == (2, "maintenance")
    world.run_for(2 + GRACE / HOUR)
    assert (job in world.running, world.view(job).reason) == (False, "no_nodes")


def test_a_preemptible_job_crosses_a_window_only_where_no_other_node_has_room():
    world = World(8, 8)
    [fuller] = world.running[world.start("ada", 4, 1)].allocation.nodes
    close(world, fuller, in_hours=2)
    jobs = [world.start("bob", 4, hours, preemptible=True) for hours in (24, 24, 24)]
    assert [world.running[job].allocation.nodes == (fuller,) for job in jobs] == [False, False, True]
    world.run_for(4.1)
    assert list(world.cut_short) == jobs[2:]
    assert set(jobs) == set(world.running)
