"""Pipelines, reruns and requeues, from a laptop and with no dev pod."""

import json
from contextlib import chdir

import pytest

from tests.support.jobs import finished, log_of, read_job, submit

TWO_STEPS = """\
name: nightly
snapshot: false
steps:
  - name: train
    command: |
      echo "attempt $DEVPOD_ATTEMPT" >> {{ output_dir }}/progress
      test -n "$FIXED"
  - name: evaluate
    command: [cat, "{{ train.output_dir }}/progress"]
"""
WITH_A_SWEEP = """\
steps:
  - name: prepare
    command: echo corpus > {{ output_dir }}/data
  - name: train
    sweep: {loss: [1, 2]}
    best: min:loss
    command: |
      test {{ loss }} = 2 || test -n "$FIXED"
      cp {{ prepare.output_dir }}/data model
      echo '{"loss": {{ loss }}}' > {{ output_dir }}/results.json
  - name: evaluate
    command: |
      cat {{ prepare.output_dir }}/data {{ train.best.output_dir }}/workdir/model
      echo best {{ train.best.loss }} of $(ls {{ train.output_dir }}/*/results.json | wc -l)
"""


def ctl_json(user, *arguments, **options):
    return json.loads(user.ctl(*arguments, "--json", **options).stdout)


def test_a_failed_step_cancels_the_next_and_a_rerun_resumes_it(user):
    first = ctl_json(user, "run", "-f", "-", "--detach", input=TWO_STEPS)
    train, evaluate = (step["job"] for step in first["steps"])
    assert read_job(user, evaluate)["reason"] == "dependency"
    assert finished(user, first["id"])["reason"] == "step_failed"
    cancelled = read_job(user, evaluate)
    assert (cancelled["state"], cancelled["reason"]) == ("cancelled", "dependency_failed")
    assert f"the step train ({train}) failed" in cancelled["message"]

    again = ctl_json(user, "rerun", first["id"], "--resume", "--env", "FIXED=1")
    resumed, last = (step["job"] for step in again["steps"])
    assert read_job(user, resumed)["output_dir"] == read_job(user, train)["output_dir"]
    assert log_of(user, last) == "attempt 1\nattempt 2\n"


@pytest.mark.slow
def test_a_pipeline_outlasts_a_restart_and_repeats_only_its_failed_trial(sandbox, user, tmp_path):
    (tmp_path / "pipeline.yaml").write_text(WITH_A_SWEEP)
    with chdir(tmp_path):
        first = ctl_json(user, "run", "-f", "pipeline.yaml", "--detach")
        sandbox.restart_hub()
        states = [step["state"] for step in finished(user, first["id"])["steps"]]
        assert states == ["succeeded", "failed", "cancelled"]

        again = ctl_json(user, "rerun", first["id"], "--env", "FIXED=1")
        prepare, train, evaluate = again["steps"]
        assert (prepare["reused"], prepare["job"]) == (True, first["steps"][0]["job"])
        assert read_job(user, train["job"])["trial_counts"] == {"succeeded": 1}
        assert log_of(user, evaluate["job"]) == "corpus\ncorpus\nbest 1 of 2\n"
        user.ctl("fetch", again["id"], "all")
    assert (tmp_path / "all/prepare/data").read_text() == "corpus\n"
    assert len(list(tmp_path.glob("all/train/*/results.json"))) == 2


@pytest.mark.slow
def test_a_job_goes_on_after_its_time_limit(user):
    script = (
        'cd "$DEVPOD_OUTPUT_DIR"; cat saved && exit; trap "echo half > saved; exit" TERM; sleep 600 & wait'
    )
    job = finished(user, submit(user, script, duration="20s", requeue=3))
    assert (job["state"], job["attempts"][0]["reason"]) == ("succeeded", "time_limit")
    assert job["requeued"] == len(job["attempts"]) - 1
    assert log_of(user, job["id"], attempt=job["attempt"]) == "half\n"


@pytest.mark.slow
def test_reruns_take_a_new_job_to_wait_for_and_a_scripts_new_arguments(user, tmp_path):
    def rerun(*words):
        return json.loads(user.ctl("rerun", "--detach", "--json", *words).stdout)

    first = submit(user, "false", name="data")
    whole = ctl_json(user, "run", "-f", "-", "--detach", "--after", "data", input=TWO_STEPS)
    assert finished(user, whole["id"])["state"] == "failed"
    mended = rerun(first, "--", "true")["id"]
    again = rerun(whole["id"], "--after", "data")
    train, evaluate = (step["job"] for step in again["steps"])
    assert [read_job(user, each)["after"] for each in (train, evaluate)] == [[mended], [train]]
    user.ctl("cancel", again["id"])

    (script := tmp_path / "a.sbatch").write_text("#SBATCH --array=1-2 -n1\ntrue")
    sweep = ctl_json(user, "run", "-f", str(script), "--detach", "--no-snapshot")["id"]
    user.ctl("cancel", sweep)
    script.write_text("#SBATCH --array=1-2\ntrue")
    again = rerun(sweep, "--resume", "-f", str(script))["id"]
    user.ctl("cancel", again)
    assert "SLURM_NTASKS_PER_NODE" not in user.api.get(f"jobs/{again}/request").json()["env"]
    assert rerun(again, "--", "--lr", "1")["command"] == ["sbatch", "a.sbatch", "--lr", "1"]
