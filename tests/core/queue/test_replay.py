"""The replay that the queue is tuned on counts what happened, and treats both sides alike."""

from collections import Counter
from itertools import accumulate

import pytest

from bench.queue import outcome
from bench.queue.cluster import Cluster
from bench.queue.first_come import FirstCome
from bench.queue.ours import Ours
from bench.queue.replay import NEVER, Replay, Request
from bench.queue.workload import GPUS, HOUR, MINUTE, WEEK, Task, workload

SIDES = {
    "ours": lambda nodes: Ours(Cluster(nodes)),
    "strict": lambda nodes: FirstCome(nodes, may_pass=False),
    "passing": lambda nodes: FirstCome(nodes, may_pass=True),
}


def play(side, *tasks, nodes=1):
    return Replay(SIDES[side](nodes)).play(tasks)


def job(gpus, hours, *, at=0, lease=None):
    return Task("job", f"user{at}", gpus, at, lease and lease * HOUR, ((0, hours * HOUR),), hours * HOUR)


def test_a_seed_gives_one_week_with_the_load_that_was_asked_for():
    tasks = workload(7, 0.5)
    assert tasks == workload(7, 0.5) != workload(8, 0.5)
    assert 0.5 <= sum(each.gpu_seconds for each in tasks if 0 <= each.arrives < WEEK) / (GPUS * WEEK) < 0.55


@pytest.mark.parametrize("side", SIDES)
def test_all_the_work_is_done_once_and_within_the_gpus(side):
    tasks = workload(7, 0.5)[:300:5]
    requests, changes, worked = play(side, *tasks, nodes=4), Counter(), 0
    for each in requests:
        changes.update({each.started: each.task.gpus, each.ended: -each.task.gpus})
        worked += each.task.gpus * sum(max(0, min(end, each.stopped) - begin) for begin, end in each.work())
    assert worked == sum(task.gpu_seconds for task in tasks)
    assert max(accumulate(change for _, change in sorted(changes.items()))) == 32


def test_a_notebook_left_overnight_is_culled_and_asked_for_again_or_else_keeps_its_gpus():
    notebook = Task("pod", "ada", 8, 0, None, ((0, HOUR), (20 * HOUR, 21 * HOUR)), 21 * HOUR)
    first, again = play("ours", notebook)
    assert (first.was_culled, first.stopped // MINUTE, again.made // MINUTE) == (True, 122, 20 * 60 + 2)
    assert [each.ended // HOUR for each in play("strict", notebook)] == [21]


def test_only_the_peer_with_passing_lets_a_long_small_job_go_first():
    tasks = job(4, 2, lease=3), job(8, 1, at=1), job(1, 9, at=2)
    assert [side for side in SIDES if not play(side, *tasks)[2].wait] == ["passing"]


def test_a_job_that_may_not_extend_into_a_held_start_goes_on_after_it():
    cut, held, rest = play("ours", job(8, 31, lease=30), job(8, 1, at=1))
    assert (cut.was_cut_short, rest.task, rest.started) == (True, cut.task, held.ended)
    assert 30 * HOUR < held.started <= held.promised < 30 * HOUR + MINUTE


def test_starting_at_once_keeps_no_promise_and_an_unknown_start_breaks_one():
    cases = [(0, 0), (5, 5), (5, 3), (5, 6), (NEVER, 1)]
    requests = [Request("r", job(1, 1), 0, promised=promised, started=at) for promised, at in cases]
    assert outcome.share_kept(outcome.that_waited(requests)) == 0.5
