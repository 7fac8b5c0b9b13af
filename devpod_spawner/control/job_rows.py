"""A job's row: reading the models that it holds, saving its state, and showing it to users."""

from collections.abc import Collection, Mapping
from datetime import datetime

from sqlalchemy.orm import Session

from devpod_spawner.control.context import Context, now
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import field_names
from devpod_spawner.core.api.results.operations import JobEvent
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.choices import listed_types
from devpod_spawner.core.jobs.events import telling_events
from devpod_spawner.core.jobs.news import news_of
from devpod_spawner.core.jobs.record import JobFacts, JobStatus
from devpod_spawner.core.jobs.warnings import warnings_of
from devpod_spawner.core.manifests.jobs.template import JobTemplate
from devpod_spawner.core.queue.allocations import blocked_by
from devpod_spawner.core.queue.explain import place_of
from devpod_spawner.core.queue.items import ResourceRequest
from devpod_spawner.core.queue.leases import seconds
from devpod_spawner.store import jobs as stored
from devpod_spawner.store import outbox
from devpod_spawner.store.models import Job


def facts_of(job: Job) -> JobFacts:
    return JobFacts.model_validate(job.facts)


def status_of(job: Job) -> JobStatus:
    return JobStatus.model_validate(job.status)


def launch_of(job: Job) -> str:
    """The name of the launch that runs, or that a queued job waits for."""
    return names.launch(job.id, job.status.get("launches", 0) + (job.state == "queued"))


def events_of_launch(context: Context, launch: str) -> list[JobEvent]:
    """What Kubernetes has said of a launch's Job and pods, as far as it still knows."""
    cluster = context.cluster
    created = filter(None, [cluster.jobs.items.get(launch)])
    objects = (*created, *cluster.launches().get(launch, []), *cluster.deleted_ranks(launch))
    nodes = {each["metadata"]["uid"]: each["spec"].get("nodeName") for each in objects}
    return telling_events(cluster.events_about(nodes), nodes, now())


async def save_states(context: Context, state: str, statuses: Mapping[Job, JobStatus]) -> None:
    """Store the jobs' new state with the notices of it, count it in the metrics, and wake whoever waits."""
    newsworthy = [
        job.id
        for job, status in statuses.items()
        if context.settings.notify.is_on
        and not job.sweep_id
        and (status.finished_at or (status.started_at and not job.status.get("started_at")))
    ]
    await context.db.run(_save, state, {job.id: status for job, status in statuses.items()}, newsworthy)
    for job, status in statuses.items():
        if job.kind == "job" and not (job.state == state == "queued" or names.is_preparation(job.id)):
            context.meters.job_changed(job.gpu_type, status_of(job), status, state)
    context.jobs_changed.notify()


def _save(session: Session, state: str, statuses: Mapping[str, JobStatus], newsworthy: list[str]) -> None:
    # By the stored rows, as a caller's may be out of date, and nothing may be told twice.
    for job in stored.among(session, newsworthy) if newsworthy else ():
        outbox.add(
            session, news_of(job.owner_id, job_view(job), facts_of(job), state, statuses[job.id]), now()
        )
    stored.save_all(session, state, statuses)


async def request_cancel(context: Context, job_ids: Collection[str], message: str) -> None:
    """Mark jobs as asked to end, and wake the loop that ends them."""
    await context.db.run(stored.request_cancel, job_ids, message)
    context.jobs_changed.notify()
    context.cluster.notify()


def check_rank(job: Job, rank: int) -> None:
    if job.kind == "sweep":
        raise Refusal("is_a_sweep", f"{job.id} is a sweep. Name one of its trials, such as {job.id}-1.")
    if job.kind == "pipeline":
        steps = ", ".join(f"{step.job} ({step.name})" for step in status_of(job).steps)
        raise Refusal("is_a_pipeline", f"{job.id} is a pipeline. Name one of its steps: {steps}.")
    if rank >= (nodes := facts_of(job).nodes):
        raise Refusal(
            "no_such_rank",
            f"Job {job.id} has {f'the ranks 0 to {nodes - 1}' if nodes > 1 else 'only rank 0'}.",
            "rank",
        )


def request_of(template: JobTemplate, **terms: object) -> ResourceRequest:
    gpus = {"gpu_type": template.gpu_type, "gpus": template.gpus, "blocked_gpus": blocked_by(template.pod)}
    return ResourceRequest.of(template.pod["spec"], interactive=template.purpose, **gpus, **terms)


def job_view(
    job: Job, waiting: results.Waiting | None = None, expires_at: datetime | None = None
) -> results.Job:
    facts, status = facts_of(job), status_of(job)
    fields = vars(facts) | vars(status)
    if waiting and job.state == "queued":
        fields |= {"reason": waiting.reason, "message": waiting.message, "queue": place_of(waiting)}
        fields["message"] = f"{waiting.message} {status.preparation_stage}".strip()
    columns = {name: getattr(job, name) for name in ("id", "kind", "state", "gpu_type", "submitted_at")}
    is_stopping = job.cancel_message or (status.launched_at and any(rank.is_doomed for rank in status.ranks))
    derived = {
        "stage": "stopping" if is_stopping and job.state in stored.ACTIVE else None,
        "sweep": job.sweep_id,
        "attempt": status.attempt,
        "ran_seconds": status.ran_seconds if job.kind == "job" else None,
        "attempt_started_at": status.attempt_started_at,
        "warnings": warnings_of(status),
        "node": status.ranks[0].node if status.ranks else None,
        "time_limit_seconds": seconds(facts.time_limit),
        "asked_time_seconds": seconds(facts.asked_time(job.gpu_type)),
        "min_time_seconds": seconds(facts.min_time),
        "gpu_choices": listed_types(facts),
        "expires_at": expires_at,
        "interactive": facts.interactive and facts.interactive.purpose,
        "pod": facts.interactive and facts.interactive.pod,
    }
    fields |= columns | derived
    return results.Job(**{name: fields[name] for name in field_names(results.Job) if name in fields})
