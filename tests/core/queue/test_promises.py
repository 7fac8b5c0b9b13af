"""Short work goes first, but only as far as promises allow; and the likely start."""

import json
import random
from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core.queue.explain import Explainer
from devpod_spawner.core.queue.kept_slots import plan_from, slots_to_keep
from devpod_spawner.core.queue.likely import likely_starts
from devpod_spawner.core.queue.planner import make_plan
from devpod_spawner.core.queue.recent_usage import RecentUsage
from devpod_spawner.core.usage.ledger import Ledger
from devpod_spawner.core.usage.pod_times import UsageRecord
from tests.core.queue.world import HOUR, World, order, refusal
from tests.core.values import NOON


def has_run(world, owner, gpus, *, lease, hours):
    for number, each in enumerate(hours):
        world.run_times.add(f"{owner}-{lease}-{number}", owner, gpus, lease * HOUR, each * HOUR)


def test_short_work_goes_first_within_a_fair_share():
    world = World(8)
    world.start("zed", 8)
    world.recent_usages = {"heavy": RecentUsage(900)}
    has_run(world, "cy", 8, lease=4, hours=[0.5, 0.5])
    long, short, heavy = world.submit("ada", 8, 8), world.submit("bob", 8, 1), world.submit("heavy", 8, 1)
    usually_short = world.submit("cy", 8, 4)
    notebook = world.submit("di", 8, 8, kind="pod")
    assert order(world) == [usually_short, short, notebook, long, heavy]


def test_a_request_is_passed_while_it_has_time_to_spare_and_no_further():
    world = World(8)
    world.start("zed", 8, 6, runs=2)
    patient = world.submit("ada", 8, 12)
    world.run_for(1)
    first_shown = world.view(patient).latest_start
    short = [world.submit(f"user{number}x", 8, 1) for number in range(8)]
    world.run_for(2)
    assert world.view(patient).latest_start == first_shown
    world.run_for(30)
    assert [world.started[key] < world.started[patient] for key in short] == [True] * 3 + [False] * 5
    assert world.started[patient] <= first_shown.timestamp()


def test_a_promise_outlasts_a_restart_but_not_a_higher_class():
    world = World(8, queue={"classes": {"high": {"priority": 5}}})
    world.start("zed", 8, 6)
    patient = world.submit("ada", 8, 12)
    world.run_for(1)
    world.plan = None
    short = world.submit("bob", 8, 1)
    assert order(world) == [patient, short]
    urgent = world.submit("cy", 8, 2, priority="high")
    assert (order(world)[0], world.starts_in(urgent)) == (urgent, 5)


@pytest.mark.parametrize("seed", range(3))
def test_a_restart_changes_no_slot(seed):
    chance, world = random.Random(seed), World(8, 8, 8, 8)
    for number in range(24):
        nodes, hours = chance.choice([1, 1, 1, 2, 3]), chance.choice([1, 2, 4, 8, 12])
        gpus = chance.choice([1, 4, 8]) if nodes == 1 else 8
        world.submit(f"user{number}x", gpus, hours, nodes=nodes, runs=hours * chance.choice([0.2, 1]))
        world.run_for(0.4)
        state, items = world.cluster_state(), list(world.waiting.values())
        restored = plan_from(json.loads(json.dumps(slots_to_keep(world.plan))), items, state)
        with_restart, without = (make_plan(state, items, last) for last in (restored, world.plan))
        assert slots_to_keep(with_restart) == slots_to_keep(without)
    assert len(slots_to_keep(without)) > 3


def test_an_old_backlog_with_exact_limits_lets_a_newcomer_in_and_one_request_pays():
    world = World(8)
    trials = [world.submit("ada", 1, 4) for _ in range(40)]
    world.run_for(1)
    promised = {key: each.promised for key, each in world.plan.placements.items()}
    notebook = world.submit("bob", 1, 4, kind="pod")
    world.run_for(30)
    assert world.started_after(notebook) == 4
    assert sum(world.started[key] > promised[key] for key in trials[8:]) == 1


def test_asking_for_too_little_to_go_first_does_not_pay():
    world = World(8)
    world.start("zed", 8, 6, runs=1)
    world.submit("ada", 8, 12)
    world.run_for(0.5)
    short = world.submit("bob", 8, 1)
    world.run_for(1)
    assert "went ahead of" in refusal(world.extend, short, 24)


@pytest.mark.parametrize(("free_after", "starts_after"), [(20, 21), (25, 25)])
def test_after_a_day_a_request_goes_before_shorter_ones(free_after, starts_after):
    world = World(8, queue={"long_work": {"percent": 100}})
    world.start("zed", 8, 100, runs=free_after)
    patient = world.submit("ada", 8, 12)
    world.run_for(19)
    world.submit("bob", 8, 1)
    world.run_for(8)
    assert world.started_after(patient) == starts_after


def shown(world, key):
    plan = world.step()
    view = Explainer(plan.cluster_state).view(plan.placements[key], likely=likely_starts(plan).get(key))
    times = view.likely_from, view.likely_start, view.likely_until, view.latest_start
    return [each and round((each - NOON) / timedelta(hours=1), 1) for each in times]


def test_the_likely_start_goes_by_past_runs_that_lasted_as_long():
    world = World(8)
    world.start("zed", 8, 24)
    key = world.submit("ada", 8)
    assert shown(world, key)[1:] == [24, 24, 24]
    has_run(world, "zed", 8, lease=24, hours=[1, 1, 1, 1, 5, 5])
    soonest, likely, until, latest = shown(world, key)
    assert (0 < soonest < likely < until < latest, likely, latest) == (True, 1, 24)
    world.run_for(2)
    assert shown(world, key)[1] == 5


def test_a_booking_and_a_preemptible_job_have_no_likely_start():
    world = World(8)
    world.start("zed", 8, 2)
    booking, spare = world.submit("ada", 8, 1, in_hours=5), world.submit("bob", 8, 1, preemptible=True)
    assert (shown(world, booking), shown(world, spare)) == ([None] * 3 + [5], [None] * 3 + [2])


def test_run_times_come_from_the_stored_ledger_without_preemptible_jobs():
    ran = UsageRecord("", "", "job", "ada", "j", "h100", 8, False, NOON, NOON + timedelta(hours=2))
    rows = [replace(ran, uid=key, run=key, lease_seconds=24 * HOUR - 3) for key in "ab"]
    rows += [
        replace(rows[0], uid=key, run=key, preemptible=True, ended_at=NOON + timedelta(hours=1))
        for key in "cde"
    ]
    world = World(8)
    keys = world.submit("ada", 8, 24), world.submit("bob", 1, 24), world.submit("ada", 8, 4)
    items = [world.waiting[key] for key in keys]
    run_times = Ledger(timedelta(days=1), rows).run_times
    assert [run_times.expected(each) / HOUR for each in items] == [2, 2, 4]


def test_instant_runs_do_not_put_days_of_work_first():
    world = World(8)
    world.start("zed", 8)
    has_run(world, "cy", 4, lease=96, hours=[0.01] * 20)
    long, short = world.submit("cy", 4, 96), world.submit("bob", 4, 4)
    assert order(world) == [short, long]
