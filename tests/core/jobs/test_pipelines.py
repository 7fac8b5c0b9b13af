"""Dependencies, pipelines and reruns, as decisions on values."""

import json
import random
from dataclasses import MISSING, fields
from datetime import timedelta

import pytest

from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.api.requests.pipelines import SubmitPipeline
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.dependencies import (
    Upstream,
    best_trial,
    check_placeholders,
    values_for,
    verdict,
)
from devpod_spawner.core.jobs.outcome import conclude
from devpod_spawner.core.jobs.pipelines import ancestors, ordered_steps, pipeline_outcome
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.jobs.reruns import ITSELF, Folder, reuse_of, steps_to_repeat
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from tests.core.jobs.test_attempts import rank
from tests.core.jobs.values import NOON, launch

ENDS = ("succeeded", "failed", "cancelled")
SWEEP = SubmitJob(command="t {{ lr }}", sweep={"lr": "1,2"}, best="min:loss")


def job(job_id, state="succeeded", **others):
    required = (each.name for each in fields(results.Job) if each.default is each.default_factory is MISSING)
    usual = {"id": job_id, "kind": "job", "state": state, "results": {}, "parameters": {}}
    usual |= {"output_dir": f"/outputs/{job_id}", "finished_at": NOON if state in ENDS else None}
    return results.Job(**dict.fromkeys(required) | usual | others)


def pipeline(*steps, **others):
    return ordered_steps(SubmitPipeline(steps=[{"command": "x", **step} for step in steps], **others))


def test_a_step_comes_after_the_one_above_unless_it_says_otherwise():
    steps = pipeline(
        {"name": "a"},
        {"name": "b"},
        {"name": "c", "after": []},
        {"name": "d", "after_any": ["b"]},
        after=["old"],
    )
    assert [step.after for step in steps.values()] == [["old"], ["a"], ["old"], []]
    assert ancestors(steps) == {"a": [], "b": ["a"], "c": [], "d": ["a", "b"]}


@pytest.mark.parametrize(
    ("second", "field"),
    [
        ({}, "name"),
        ({"name": "a"}, "name"),
        ({"name": "after"}, "name"),
        ({"name": "x.y"}, "name"),
        ({"name": "b", "after": ["b"]}, "after"),
        ({"name": "b", "after_any": ["c"]}, "after_any"),
        ({"name": "b", "at": "2030-01-01T00:00Z"}, "at"),
        ({"name": "b", "dry_run": True}, "dry_run"),
    ],
)
def test_a_bad_step_is_refused_by_its_place(second, field):
    with pytest.raises(Refusal) as refused:
        pipeline({"name": "a"}, second, {"name": "c"})
    assert refused.value.field == f"steps.1.{field}"


def test_a_failure_cancels_at_once_and_names_the_first_cause_down_the_chain():
    assert verdict([job("a")], [job("b", "failed")]) is None
    assert verdict([job("a")], [job("b", "running")]).reason == "dependency"
    first = verdict([job("slow", "running"), job("a", "failed", message="It exited with code 3.")], [])
    assert (first.state, first.reason) == ("cancelled", "dependency_failed")
    second = verdict([job("b", "cancelled", reason=first.reason, message=first.message)], [])
    assert second.message == "It never ran, as the job a failed. It exited with code 3."


@pytest.mark.parametrize(
    ("placeholder", "advice"),
    [
        ("prepar.output_dir", "Did you mean prepare"),
        ("prepare.outputdir", "job_id, state, output_dir"),
        ("prepare.best.output_dir", "results.NAME"),
        ("train.best.rate", "best.lr"),
        ("train.results.loss", "best.results.NAME"),
        ("blind.best.lr", "--best min:loss"),
    ],
)
def test_a_placeholder_that_would_have_no_value_is_refused_at_the_submit(placeholder, advice):
    requests = {
        "prepare": SubmitJob(command="p"),
        "train": SWEEP,
        "blind": SWEEP.model_copy(update={"best": None}),
    }
    upstream = {name: Upstream(name, True, request) for name, request in requests.items()}
    check_placeholders(SubmitJob(command="e {{ train.best.lr }} {{ prepare.results.a.b }}"), upstream)
    with pytest.raises(Refusal, match=advice):
        check_placeholders(SubmitJob(command=f"e --from={{{{ {placeholder} }}}}/x"), upstream)


def test_a_job_that_forgot_its_after_is_refused_and_a_programs_own_template_is_not():
    check_placeholders(SubmitJob(command="e '{{ user.name }}/x'", env={"T": "{{ cfg.output_dir }}"}), {})
    with pytest.raises(Refusal, match="--after prepare"):
        check_placeholders(SubmitJob(command="cd {{ prepare.output_dir }}/x && e"), {})


def test_a_job_is_told_of_one_with_a_dot_in_its_name():
    told = values_for(SubmitJob(command="e"), {"train.sbatch": job("a")}, {})
    assert told["train.sbatch.output_dir"] == "/outputs/a"


def test_the_best_trial_has_succeeded_with_a_number():
    losses = [("failed", 0), ("succeeded", "NaN"), ("succeeded", 2), ("succeeded", 1.5), ("succeeded", 1.5)]
    trials = [job(f"s-{n}", state, results={"loss": loss}) for n, (state, loss) in enumerate(losses, start=1)]
    assert [best_trial(trials, each) for each in ("min:loss", "max:loss", "max:other")] == [
        "s-4",
        "s-3",
        None,
    ]


def test_a_later_job_gets_earlier_results_as_text_or_does_not_run():
    command = "cd {{ train.best.output_dir }} && e {{ train.best.results.tag }} {{ train.best.lr }}"
    best = job("s-2", results={"tag": "a; rm x", "loss": 1}, parameters={"lr": "2"})
    sweep = job("s", kind="sweep", best="min:loss", best_trial="s-2")
    told = values_for(SubmitJob(command=command), {"train": sweep}, {"s-2": best})
    made = job_manifest(launch(command=command, after=["train"], run={"upstream": told}))
    main = made["spec"]["template"]["spec"]["containers"][0]
    assert main["args"][-1] == "cd /outputs/s-2 && e 'a; rm x' 2"
    assert next(json.loads(e["value"]) for e in main["env"] if e["name"] == "DEVPOD_UPSTREAM") == told

    ended = values_for(SubmitJob(command=command), {"train": job("s", kind="sweep", best="min:loss")}, {})
    assert (ended.state, ended.reason) == ("cancelled", "dependency_failed")
    assert "no trial that succeeded with a number for loss" in ended.message


def test_a_pipeline_ends_with_its_last_step_and_blames_the_one_that_failed():
    def outcome(*states, cancel=None):
        steps = [job(f"j{n}", state, name=f"s{n}", pipeline="p") for n, state in enumerate(states)]
        return pipeline_outcome("p", steps, cancel)

    assert outcome("queued", "queued").state == "queued"
    assert outcome("failed", "queued").state == "running"
    assert outcome("succeeded", "succeeded").exit_code == 0
    assert outcome("cancelled", "failed", "succeeded").message == "The step s1 (j1) failed."
    assert outcome("succeeded", "cancelled", cancel="Enough.").state == "cancelled"


@pytest.mark.parametrize("seed", range(30))
def test_a_rerun_keeps_no_step_that_failed_or_whose_input_is_made_anew(seed):
    dice, names = random.Random(seed), [f"s{n}" for n in range(6)]
    links = {name: dice.sample(names[:n], dice.randint(0, min(n, 2))) for n, name in enumerate(names)}
    steps = pipeline(*({"name": name, dice.choice(["after", "after_any"]): links[name]} for name in names))
    states = {name: dice.choice([*ENDS, *["succeeded"] * 4]) for name in names} | {
        dice.choice(names): "failed"
    }
    repeated = steps_to_repeat({name: job(name, states[name]) for name in names}, ancestors(steps), None)
    for name in names:
        assert (name in repeated) == (states[name] != "succeeded" or any(e in repeated for e in links[name]))


def test_failed_trials_get_new_folders_beside_the_old_ones_or_go_on_in_their_own():
    sweep, trials = job("t", kind="sweep", output_id="s"), [job("s-1"), job("t-2", "failed", output_id="s-3")]
    attempts = {"s-1": 1, "s-2": 1, "s-3": 2}
    fresh = reuse_of(sweep, trials, attempts, resume=False, failed=True)
    assert (fresh.folders, fresh.kept_trials) == ({ITSELF: Folder("s"), 2: Folder("s-4")}, ["s-1"])
    resumed = reuse_of(sweep, trials, attempts, resume=True, failed=False)
    assert resumed.folders == {ITSELF: Folder("s"), 1: Folder("s-1", 1), 2: Folder("s-3", 2)}
    with pytest.raises(Refusal, match="No trial"):
        reuse_of(sweep, trials[:1], attempts, resume=False, failed=True)
    with pytest.raises(Refusal, match="s-3 is still running"):
        reuse_of(sweep, [*trials, job("s-3", "running")], attempts, resume=False, failed=True)


def test_a_requeue_gives_the_whole_time_again_and_uses_no_retry():
    status, states, hour = JobStatus(), [], timedelta(hours=1)
    for reason in ("time_limit", "exit_code", "time_limit", "time_limit"):
        ranks = [rank(0, reason)]
        status = status.launched(1, NOON).with_ranks(ranks)
        terms = {"retries": 1, "requeues_left": 2 - status.requeued, "cancel_message": None}
        outcome = conclude(ranks, {}, status.attempts, **terms)
        status = status.concluded(outcome, {}, NOON + hour)
        states.append((outcome.state, status.already_ran // hour))
    assert states == [("queued", 0), ("queued", 1), ("queued", 0), ("failed", 1)]
    assert status.queued_at == NOON + hour


def test_a_failure_is_not_requeued_even_at_the_end_of_the_time():
    terms = {"retries": 0, "cancel_message": None, "time_left": timedelta(), "requeues_left": 1}
    assert conclude([rank(0, "exit_code")], {}, [], **terms).state == "failed"
    assert conclude([rank(0, "preempted")], {}, [], **terms).gets_new_time
