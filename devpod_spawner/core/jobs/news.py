"""What a job's owner is sent when it starts or ends. A sweep or a pipeline speaks for all its parts."""

from collections.abc import Iterator, Sequence

from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import NotifyWhen
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.jobs.dependencies import DEPENDENCY_FAILED
from devpod_spawner.core.jobs.record import JobFacts, JobStatus
from devpod_spawner.core.users.notices import plain
from devpod_spawner.core.users.outbox import LONGEST_BODY, Outgoing, is_among

_LONGEST_NAME, _LONGEST_LINE = 100, 500


def pipeline_notify(of_steps: Sequence[list[NotifyWhen] | None]) -> list[NotifyWhen] | None:
    """A pipeline is told of whenever any step asks, and never only if all say so."""
    if asked := [when for each in of_steps for when in each or () if when != "never"]:
        return list(dict.fromkeys(asked))
    return ["never"] if all(of_steps) else None


def news_of(
    owner: str, job: results.Job, facts: JobFacts, state: str, after: JobStatus
) -> Iterator[Outgoing]:
    """The notices for a change of status. `job` is as it was before."""
    # Only the parts of something else, such as trials, have a hyphen.
    if "-" in job.id or facts.pipeline or facts.interactive or job.finished_at:
        return
    news = []
    if after.started_at and not job.started_at:
        news.append(("start", "has started", [f"Follow it with: devpodctl jobs {job.id}"]))
    if after.finished_at:
        has_failed = state == "failed" or after.reason == DEPENDENCY_FAILED
        verb = "was cancelled" if state == "cancelled" else state
        news.append(("fail" if has_failed else "end", verb, list(_about_the_end(job, after))))
    name = f"{plain(facts.name, _LONGEST_NAME)} ({job.id})" if facts.name else job.id
    for occasion, verb, lines in news:
        if facts.notify is None or is_among(occasion, facts.notify):
            title = f"{job.kind.capitalize()} {name} {verb}"
            body = "\n".join(plain(line, _LONGEST_LINE) for line in lines)[:LONGEST_BODY]
            yield Outgoing(owner, occasion, title, body, f"jobs/{job.id}", facts.notify is not None)


def _about_the_end(job: results.Job, status: JobStatus) -> Iterator[str]:
    if status.message:
        yield status.message
    if status.started_at and status.finished_at:
        whole = status.finished_at - status.started_at
        yield f"It ran for {format_duration(status.ran_seconds if job.kind == 'job' else whole, rough=True)}."
    if status.trial_counts:
        yield "Trials: " + ", ".join(f"{count} {state}" for state, count in status.trial_counts.items())
    if status.best_trial:
        yield f"Best trial: {status.best_trial}"
    if status.steps:
        yield "Steps: " + ", ".join(f"{step.name} {step.state}" for step in status.steps)
    if status.results:
        yield "Results: " + ", ".join(f"{key}={value}" for key, value in status.results.items())
    yield f"More: devpodctl jobs {job.id}"
