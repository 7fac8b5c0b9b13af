"""Quotas and budgets in the queue, case by case."""

from devpod_spawner.core.queue import checks
from tests.core.queue.world import World, refusal


def test_a_budget_is_planned_only_some_weeks_ahead():
    world = World(8, quotas={"default": {"weekly_gpu_hours": 200}})
    trials = [world.submit("ada", 8, 24, sweep="s") for _ in range(20)]
    world.step()
    assert "no room for this in the next 8 weeks" in world.view(trials[-1]).message


def test_a_quota_names_the_limit_the_use_and_when_it_frees_and_holds_up_nobody_else():
    world = World(8, groups={"ada": ["lab"], "bob": ["lab"]}, quotas={"groups": {"lab": {"gpus": 4}}})
    world.start("ada", 4, 2)
    over = world.submit("bob", 4)
    world.start("cy", 4, 24)
    assert world.view(over).message == (
        "The quota of the group lab allows 4 GPUs at once, with 4 in use, and this needs 4. It has room within 2h."
    )
    assert refusal(world.submit, "bob", 8).startswith("over_quota: The quota of the group lab")


def test_dev_pods_have_their_own_lower_caps():
    world = World(8, quotas={"default": {"gpus": 8, "pod_gpus": 2, "pods": 2}})
    assert "2 GPUs at once in dev pods" in refusal(world.submit, "ada", 4, kind="pod")
    world.start("ada", 4)
    world.start("ada", 1, kind="pod")
    world.start("ada", 0, None, kind="pod")
    third = world.submit("ada", 0, None, kind="pod")
    world.step()
    assert world.view(third).message.startswith("Your quota allows 2 dev pods at once, with 2 in use")


def test_a_weekly_budget_counts_leases_gives_back_what_is_unused_and_renews_on_monday():
    world = World(8, quotas={"default": {"weekly_gpu_hours": 20}})
    assert "Ask for 2h30m or less" in refusal(world.submit, "ada", 8, 3)
    running = world.start("ada", 2, 8, runs=1)
    assert refusal(world.extend, running, 3).startswith("weekly_budget")
    second = world.submit("ada", 2, 8)
    world.step()
    assert (world.view(second).reason, world.starts_in(second)) == ("weekly_budget", 12)
    world.run_for(1)
    third = world.submit("ada", 2, 8)
    world.run_for(12)
    assert (world.started_after(second), world.started_after(third)) == (1, 12)


def test_a_sweep_counts_as_one_waiting_request_and_keeps_to_its_width():
    world = World(8, quotas={"default": {"waiting": 2}})
    trials = [world.submit("ada", 1, 1, sweep="s", max_parallel=2) for _ in range(5)]
    world.step()
    world.step()
    assert (len(world.running), world.view(trials[2]).reason, world.starts_in(trials[4])) == (
        2,
        "max_parallel",
        2,
    )
    item = world.waiting[trials[2]]
    checks.check_may_wait(item, list(world.waiting.values()), world.cluster_state())
    world.submit("ada", 8)
    assert refusal(
        checks.check_may_wait, item, list(world.waiting.values()), world.cluster_state()
    ).startswith(
        "too_many_waiting: This would have to wait. Your quota allows 2 waiting requests, with 2 in use."
    )
