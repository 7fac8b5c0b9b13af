"""From the ranks to the attempt: who is blamed, and whether the job goes again."""

from datetime import timedelta

import pytest

from devpod_spawner.core.jobs.logs import Tail
from devpod_spawner.core.jobs.outcome import MOST_FREE_RESTARTS, conclude, progress_of, sweep_outcome
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.jobs.state import RankRecord
from tests.core.jobs.values import NOON


def rank(number, reason=None, *, after=0.0, code=1, state="failed", started=True):
    return RankRecord(
        rank=number,
        state=state,
        reason=reason,
        message=reason and f"{reason}.",
        exit_code=code if started else None,
        started_at=NOON if started else None,
        ended_at=NOON + timedelta(seconds=after),
    )


def live_through(*endings, retries):
    """The job's state after each launch, where its one rank ends for these reasons."""
    status, states = JobStatus(), []
    for reason in endings:
        ranks = [rank(0, reason, started=reason not in ("unplaced", "cannot_start", "image_not_found"))]
        status = status.launched(1, NOON).with_ranks(ranks)
        outcome = conclude(
            ranks, {}, status.attempts + status.failed_launches, retries=retries, cancel_message=None
        )
        status = JobStatus.model_validate_json(status.concluded(outcome, {}, NOON).model_dump_json())
        states.append(outcome.state)
    return states, status


@pytest.mark.parametrize(
    ("ranks", "output", "blamed"),
    [
        ([rank(0, "exit_code", after=2.1), rank(1, "exit_code", after=2.0, code=3)], {}, 1),
        ([rank(0, state="stopped", code=143), rank(1, "exit_code", after=9)], {}, 1),
        (
            [rank(0, "exit_code"), rank(1, "exit_code", after=1)],
            {0: "Connection closed by peer [10.0.0.2]"},
            1,
        ),
        ([rank(0, "exit_code"), rank(1, "out_of_memory", after=1, code=137)], {}, 1),
        ([rank(0, "out_of_memory"), rank(1, "node_lost", after=50)], {}, 1),
        ([rank(0, state="stopped", started=False), rank(1, "peer_missing")], {}, 1),
        ([rank(0, state="succeeded", code=0), rank(1, "exit_code", after=5)], {}, 1),
    ],
)
def test_the_first_real_failure_is_named(ranks, output, blamed):
    outcome = conclude(ranks, output, [], retries=0, cancel_message=None)
    assert (outcome.failed_rank, outcome.exit_code) == (blamed, ranks[blamed].exit_code)
    assert outcome.message == f"Rank {blamed}: {ranks[blamed].reason}."


@pytest.mark.parametrize(
    ("endings", "retries", "attempts"),
    [
        (["exit_code"], 0, 1),
        (["exit_code", "out_of_memory", "exit_code"], 2, 3),
        (["node_lost", "node_lost", "exit_code"], 0, 3),
        (["unplaced", "node_lost", "exit_code", "node_lost", "exit_code"], 1, 4),
        (["cannot_start", "cannot_start"], 1, 0),
        (["time_limit"], 5, 1),
        (["image_not_found"], 5, 0),
        (["node_lost"] * (MOST_FREE_RESTARTS + 1), 0, MOST_FREE_RESTARTS + 1),
    ],
)
def test_only_the_jobs_own_failures_use_up_retries(endings, retries, attempts):
    states, status = live_through(*endings, retries=retries)
    assert states == ["queued"] * (len(endings) - 1) + ["failed"]
    assert (status.attempt, status.launches, status.reason) == (attempts, len(endings), endings[-1])


def test_attempts_that_a_restore_has_lost_use_no_retry():
    lost = JobStatus().skipped_to(4, 4, 1, NOON).attempts
    assert len(lost) == 3
    assert conclude([rank(0, "exit_code")], {}, lost, retries=1, cancel_message=None).state == "queued"


def test_a_job_with_no_time_left_is_not_retried():
    outcome = conclude([rank(0, "node_lost")], {}, [], retries=3, cancel_message=None, time_left=timedelta())
    assert outcome.state == "failed"


def test_a_cancel_ends_the_job_unless_it_had_already_succeeded():
    stopped, done = [rank(0, state="stopped", code=143)], [rank(0, state="succeeded", code=0)]
    outcomes = [conclude(ranks, {}, [], retries=3, cancel_message="Enough.") for ranks in (stopped, done)]
    assert [(each.state, each.exit_code) for each in outcomes] == [("cancelled", 143), ("succeeded", 0)]


def test_a_half_placed_job_is_not_running():
    ranks = [rank(0, state="running"), RankRecord(rank=1, state="starting", message="Finding a node")]
    progress = progress_of(ranks, stopping=False)
    assert (progress.state, progress.message) == ("starting", "Rank 1: Finding a node")


def test_a_failure_shows_the_blamed_ranks_last_lines():
    ranks = [rank(0, "exit_code", after=2), rank(1, "exit_code")]
    tails = {0: Tail(5, b"calm\n"), 1: Tail(9999, b"10%\r100%\n\x1b[31mValueError\x1b[0m \xff\n")}
    outcome = conclude(ranks, {}, [], retries=0, cancel_message=None)
    status = JobStatus().launched(2, NOON).with_ranks(ranks).concluded(outcome, tails, NOON)
    assert status.last_lines == ["100%", "ValueError \ufffd"]


@pytest.mark.parametrize(
    ("counts", "cancel_message", "state"),
    [
        ({"queued": 3}, None, "queued"),
        ({"queued": 2, "failed": 1}, None, "running"),
        ({"succeeded": 3}, "Late.", "succeeded"),
        ({"succeeded": 2, "cancelled": 1}, None, "failed"),
        ({"succeeded": 2, "cancelled": 1}, "Enough.", "cancelled"),
    ],
)
def test_a_sweep_ends_with_its_last_trial(counts, cancel_message, state):
    assert sweep_outcome(counts, cancel_message).state == state


@pytest.mark.parametrize(
    ("counts", "dropped", "state", "message"),
    [
        ({"succeeded": 2, "cancelled": 1}, 1, "succeeded", "You cancelled 1 of 3 trials."),
        ({"cancelled": 3}, 3, "cancelled", "You cancelled all of its trials."),
        (
            {"succeeded": 1, "cancelled": 2},
            1,
            "failed",
            "1 of 3 trials did not succeed. You cancelled 1 more.",
        ),
    ],
)
def test_only_the_trials_that_their_owner_cancels_leave_a_sweep_unharmed(counts, dropped, state, message):
    outcome = sweep_outcome(counts, None, dropped)
    assert (outcome.state, outcome.message) == (state, message)


def test_preemption_uses_no_retry_however_often_it_comes():
    times = MOST_FREE_RESTARTS + 5
    states, _ = live_through(*["preempted"] * times, "exit_code", "exit_code", retries=1)
    assert states == ["queued"] * (times + 1) + ["failed"]


def test_time_before_a_rank_runs_counts_towards_the_limit_and_pauses_double():
    def after(status, reason):
        ranks = [rank(0, reason, started=False)]
        outcome = conclude(ranks, {}, [], retries=1, cancel_message=None)
        return status.launched(1, NOON).with_ranks(ranks).concluded(outcome, {}, NOON + timedelta(hours=1))

    status, pauses = after(JobStatus(), "cannot_start"), []
    for _ in range(3):
        status = after(status, "unplaced")
        pauses.append((status.not_before - NOON).total_seconds() - 3600)
    assert (status.already_ran, pauses) == (timedelta(hours=1), [20, 40, 80])
