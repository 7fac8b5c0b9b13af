"""Jobs that wait for others: when they may go on, and what they are told of those."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal, suggestion
from devpod_spawner.core.jobs.command import parameters_of
from devpod_spawner.core.jobs.command_text import PLACEHOLDER
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.reruns import has_failed

DEPENDENCY, DEPENDENCY_FAILED = "dependency", "dependency_failed"
SOLE = "after"
"""Another name for the job that is waited for, where there is only one."""

_ALWAYS_TOLD = ("job_id", "state", "output_dir", "best.job_id", "best.output_dir")


@dataclass(frozen=True)
class Upstream:
    """What is known, at a submit, of a job that the new one comes after."""

    id: str
    has_outputs: bool
    request: SubmitJob | None
    """None for a pipeline."""


def placeholders_about_others(request: SubmitJob) -> list[str]:
    """The placeholders, such as `prepare.output_dir`, that ask about an earlier job."""
    used = (name for text in (*request.command, *request.env.values()) for name in PLACEHOLDER.findall(text))
    own = parameters_of(request)
    return [name for name in dict.fromkeys(used) if "." in name and name not in own]


def check_placeholders(request: SubmitJob, upstream: Mapping[str, Upstream]) -> None:
    """Refuse now what would have no value when the job's turn comes, hours later."""
    for name in placeholders_about_others(request):
        job, _, asked = name.partition(".")
        is_in_command = any(name in PLACEHOLDER.findall(word) for word in request.command)
        if job in upstream:
            problem = _why_no_value(job, asked, upstream[job])
        elif not upstream:  # others, such as {{ user.name }}, may be a template of the program's own
            is_ours = asked in ("output_dir", "job_id") or asked.startswith(("best.", "results."))
            earlier = "JOB" if job == SOLE else job[:60]
            advice = f"Name the job that it waits for (--after {earlier}, or `after` in a job file)."
            problem = (
                f"This job comes after no other. {advice}"
                if is_ours and (is_in_command or job == SOLE)
                else None
            )
        else:
            others = f"It comes after: {', '.join(upstream)}."
            problem = f"This job does not come after {job[:60]}.{suggestion(job, upstream)} {others}"
        if problem:
            message = f"{{{{ {name[:100]} }}}} has no value. {problem}"
            raise Refusal("bad_command", message, "command" if is_in_command else "env")


def _why_no_value(job: str, asked: str, earlier: Upstream) -> str | None:
    request = earlier.request
    parameters = parameters_of(request) if request else set()
    offered = ["job_id", "state", *["output_dir"] * earlier.has_outputs]
    if request and request.best:
        offered += [*(f"best.{each}" for each in (*offered, *sorted(parameters))), "best.results.NAME"]
    elif parameters and asked.startswith("best."):
        return f"Tell the sweep {job} what its best trial is, such as min:loss (--best min:loss)."
    elif request and not parameters:
        offered.append("results.NAME")
    if re.sub(r"^((?:best\.)?results\.).+", r"\1NAME", asked) in offered:
        return None
    return f"Of {job}, these are known: {', '.join(offered)}."


def waiting_for(labels: Iterable[str]) -> Outcome:
    return Outcome("queued", DEPENDENCY, f"It waits for {', '.join(labels)} to end.")


def verdict(after: Sequence[results.Job], after_any: Sequence[results.Job]) -> Outcome | None:
    """Why a job goes on waiting or is cancelled, or None if it may enter the queue."""
    if failed := next((job for job in after if has_failed(job)), None):
        how = "failed" if failed.state == "failed" else "was cancelled"
        cause = failed.message if failed.reason == DEPENDENCY_FAILED else None
        return _cancelled(cause or f"It never ran, as {label(failed)} {how}. {failed.message or ''}".strip())
    pending = [job for job in (*after, *after_any) if not job.finished_at]
    return waiting_for(map(label, pending)) if pending else None


def label(job: results.Job) -> str:
    return f"the step {job.name} ({job.id})" if job.pipeline else f"the {job.kind} {job.id}"


def values_for(
    request: SubmitJob, upstream: Mapping[str, results.Job], trials: Mapping[str, results.Job]
) -> dict[str, str] | Outcome:
    """What a job is told of the earlier ones, or its end if one did not leave what it asks for.

    `trials` has the best ones of the sweeps, by id.
    """
    known: dict[str, str] = {}
    for name, job in upstream.items():
        known |= _values_of(job, f"{name}.")
        if best := trials.get(job.best_trial or ""):
            known |= {f"{name}.best.{key}": value for key, value in best.parameters.items()}
            known |= _values_of(best, f"{name}.best.")
    asked = placeholders_about_others(request) if upstream else []
    if missing := next((name for name in asked if name not in known), None):
        job = upstream[missing.partition(".")[0]]
        lack = "did not leave that in its results.json"
        if job.best and not job.best_trial:
            lack = f"has no trial that succeeded with a number for {job.best[4:]} in its results.json"
        return _cancelled(f"It never ran, as {{{{ {missing} }}}} has no value: {label(job)} {lack}.")
    told = {*asked, *(f"{name}.{each}" for name in upstream for each in _ALWAYS_TOLD)}
    return {name: value for name, value in known.items() if name in told}


def _values_of(job: results.Job, prefix: str) -> dict[str, str]:
    values: dict[str, object] = {"job_id": job.id, "state": job.state, "output_dir": job.output_dir}
    values |= {f"results.{name}": value for name, value in job.results.items()}
    return {
        prefix + name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in values.items()
        if value is not None
    }


def best_trial(trials: Iterable[results.Job], best: str) -> str | None:
    """The id of the trial that succeeded with the best result, by `min:NAME` or `max:NAME`. The first wins a tie."""
    direction, _, name = best.partition(":")
    scores = {
        trial.id: score if direction == "min" else -score
        for trial in trials
        if trial.state == "succeeded" and isinstance(score := trial.results.get(name), int | float)
    }
    return min(scores, key=scores.__getitem__, default=None)


def _cancelled(message: str) -> Outcome:
    return Outcome("cancelled", DEPENDENCY_FAILED, message)
