"""From pods to the state of each rank."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.outcome import progress_of
from devpod_spawner.core.jobs.state import RankRecord, Surroundings, follow_rank
from devpod_spawner.core.pods.progress import Progress
from tests.core.jobs.values import NOON, gpu_node, rank_pod, settings

AROUND = Surroundings({"a": gpu_node("a")}, settings().jobs, NOON + timedelta(minutes=5), NOON)
STOPPING = replace(AROUND, stopping=True)
PULLING = Progress("image", "Pulling the image")
THROTTLED = Progress("image", "Still pulling the image", is_retrying=True)
BUSY_STORAGE = Progress("disks", "Still creating the disk", is_retrying=True)
JUST_BEGUN = Progress("image", "Starting the containers", has_just_begun=True)
NEW = RankRecord(rank=0, state="starting")
RUNNING = RankRecord(rank=0, state="running", node="a", pod="pod", started_at=NOON)

BY_ITSELF = {"at": NOON.timestamp() + 1.5, "signalled": False}
ON_SIGTERM = BY_ITSELF | {"signalled": True}
DEADLINE = {"phase": "Failed", "reason": "DeadlineExceeded"}
STOPPED_BY_THE_HUB = {"status": DEADLINE, "spec": {"activeDeadlineSeconds": 1}}
DRAINED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]}
EVICTED = {
    "phase": "Failed",
    "reason": "Evicted",
    "conditions": [
        {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "TerminationByKubelet",
            "message": "Low on storage",
        }
    ],
}


@pytest.mark.parametrize(
    ("pod", "state", "reason", "exit_code"),
    [
        (rank_pod(code=0, report=BY_ITSELF), "succeeded", None, 0),
        (rank_pod(code=3, report=BY_ITSELF), "failed", "exit_code", 3),
        (rank_pod(code=137, killed_for="OOMKilled"), "failed", "out_of_memory", 137),
        (rank_pod(code=1, report=BY_ITSELF | {"reason": "out_of_memory"}), "failed", "out_of_memory", 1),
        (rank_pod(code=78, report=BY_ITSELF | {"reason": "peer_missing"}), "failed", "peer_missing", 78),
        (rank_pod(code=143, report=ON_SIGTERM, status=DEADLINE), "failed", "time_limit", 143),
        # Saving a checkpoint and exiting 0 does not mean that the work is done.
        (rank_pod(code=0, report=ON_SIGTERM, status=DEADLINE), "failed", "time_limit", 0),
        (rank_pod(code=0, report=ON_SIGTERM, status=DRAINED, deleted=True), "failed", "node_lost", 0),
        (rank_pod(code=0, report=ON_SIGTERM, deleted=True), "failed", "deleted", 0),
        (rank_pod(code=0, report=ON_SIGTERM, **STOPPED_BY_THE_HUB), "stopped", None, 0),
        (rank_pod(code=137, **STOPPED_BY_THE_HUB), "stopped", None, 137),
        (rank_pod(code=137, status=EVICTED), "failed", "evicted", 137),
        # What came after the command's own end changes nothing.
        (rank_pod(code=3, report=BY_ITSELF, **STOPPED_BY_THE_HUB), "failed", "exit_code", 3),
        (rank_pod(code=0, report=BY_ITSELF, status=DRAINED, deleted=True), "succeeded", None, 0),
        (rank_pod(code=2, report="{ the job's own scribble"), "failed", "exit_code", 2),
    ],
)
def test_an_ended_pod_gives_the_cause(pod, state, reason, exit_code):
    rank = follow_rank(RUNNING, pod, PULLING, AROUND)
    assert (rank.state, rank.reason, rank.exit_code) == (state, reason, exit_code)


def test_out_of_memory_names_the_limit_and_the_exit_code():
    rank = follow_rank(RUNNING, rank_pod(code=137, killed_for="OOMKilled"), PULLING, AROUND)
    assert "out of memory at its limit of 2 GiB (exit code 137)" in rank.message


def test_a_drained_rank_dooms_the_attempt_but_keeps_its_grace_period():
    rank = follow_rank(RUNNING, rank_pod(status=DRAINED, deleted=True), PULLING, AROUND)
    assert (rank.state, rank.is_doomed) == ("running", True)
    gone = follow_rank(rank, None, None, STOPPING)
    assert (gone.state, gone.reason) == ("failed", "node_lost")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ({"a": gpu_node("a")}, "deleted"),
        ({"a": gpu_node("a", in_service=False)}, "node_lost"),
        ({}, "node_lost"),
    ],
)
def test_a_pod_that_went_while_the_hub_was_down_is_judged_by_its_node(nodes, reason):
    assert follow_rank(RUNNING, None, None, replace(AROUND, nodes=nodes)).reason == reason


@pytest.mark.parametrize(
    ("silent_for", "stopping", "state"), [(59, False, "running"), (60, False, "failed"), (1, True, "failed")]
)
def test_a_silent_node_is_given_time_unless_the_peers_have_failed(silent_for, stopping, state):
    node = gpu_node("a", in_service=False, down_since=AROUND.now - timedelta(seconds=silent_for))
    around = replace(AROUND, nodes={"a": node}, stopping=stopping)
    assert follow_rank(RUNNING, rank_pod(), PULLING, around).state == state


@pytest.mark.parametrize(
    ("node", "start", "minutes", "state", "reason"),
    [
        ("a", PULLING, 90, "starting", None),
        ("a", THROTTLED, 59, "starting", None),
        ("a", THROTTLED, 61, "failed", "start_timeout"),
        (None, BUSY_STORAGE, 35, "starting", None),
        (None, BUSY_STORAGE, 61, "failed", "start_timeout"),
        (None, Progress("node", "Waiting", is_gated=True), 600, "starting", None),
        (None, PULLING, 14, "starting", None),
        (None, PULLING, 16, "failed", "unplaced"),
        (None, Refusal("unschedulable", "No node"), 1, "failed", "unplaced"),
        ("a", Refusal("image_not_found", "No image"), 1, "failed", "image_not_found"),
    ],
)
def test_a_rank_that_has_not_started(node, start, minutes, state, reason):
    around = replace(AROUND, now=NOON + timedelta(minutes=minutes))
    rank = follow_rank(NEW, rank_pod(node=node, started=False), start, around)
    assert (rank.state, rank.reason) == (state, reason)


def test_a_rank_has_a_log_from_the_kubelets_event_and_runs_once_its_status_says_so():
    begun = follow_rank(NEW, rank_pod(started=False), JUST_BEGUN, AROUND)
    assert (begun.state, begun.started_at) == ("starting", AROUND.now)
    assert progress_of([begun], stopping=False).state == "starting"
    later = replace(AROUND, now=AROUND.now + timedelta(seconds=1))
    assert follow_rank(begun, rank_pod(started=False), JUST_BEGUN, later) == begun
    shown = follow_rank(begun, rank_pod(), PULLING, later)
    assert (shown.state, shown.started_at) == ("running", NOON)


def test_a_rank_that_has_just_begun_gets_its_grace_period_and_keeps_its_log():
    assert follow_rank(NEW, rank_pod(started=False), JUST_BEGUN, STOPPING).state == "running"
    begun = follow_rank(NEW, rank_pod(started=False), JUST_BEGUN, AROUND)
    gone = follow_rank(begun, rank_pod(started=False, deleted=True), None, AROUND)
    assert (gone.state, gone.reason, gone.started_at) == ("failed", "deleted", AROUND.now)


def test_a_rank_whose_pod_is_yet_to_be_made_waits_only_while_its_job_exists():
    assert follow_rank(NEW, None, None, AROUND).state == "starting"
    assert follow_rank(NEW, None, None, replace(AROUND, job_is_alive=False)).reason == "deleted"


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ({"loss": 0.5, "best": True, "step": 3, "note": "ok"},) * 2,
        ({"nested": {"a": 1}}, {}),
        ({"loss": float("nan")}, {}),
        ({"note": "\0"}, {}),
        ([1], {}),
    ],
)
def test_only_flat_finite_results_are_kept(written, kept):
    rank = follow_rank(RUNNING, rank_pod(code=0, report=BY_ITSELF | {"results": written}), PULLING, AROUND)
    assert (rank.state, rank.results) == ("succeeded", kept)


@pytest.mark.parametrize(
    ("around", "reason"), [({"preempted": True}, "preempted"), ({"expires_at": AROUND.now}, "time_limit")]
)
def test_a_rank_that_must_go_has_not_succeeded_unless_it_finished_first(around, reason):
    told = follow_rank(RUNNING, rank_pod(), PULLING, replace(AROUND, **around))
    assert (told.state, told.reason) == ("running", reason)
    ends = [
        follow_rank(told, rank_pod(code=0, report=report, **STOPPED_BY_THE_HUB), None, STOPPING)
        for report in (ON_SIGTERM, BY_ITSELF)
    ]
    assert [(rank.state, rank.reason) for rank in ends] == [("failed", reason), ("succeeded", None)]
