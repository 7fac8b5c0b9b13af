"""Pipelines: the order of their steps, and what the steps together say of the whole."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.api.requests.pipelines import SubmitPipeline
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.jobs.dependencies import DEPENDENCY_FAILED, SOLE, label
from devpod_spawner.core.jobs.outcome import Outcome

_STEP_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")


@contextmanager
def about_step(place: int | None, name: str | None) -> Iterator[None]:
    """Say which step a refusal from here is about. A job that is no step has no `place`."""
    try:
        yield
    except Refusal as refusal:
        if place is not None:
            refusal.field = ".".join(filter(None, ("steps", str(place), refusal.field)))
            refusal.message = f"In the step {name or place + 1}: {refusal.message}"
        raise


def ordered_steps(pipeline: SubmitPipeline) -> dict[str, SubmitJob]:
    """The steps by name, each with all that it waits for. As that is never a later step, there is no cycle."""
    steps: dict[str, SubmitJob] = {}
    names = [step.name for step in pipeline.steps]
    for place, step in enumerate(pipeline.steps):
        with about_step(place, step.name):
            name = _checked_name(step, names[:place])
            check_order(step, names[place:])
            if step.at and place:
                raise Refusal("bad_pipeline", "Only the first step can be booked. Leave `at` out.", "at")
            if step.dry_run or step.idempotency_key:
                key = "dry_run" if step.dry_run else "idempotency_key"
                raise Refusal("bad_pipeline", f"{key} is for the whole pipeline. Move it there.", key)
        after, after_any = step.after, step.after_any
        if steps and not step.model_fields_set & {"after", "after_any"}:
            after = [*steps][-1:]
        if steps.keys().isdisjoint([*after, *after_any]):
            after, after_any = [*after, *pipeline.after], [*after_any, *pipeline.after_any]
        steps[name] = step.model_copy(update={"after": after, "after_any": after_any})
    return steps


def check_order(step: SubmitJob, not_above: Sequence[str | None]) -> None:
    for key, named in (("after", step.after), ("after_any", step.after_any)):
        if later := next((name for name in named if name in not_above), None):
            message = f"It can come only after a step above it, which {later} is not. Change their order."
            raise Refusal("bad_pipeline", message, key)


def _checked_name(step: SubmitJob, taken: Sequence[str | None]) -> str:
    name = step.name or ""
    if not _STEP_NAME.fullmatch(name) or name == SOLE:
        message = (
            f"{quoted(name)} cannot name a step. Use a letter, then up to 39 letters, digits, _ and -, "
            f"but not the word {SOLE}."
        )
        raise Refusal("bad_pipeline", message, "name")
    if name in taken:
        raise Refusal("bad_pipeline", "An earlier step has that name. Give each its own.", "name")
    return name


def ancestors(steps: Mapping[str, SubmitJob]) -> dict[str, list[str]]:
    """For each step, those that it comes after, directly or not."""
    found: dict[str, list[str]] = {}
    for name, step in steps.items():
        direct = [each for each in (*step.after, *step.after_any) if each in found]
        found[name] = [each for each in found if each in direct or any(each in found[d] for d in direct)]
    return found


def step_views(pipeline_id: str, steps: Sequence[results.Job]) -> list[results.Step]:
    names = {job.id: job.name or job.id for job in steps}
    return [
        results.Step(
            name=names[job.id],
            job=job.id,
            state=job.state,
            stage=job.stage,
            reason=job.reason,
            after=[names.get(each, each) for each in job.after],
            after_any=[names.get(each, each) for each in job.after_any],
            reused=job.pipeline != pipeline_id,
        )
        for job in steps
    ]


def pipeline_outcome(pipeline_id: str, steps: Sequence[results.Job], cancel_message: str | None) -> Outcome:
    """A pipeline succeeds only if all its steps do. A cancel does not wait for steps of an earlier run."""
    awaited = [job for job in steps if not cancel_message or job.pipeline == pipeline_id]
    if pending := [job for job in awaited if not job.finished_at]:
        has_begun = any(job.state != "queued" for job in steps if job.pipeline == pipeline_id)
        at = next((job for job in pending if job.state != "queued"), pending[0])
        return Outcome(
            "running" if has_begun else "queued", message=f"The step {at.name} is {at.stage or at.state}."
        )
    if not (others := [job for job in steps if job.state != "succeeded"]):
        return Outcome("succeeded", exit_code=0)
    if cancel_message:
        return Outcome("cancelled", "cancelled", cancel_message, 1)
    first = next((job for job in others if job.state == "failed"), others[0])
    how = "failed" if first.state == "failed" else "was cancelled"
    message = f"T{label(first)[1:]} {how}. {first.message or ''}".strip()
    if first.state == "failed" or first.reason == DEPENDENCY_FAILED:
        return Outcome("failed", "step_failed", message, first.exit_code or 1)
    return Outcome("cancelled", "cancelled", message, 1)
