"""One person cannot take a whole GPU type for days."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core import names
from tests.core.queue.windows import own
from tests.core.queue.world import World, refusal

WEEK = 7 * 24
RULE = "One person's work of over 1d may hold 8 of the h100 GPUs"
OTHER_WAYS = (
    "Ask for 1d or less, with requeues to go on (--requeue N), or make it preemptible (--preemptible)."
)


def test_long_work_beyond_half_waits_with_its_reason_and_holds_up_nobody():
    world = World(8, 8)
    world.start("ada", 8, 48)
    second = world.submit("ada", 4, WEEK)
    world.run_for(3)
    view = world.view(second)
    assert (view.reason, world.starts_in(second)) == ("long_work", 45)
    assert view.message == f"{RULE}, with 8 in use, and this needs 4. It has room within 1d21h. {OTHER_WAYS}"
    world.start("bob", 4, WEEK)
    world.start("ada", 2, 24)
    world.start("ada", 2, WEEK, preemptible=True)
    world.run_for(46)
    assert world.started_after(second) == 48


def test_a_sweep_of_long_trials_gets_half():
    world = World(8, 8)
    for _ in range(16):
        world.submit("ada", 1, WEEK, sweep="s")
    world.run_for(WEEK - 1)
    assert len(world.running) == 8


def test_one_request_for_more_than_half_is_refused_unless_short_or_preemptible():
    world = World(8, 8)
    assert (
        refusal(world.submit, "ada", 8, 25, nodes=2)
        == f"long_work: {RULE}, and this alone needs 16. {OTHER_WAYS}"
    )
    assert refusal(world.submit, "ada", 8, 25, nodes=2, kind="pod").endswith("16. Ask for 1d or less.")
    world.submit("ada", 8, WEEK, nodes=2, preemptible=True)
    world.start("ada", 8, 24, nodes=2)


@pytest.mark.parametrize(("nodes", "most"), [([1], 1), ([2], 1), ([1, 1, 1], 1), ([8], 4), ([8, 4], 6)])
def test_half_is_rounded_down_but_a_lone_gpu_can_be_had(nodes, most):
    world = World(*nodes)
    for _ in range(sum(nodes)):
        world.submit("ada", 1, 48)
    world.step()
    assert len(world.running) == most


@pytest.mark.parametrize("rule", [{"percent": 100}, {"exempt_groups": ["staff"]}, {"after": "7d"}])
def test_the_operator_can_lift_it(rule):
    World(8, groups={"ada": ["staff"]}, queue={"long_work": rule}).start("ada", 8, WEEK)


def test_a_request_that_was_accepted_before_the_type_shrank_still_starts():
    world = World(8, 8)
    first, large = world.start("ada", 1, 30), world.submit("ada", 8, 48)
    world.nodes.pop(1 - int(world.running[first].allocation.nodes[0][1]))
    world.run_for(31)
    assert world.started_after(large) == 30


def test_the_half_is_of_what_one_can_get_and_a_group_has_all_of_its_own_nodes():
    world = World(8, 8, 8, groups={"vic": ["vision"]})
    own(world, "vision", "n1", "n2")
    assert "may hold 4 of the h100 GPUs" in refusal(world.submit, "ada", 8, WEEK)
    assert "may hold 16 of the h100 GPUs" in refusal(world.submit, "vic", 8, WEEK, nodes=3)
    assert set(world.running[world.start("vic", 8, WEEK, nodes=2)].allocation.nodes) == {"n1", "n2"}


def test_extensions_make_long_work_too():
    world = World(8, 8)
    first, second = world.start("ada", 8, 8), world.start("ada", 8, 8)
    world.extend(first, 40)
    fact = f"{RULE}, with 8 in use, and this has 8."
    assert refusal(world.extend, second, 17) == f"long_work: {fact} Extend it by 16h or less."
    assert world.extension(second).offer().most_seconds == 16 * 3600
    world.extend(second, 16)
    world.run_for(23)
    assert refusal(world.extend, second, 1) == f"long_work: {fact} It must end as planned."
    replace(world.extension(second), is_free=True).check(timedelta(hours=1))


def test_a_resize_does_not_begin_the_day_anew():
    world = World(8)
    run = world.running[pod := world.start("ada", 8, 4, kind="pod")]
    since = run.allocation.started_at - timedelta(hours=19)
    run.allocation = replace(
        run.allocation, pods=[{"metadata": {"annotations": {names.LEASED_SINCE: since.isoformat()}}}]
    )
    assert refusal(world.extend, pod, 20).endswith("Extend it by 1h or less.")


def test_a_day_is_not_long_for_a_clock_that_is_a_little_off():
    world = World(8, 8)
    run = world.running[world.start("ada", 8, 24)]
    run.allocation = replace(run.allocation, started_at=run.allocation.started_at - timedelta(seconds=3))
    world.start("ada", 8, 48)


def test_bookings_are_no_way_round():
    world = World(8, 8, queue={"booked_gpu_hours": 2000})
    world.submit("ada", 8, 30, in_hours=200)
    assert refusal(world.submit, "ada", 4, 30, in_hours=220).startswith(
        f"cannot_book: {RULE}, which is taken"
    )
    world.start("ada", 8, 20, nodes=2)
    assert refusal(world.submit, "ada", 8, 5, nodes=2, in_hours=21) == (
        "long_work: With your other bookings and running work, you would hold more than 8 of the h100 GPUs "
        "for over 1d in 2d. Book fewer GPUs or another day, or wait in the queue."
    )
    world.submit("ada", 8, 20, in_hours=21)
    for day in range(3, 6):
        world.submit("ada", 8, 8, nodes=2, in_hours=24 * day)
    assert refusal(world.submit, "ada", 8, 9, nodes=2, in_hours=24 * 4 + 9).startswith("long_work")
    world.submit("bob", 8, 9, nodes=2, in_hours=24 * 4 + 9)
