"""What the metrics make of the queue and of a job's life, and what `top` makes of an allocation."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.control.meters import Meters
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.usage.metrics import JobStep, job_step, queue_figures, seconds_waited
from devpod_spawner.core.usage.top import in_order, use_view
from devpod_spawner.core.usage.utilisation import Utilisation
from tests.core.values import NOON


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def item(kind="job", booked=None, gpu_type="h100", **rest):
    return QueueItem(
        "id", kind, "gh1", None, ResourceRequest(gpu_type=gpu_type, gpus=4, nodes=2, at=booked), NOON, **rest
    )


@pytest.mark.parametrize(
    ("waiting", "seconds"),
    [
        (item(), 100),
        (item(requeued_at=at(70)), 30),
        (item(booked=at(90)), 10),
        (item(booked=at(101)), None),
        (item(sweep="s"), 100),
        (item(sweep="s", max_parallel=2), None),
    ],
)
def test_a_wait_counts_from_when_the_request_could_first_have_started(waiting, seconds):
    assert seconds_waited(waiting, at(100)) == seconds


def test_bookings_are_not_in_the_queues_length():
    items = [item(requeued_at=at(70)), item(), item(booked=at(200)), item("pod", gpu_type=None)]
    figures = queue_figures(items, at(100))
    assert figures.length == {("job", "h100"): 2, ("pod", "cpu"): 1}
    assert (figures.gpus["job", "h100"], figures.longest_wait["job", "h100"]) == (16, 100)
    assert figures.booked == {("job", "h100"): 1}


def launched(*rank_starts):
    status = JobStatus().launched(len(rank_starts), NOON)
    for rank, seconds in zip(status.ranks, rank_starts, strict=True):
        rank.started_at = None if seconds is None else at(seconds)
    return status


def ends(before, state, reason=None, seen=None):
    return job_step(before, (seen or before).concluded(Outcome(state, reason), {}, at(500)), state)


def test_a_job_has_started_once_its_last_rank_runs():
    assert job_step(JobStatus(), launched(None, None), "starting") == JobStep()
    assert job_step(launched(None, None), launched(3, None), "starting") == JobStep()
    assert job_step(launched(3, None), launched(3, 40), "running") == JobStep(started_in=40)
    assert job_step(launched(3, 40), launched(3, 40), "running") == JobStep()
    assert job_step(launched(None), launched(-0.5), "running") == JobStep(started_in=0)
    assert ends(launched(None), "succeeded", seen=launched(2)) == JobStep(2, outcome=("succeeded", ""))


def test_only_a_last_attempt_is_an_outcome():
    assert ends(launched(1), "queued", "preempted") == JobStep(restart="preempted")
    assert ends(launched(1), "queued", "exit_code") == JobStep(restart="other")
    assert ends(launched(1), "failed", "out_of_memory") == JobStep(outcome=("failed", "out_of_memory"))
    assert ends(launched(1), "failed", "anything else") == JobStep(outcome=("failed", "other"))


def test_a_launch_that_never_ran_is_a_failed_start_unless_it_was_cancelled_or_only_lacked_a_node():
    missing = "image_not_found"
    assert ends(launched(None), "failed", missing) == JobStep(None, missing, None, ("failed", missing))
    assert ends(launched(None), "cancelled", "cancelled") == JobStep(outcome=("cancelled", ""))
    assert ends(launched(None), "queued", "unplaced") == JobStep(restart="unplaced")
    refused = JobStatus().with_outcome(Outcome("failed", "cannot_start"), NOON)
    assert job_step(JobStatus(), refused, "failed") == JobStep(
        None, "cannot_start", None, ("failed", "other")
    )


def test_every_series_is_there_from_the_start_whatever_happens():
    meters = Meters()

    def series():
        samples = (each for family in meters.collect(["h100"]) for each in family.samples)
        return {(each.name, *each.labels.values()): each.value for each in samples}

    before = series()
    assert set(before.values()) == {0}
    for reason in ("idle", "expired", "stopped", "a user's own words"):
        meters.pod_stopped("h100", reason)
        meters.pod_failed_to_start("h100", reason)
    assert series().keys() == before.keys()
    assert {name: value for name, value in series().items() if value} == {
        ("devpod_culls_total", "h100", "idle"): 1,
        ("devpod_culls_total", "h100", "lease"): 1,
        ("devpod_start_failures_total", "h100", "pod", "other"): 4,
    }


POD = Allocation(
    "k", "pod", "gh1", "default", "h100", 16, ("a", "b"), NOON, None, timedelta(), False, False, [{}]
)


def test_top_has_only_the_owners_work_with_gpus_first():
    cpu, job = replace(POD, name="cpu", gpus=0), replace(POD, kind="job", started_at=at(-5))
    others, unborn = replace(POD, owner="gh2"), replace(job, pods=[])
    assert in_order([cpu, job, others, unborn, POD], "gh1") == [POD, job, cpu]


def test_history_runs_from_the_first_known_point_and_keeps_its_gaps():
    past = Utilisation()
    for seconds, percent in ((0, None), (60, 80), (70, 40), (190, 10)):
        past = past.with_sample(percent, at(seconds), 60)
    use = use_view(POD, None, past, None)
    assert (use.history, use.history_step_seconds, use.history_until) == ([60, None, 10], 60, at(240))
    assert (use.gpus, use.nodes, use.activity, use.gpu_percent) == (8, 2, "unknown", None)
    assert use_view(POD, None, Utilisation(), None).history == []
