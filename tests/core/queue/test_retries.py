"""A job's retry keeps off the nodes that have just failed it."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.jobs.state import RankRecord
from devpod_spawner.core.queue.retries import AVOIDED_FOR, avoiding_failed_nodes
from tests.core.queue.windows import own
from tests.core.queue.world import World
from tests.core.values import NOON, node


def retry(world, gpus, failed_on, minutes_ago=0, **request):
    key = world.submit("ada", gpus, **request)
    item = replace(world.waiting[key], failed_on=failed_on, requeued_at=NOON - timedelta(minutes=minutes_ago))
    world.waiting[key] = avoiding_failed_nodes(item, world.cluster_state())
    world.step()
    return key


def test_it_waits_for_another_node_but_not_for_ever():
    world = World(8, 8)
    world.start("bo", 8)
    [free] = {"n0", "n1"} - set(world.running["bo0"].allocation.nodes)
    assert world.starts_in(key := retry(world, 1, (free,))) == 8
    assert f"It avoids {free}, where it has just failed." in world.view(key).message
    assert retry(world, 1, (free,), minutes_ago=60) in world.running


@pytest.mark.parametrize(
    ("nodes", "gpus", "ranks", "failed_on", "runs_on"),
    [
        ((8, 8, 8), 8, 1, ("n0", "n1"), {"n2"}),
        ((8, 8), 8, 1, ("n0", "n1"), {"n1"}),
        ((8, 8, 8), 8, 2, ("n1", "n0"), {"n0", "n2"}),
        ((8, 8), 8, 2, ("n0",), {"n0", "n1"}),
        ((8, 4), 8, 1, ("n0",), {"n0"}),
        ((8, node("away", ready=False)), 1, 1, ("n0",), {"n0"}),
        ((8, 8), 0, 1, ("n0",), {"n1"}),
        ((8,), 0, 1, ("n0",), {"n0"}),
    ],
)
def test_it_avoids_as_many_as_it_can_do_without(nodes, gpus, ranks, failed_on, runs_on):
    world = World(*nodes)
    assert set(world.running[retry(world, gpus, failed_on, nodes=ranks)].allocation.nodes) == runs_on


def test_it_does_not_wait_for_a_node_that_another_group_owns():
    world = World(8, 8)
    own(world, "vision", "n1")
    assert retry(world, 1, ("n0",)) in world.running


def test_only_the_failed_ranks_node_is_blamed_and_not_for_a_preemption_or_an_old_failure():
    status = JobStatus()
    for minutes, name, reason in [
        (0, "a", "exit_code"),
        (50, "b", "node_lost"),
        (60, "c", "preempted"),
        (70, "d", "exit_code"),
    ]:
        at = NOON + timedelta(minutes=minutes)
        ranks = [
            RankRecord(rank=n, state="failed", node=on, started_at=at) for n, on in enumerate(["good", name])
        ]
        status = (
            status.launched(2, at)
            .with_ranks(ranks)
            .concluded(Outcome("queued", reason, failed_rank=1), {}, at)
        )
    assert status.failed_on(AVOIDED_FOR) == ("d", "b")
