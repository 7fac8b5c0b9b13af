"""A job that runs again, or runs edited code, says so, and its times are those of its attempts."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.client.cli.jobs import reports
from devpod_spawner.client.models import Job as ClientJob
from devpod_spawner.control.job_rows import job_view
from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import adapter
from devpod_spawner.core.jobs.outcome import conclude
from devpod_spawner.core.jobs.record import JobFacts, JobStatus
from devpod_spawner.core.jobs.state import follow_rank
from devpod_spawner.core.jobs.warnings import notices_of_attempt
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from devpod_spawner.store.models import Job
from tests.core.jobs.test_attempts import rank
from tests.core.jobs.test_ranks import BY_ITSELF, ON_SIGTERM, PULLING, RUNNING, STOPPED_BY_THE_HUB, STOPPING
from tests.core.jobs.values import NOON, launch, rank_pod


def ended(status, one_rank, *, sweep=None, **terms):
    """Returns the status after an attempt that the hub saw end a day late, its state and its notices."""
    status = status.launched(1, NOON).with_ranks([one_rank])
    outcome = conclude([one_rank], {}, status.attempts, **{"retries": 0, "cancel_message": None} | terms)
    notices = notices_of_attempt("gh1", "job", sweep, status, outcome)
    return status.concluded(outcome, {}, NOON + timedelta(days=1)), outcome.state, notices


def as_the_client_sees(status, state):
    described = {"name": None, "owner": "ada", "launcher": "plain", "image": "i", "command": ["x"]}
    facts = JobFacts(**described, gpus=0, nodes=1, retries=0, output_dir=None).model_dump(mode="json")
    row = Job(id="job", kind="job", state=state, facts=facts, status=status.model_dump(), submitted_at=NOON)
    return ClientJob.from_json(adapter(results.Job).dump_python(job_view(row), mode="json", warnings="error"))


def test_a_job_that_ran_again_says_so_and_counts_only_its_attempts():
    status, state, [notice] = ended(JobStatus(), rank(0, "node_lost", after=23))
    assert (state, notice.kind, as_the_client_sees(status, state).warnings) == ("queued", "requeued", [])
    later = replace(rank(0, state="succeeded", code=0, after=660), started_at=NOON + timedelta(seconds=656))
    status, state, notices = ended(status, later)
    job = as_the_client_sees(status, state)
    assert (reports.outcome(job), notices) == ("Job job succeeded after 27s and 2 attempts.", [])
    assert [each.cells()["Ran"] for each in job.attempts] == ["23s", "4s"]
    assert "ran again from the start, in the same output folder" in job.warnings[0]


@pytest.mark.parametrize("reason", ["node_lost", "preempted"])
def test_without_requeue_a_command_that_has_begun_never_runs_again_after_an_interruption(reason):
    _, state, [notice] = ended(JobStatus(), rank(0, reason), requeue=False, retries=3)
    assert (state, notice.kind) == ("failed", reason)
    assert ended(JobStatus(), rank(0, reason, started=False), requeue=False)[1] == "queued"
    assert ended(JobStatus(), rank(0, "exit_code"), requeue=False, retries=3)[1] == "queued"


def test_a_sweeps_owner_is_told_once():
    assert [each.once for each in ended(JobStatus(), rank(0, "node_lost"), sweep="s")[2]] == ["s/requeued"]
    assert ended(JobStatus(), rank(0, "preempted"), sweep="s")[2] == []


def test_edited_code_is_in_the_result_and_in_a_notice():
    done = follow_rank(
        RUNNING, rank_pod(code=0, report=BY_ITSELF | {"edited": "train.py"}), PULLING, STOPPING
    )
    status, state, [notice] = ended(JobStatus(), done)
    assert notice.kind == "code_edited"
    assert as_the_client_sees(status, state).warnings[0].startswith("train.py changed after the job was")


def test_a_rank_that_is_deleted_at_a_cancel_and_exits_0_has_not_succeeded():
    pod = rank_pod(code=0, report=ON_SIGTERM, deleted=True)
    assert follow_rank(RUNNING, pod, PULLING, STOPPING).state == "stopped"


def test_a_pod_that_ends_ahead_of_its_containers_status_keeps_its_exit_code():
    early = rank_pod(**STOPPED_BY_THE_HUB)
    waiting = follow_rank(RUNNING, early, PULLING, STOPPING)
    assert not waiting.is_over
    assert follow_rank(waiting, rank_pod(code=137, **STOPPED_BY_THE_HUB), PULLING, STOPPING).exit_code == 137
    much_later = replace(STOPPING, now=STOPPING.now + timedelta(minutes=1))
    assert follow_rank(waiting, early, PULLING, much_later).state == "stopped"


def test_only_a_job_with_no_snapshot_is_told_when_it_was_submitted():
    def told(**asked):
        pod = job_manifest(launch(run={"submitted_at": NOON}, **asked))["spec"]["template"]
        variables = {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}
        return variables.get("DEVPOD_SUBMITTED_AT")

    assert (float(told()), told(snapshot={"digest": "0" * 64})) == (NOON.timestamp(), None)
