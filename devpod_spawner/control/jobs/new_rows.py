"""The rows of a job, a sweep or a pipeline that is being submitted."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from devpod_spawner.control.context import now
from devpod_spawner.control.job_rows import facts_of, job_view
from devpod_spawner.control.workloads import BasePod
from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.jobs import sweeps
from devpod_spawner.core.jobs.command import shown_command
from devpod_spawner.core.jobs.dependencies import waiting_for
from devpod_spawner.core.jobs.news import pipeline_notify
from devpod_spawner.core.jobs.pipelines import step_views
from devpod_spawner.core.jobs.record import JobChoice, JobFacts, JobStatus
from devpod_spawner.core.jobs.reruns import ITSELF, Folder, Reuse
from devpod_spawner.core.manifests.jobs.launch import JobLaunch, output_dir
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.terms import Terms
from devpod_spawner.core.users.people import Person
from devpod_spawner.store.models import Job

# No vowels, so that an id spells no word, and nothing that is easily misread.
_ID_LETTERS = "bcdfghjkmnpqrstvwxz"
_ID_CHARACTERS = _ID_LETTERS + "23456789"


def new_id() -> str:
    # A letter first, so that YAML and spreadsheets never take it for a number.
    return secrets.choice(_ID_LETTERS) + "".join(secrets.choice(_ID_CHARACTERS) for _ in range(8))


@dataclass(frozen=True)
class NewJob:
    """A job or a sweep to submit. Its request has its image and its disk settled."""

    base_pod: BasePod
    request: SubmitJob
    id: str = field(default_factory=new_id)
    place: int | None = None
    """Among its pipeline's steps."""
    earlier_steps: Mapping[str, str] = field(default_factory=dict)
    """The ids of those that it comes after, directly or not, by name."""
    reuse: Reuse = field(default_factory=Reuse)
    rerun_of: str | None = None


@dataclass(frozen=True)
class NewPipeline:
    """A pipeline to submit. After a rerun, some of its steps are jobs of an earlier one."""

    name: str | None
    step_ids: Sequence[str]
    rerun_of: str | None = None
    id: str = field(default_factory=new_id)


@dataclass(frozen=True)
class JobPlan:
    """A new job that has been checked, with all that follows from its request."""

    new: NewJob
    workload: Workload
    trials: dict[int, dict[str, str]]
    new_claims: list[Obj]
    first_launch: JobLaunch
    terms: Terms
    item: QueueItem
    upstream: dict[str, str]
    alternatives: "Sequence[JobPlan]" = ()
    """The same job on the other GPU types that would do."""

    @property
    def on_each_type(self) -> "list[JobPlan]":
        return [self, *self.alternatives]

    @property
    def notices(self) -> list[str]:
        return list(
            dict.fromkeys(n for each in self.on_each_type for n in each.first_launch.template.notices)
        )


def _choices(plan: JobPlan) -> list[JobChoice]:
    return [
        JobChoice(gpu_type=form.gpu_type, gpus=form.gpus, image=each.workload.image, time_limit=form.duration)
        for each, form in zip(plan.on_each_type, plan.item.request.forms, strict=True)
        if plan.item.request.is_flexible
    ]


def job_rows(plan: JobPlan, notices: list[str], digest: str, pipeline: NewPipeline | None) -> list[Job]:
    """A job's row, or a sweep's and then its trials'."""
    new, request = plan.new, plan.new.request
    person, template, snapshot, at = plan.workload.person, plan.first_launch.template, request.snapshot, now()
    after, after_any = ([plan.upstream[name] for name in each] for each in (request.after, request.after_any))
    status, choices = JobStatus(), _choices(plan)
    # Steps enter the queue one at a time, so that each counts against its owner's quota of waiting requests.
    if waits_for := [*after, *after_any] or ([pipeline.id] if pipeline and not request.at else []):
        status = JobStatus(waits_for=waits_for).with_outcome(waiting_for(waits_for), at)
    status.preparing = template.preparation is not None
    stated = status.model_dump(mode="json", exclude_defaults=True)

    def row(job_id: str, position: int, **columns: object) -> Job:
        parameters, folder = plan.trials.get(position, {}), new.reuse.folders.get(position, Folder(job_id))
        command = sweeps.trial_request(request, parameters).command
        if parameters or not plan.trials:
            command = shown_command(command, job_id, output_dir(template, folder.output_id))
        facts = JobFacts(
            name=request.name,
            owner=person.name,
            gpus=template.gpus,
            nodes=request.nodes,
            launcher=request.launcher.lower(),
            image=plan.workload.image,
            command=command,
            retries=request.retries,
            notify=request.notify,
            requeue=request.requeue,
            requeues=request.requeues if request.requeue else 0,
            output_dir=output_dir(template, folder.output_id),
            output_id=None if folder.output_id == job_id else folder.output_id,
            earlier_attempts=folder.attempts,
            snapshot=snapshot.digest if snapshot else None,
            git_commit=snapshot.git_commit if snapshot else None,
            git_dirty=bool(snapshot and snapshot.git_dirty),
            parameters=dict(parameters),
            notices=[] if parameters else notices + plan.notices,
            max_parallel=request.max_parallel,
            time_limit=plan.terms.duration,
            min_time=plan.item.request.min_duration,
            choices=choices,
            at=plan.terms.at,
            priority=plan.terms.priority,
            preemptible=request.preemptible,
            profiling=request.profiling,
            request_digest=digest,
            interactive=template.interactive,
            pipeline=pipeline.id if pipeline else None,
        )
        if position == ITSELF:
            facts.after, facts.after_any, facts.upstream = after, after_any, plan.upstream
            facts.best, facts.kept_trials, facts.rerun_of = (
                request.best,
                [*new.reuse.kept_trials],
                new.rerun_of,
            )
        counts = {"trial_counts": {"queued": len(plan.trials)}} if plan.trials and not parameters else {}
        return Job(
            id=job_id,
            owner_id=person.owner,
            position=position,
            facts=facts.model_dump(mode="json", exclude_defaults=True),
            search_text="" if parameters else " ".join([job_id, request.name or "", *command]).lower()[:4000],
            gpu_type=template.gpu_type,
            state="queued",
            status=stated | counts,
            submitted_at=at,
            **columns,
        )

    job = row(
        new.id,
        ITSELF,
        kind="sweep" if plan.trials else "job",
        request=request.model_dump(exclude={"idempotency_key"}, exclude_defaults=True),
        template=template.model_dump(),
    )
    return [job, *(row(names.trial(new.id, n), n, kind="job", sweep_id=new.id) for n in plan.trials)]


def pipeline_row(pipeline: NewPipeline, person: Person, rows: Sequence[Job], digest: str) -> Job:
    """The row that stands for a whole pipeline. `rows` has those of all its steps."""
    by_id = {row.id: row for row in rows}
    steps = [job_view(by_id[each]) for each in pipeline.step_ids]
    notices = (notice for step in steps if step.pipeline == pipeline.id for notice in step.notices)
    facts = JobFacts(
        name=pipeline.name,
        owner=person.name,
        gpus=0,
        nodes=1,
        launcher="",
        image="",
        command=[],
        retries=0,
        output_dir=None,
        notices=list(dict.fromkeys(notices)),
        request_digest=digest,
        notify=pipeline_notify([facts_of(by_id[s.id]).notify for s in steps if s.pipeline == pipeline.id]),
        step_ids=list(pipeline.step_ids),
        rerun_of=pipeline.rerun_of,
    )
    return Job(
        id=pipeline.id,
        owner_id=person.owner,
        kind="pipeline",
        facts=facts.model_dump(mode="json", exclude_defaults=True),
        search_text=f"{pipeline.id} {pipeline.name or ''}".lower(),
        state="queued",
        status=JobStatus(steps=step_views(pipeline.id, steps)).model_dump(mode="json", exclude_defaults=True),
        submitted_at=now(),
    )
