"""Submitting jobs, and reading and cancelling them. `JobRunner` does the rest."""

import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC

from devpod_spawner.cluster.api import JOBS, QuotaFull
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.job_rows import check_rank, facts_of, job_view, launch_of, request_of, status_of
from devpod_spawner.control.jobs.launchers import launcher_named
from devpod_spawner.control.jobs.launches import try_pod_of
from devpod_spawner.control.jobs.runner import JobRunner
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.storage.disks import Disks, provide_shared
from devpod_spawner.control.workloads import BasePod, plan_workload
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import ListJobs, SubmitJob
from devpod_spawner.core.errors import Refusal, StillStarting
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.images.builds import BuildNeeds
from devpod_spawner.core.jobs import sweeps
from devpod_spawner.core.jobs.command import shown_command
from devpod_spawner.core.jobs.record import JobFacts, job_terms_again
from devpod_spawner.core.manifests.job import job_template
from devpod_spawner.core.manifests.job_launch import JobLaunch, companions, job_manifest, output_dir
from devpod_spawner.core.manifests.masking import masked
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, has_ended, name_of
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.leases import backstop, lease_rule
from devpod_spawner.core.queue.scheduling_gates import gated_facts
from devpod_spawner.core.queue.terms import Terms, settle_terms
from devpod_spawner.core.storage.disks import claim_manifest
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job

# No vowels, so that an id spells no word, and nothing that is easily misread.
_ID_LETTERS = "bcdfghjkmnpqrstvwxz"
_ID_CHARACTERS = _ID_LETTERS + "23456789"


@dataclass(frozen=True)
class _Plan:
    job_id: str
    workload: Workload
    trials: list[dict[str, str]]
    new_claims: list[Obj]
    first_launch: JobLaunch
    terms: Terms
    item: QueueItem


class Jobs:
    """What users and admins do with jobs: preview, submit, read and cancel."""

    def __init__(self, context: Context, disks: Disks, ssh: Ssh, queue: Queue, runner: JobRunner) -> None:
        self._context, self._cluster, self._db = context, context.cluster, context.db
        self._disks, self._ssh, self._queue, self.runner = disks, ssh, queue, runner

    async def preview(self, base_pod: BasePod, request: SubmitJob) -> results.DryRun:
        plan = await self._plan(base_pod, request, ticket_key="")
        try:
            self._check_selector(request, plan.workload)
            place, warnings = await self._queue.preview(plan.item)
        except Refusal as refusal:
            place, warnings = Pin(), [refusal.message]
        job = job_manifest(plan.first_launch, place.nodes, place.tolerations, place.node_selector)
        manifests = [*plan.new_claims, job, *companions(plan.first_launch, job)]
        return results.DryRun(
            manifests=masked(manifests),
            warnings=[*warnings, *base_pod.notices, *plan.first_launch.template.notices],
        )

    async def repeated(self, owner: str, request: SubmitJob) -> results.Job | None:
        """The job that an earlier submit with this idempotency key made."""
        earlier = await self._db.run(stored.with_key, owner, request.idempotency_key)
        return self._view(_same_request(earlier, _digest(request))) if earlier else None

    async def submit(
        self, base_pod: BasePod, request: SubmitJob, as_sent: SubmitJob, *, notices_first: bool = False
    ) -> results.Job | results.DryRun:
        """Check and store a job. `request` is `as_sent` with its image and its disk settled.

        With `notices_first`, a job that would have notices is not made, and the answer holds only those.
        """
        plan = await self._plan(base_pod, request, await self._ssh.ticket_key())
        self._check_selector(request, plan.workload)
        await self._queue.check(plan.item)
        if notices_first and (to_tell := [*base_pod.notices, *plan.first_launch.template.notices]):
            return results.DryRun(manifests=[], warnings=to_tell)
        manifest = job_manifest(plan.first_launch)
        with suppress(QuotaFull):
            await self._cluster.api.create(JOBS, manifest, dry_run=True)
        with suppress(QuotaFull):
            await try_pod_of(self._context, manifest)
        await provide_shared(self._context, plan.workload.shared)
        notices = await self._disks.provide(base_pod.person, plan.workload.disks)
        await self._ssh.publish(base_pod.person.owner)
        job, trials = _rows(plan, request, [*base_pod.notices, *notices], _digest(as_sent))
        async with self._context.owner_locks[job.owner_id], self._context.admitting:
            if not await self._db.run(stored.with_key, job.owner_id, job.idempotency_key):
                self._disks.check_unchanged(plan.workload.disks)
                await self._queue.accept(plan.item)
            # The one step that makes the job: the runner creates its objects from this, after a crash too.
            job = await self._db.run(stored.add, job, trials, self._context.settings.jobs.max_active)
            self._context.jobs_changed.notify()
        _same_request(job, _digest(as_sent))
        await self.runner.try_now([job.id])
        return await self.get(job.id)

    async def _plan(self, base_pod: BasePod, request: SubmitJob, ticket_key: str) -> _Plan:
        job_id, launcher, trials = _new_id(), launcher_named(request.launcher), sweeps.expand(request)
        build_needs = BuildNeeds(request.nodes, request.node_selector, kind="job", duration=request.duration)
        workload = await plan_workload(
            self._context,
            base_pod,
            request.gpu,
            request.image,
            build_needs=build_needs,
            profiling=request.profiling,
        )
        new_claims = [claim_manifest(disk, base_pod.person) for disk in workload.disks if not disk.existing]
        new_claims += workload.shared.new_claims
        template = job_template(
            base_pod.base,
            workload,
            request,
            claims=self._cluster.claims.items | {name_of(claim): claim for claim in new_claims},
            ticket_key=ticket_key,
            gpu_tolerations=self._context.gpu_tolerations(),
        )
        settings, person = self._context.settings, base_pod.person
        terms = settle_terms(request, template.gpu_type, person.groups, settings, now())
        parameters = trials[0] if trials else {}
        launch = JobLaunch(
            job_id=names.trial(job_id, 1) if trials else job_id,
            request=sweeps.trial_request(request, parameters),
            template=template,
            launcher=launcher,
            peer_wait=settings.jobs.peer_wait,
            expires_at=(terms.at or now()).astimezone(UTC) + terms.duration if terms.duration else None,
            backstop=backstop(settings.leases, "job", template.gpu_type, terms.duration),
            parameters=parameters,
        )
        resources = request_of(template, nodes=request.nodes, preemptible=request.preemptible, **vars(terms))
        item = QueueItem(
            job_id, "job", person.owner, request.name, resources, now(), sweep=job_id if trials else None
        )
        return _Plan(job_id, workload, trials, new_claims, launch, terms, item)

    def _check_selector(self, request: SubmitJob, workload: Workload) -> None:
        gpu = workload.gpu.type if workload.gpu else None
        if not request.node_selector or (gpu and gpu.settings.max_nodes):
            return
        nodes = gpu.nodes if gpu else self._cluster.capacity().nodes
        matching = sum(node.matches_labels(request.node_selector) for node in nodes)
        if matching >= (request.nodes if gpu else 1):
            return
        message = (
            f"node_selector matches {matching} of the nodes that could run this: too few. Check its labels."
        )
        raise Refusal("no_nodes", message, "node_selector")

    async def request_of(self, job: Job) -> SubmitJob:
        """The request that would repeat a job. A trial is repeated as a plain job."""
        request, _ = await self._db.run(stored.request_and_template, job)
        if not request:
            raise Refusal("conflict", f"The hub's database lost the request of {job.id}. Submit it anew.")
        facts, person = facts_of(job), await self._context.directory.person(job.owner_id)
        rule = lease_rule(self._context.settings.leases, "job", job.gpu_type, person.groups)
        terms = job_terms_again(request.get("duration"), facts, rule, now())
        return sweeps.trial_request(SubmitJob.model_validate(request | terms), facts.parameters)

    async def row(self, job_id: str, owner: str | None = None) -> Job:
        return await self._db.run(stored.get, job_id, owner)

    async def get(self, job_id: str, owner: str | None = None) -> results.Job:
        return self._view(await self.row(job_id, owner))

    async def of_owner(self, owner: str, wanted: ListJobs) -> list[results.Job]:
        return [self._view(job) for job in await self._db.run(stored.of_owner, owner, wanted)]

    async def trials(self, sweep_id: str, owner: str) -> list[results.Job]:
        await self.row(sweep_id, owner)
        return [self._view(job) for job in await self._db.run(stored.trials, sweep_id)]

    async def active(self) -> list[tuple[str, results.Job]]:
        """All active jobs, each with its owner's id. A sweep stands for those of its trials that wait."""
        shown = (
            job for job in await self._db.run(stored.active) if not (job.sweep_id and job.state == "queued")
        )
        return [(job.owner_id, self._view(job)) for job in shown]

    async def cancel(self, job_ids: list[str], message: str) -> None:
        await self._db.run(stored.request_cancel, job_ids, message)
        self._context.jobs_changed.notify()
        await self.runner.try_now(job_ids)

    async def cancel_all_of(self, owners: Collection[str], message: str) -> None:
        if job_ids := [job.id for owner, job in await self.active() if owner in owners]:
            await self.cancel(job_ids, message)

    def pod_of_rank(self, job: Job, rank: int) -> Obj:
        check_rank(job, rank)
        status = status_of(job)
        record = status.ranks[rank] if status.ranks else None
        if record and record.state == "starting":
            raise StillStarting(f"Rank {rank} of job {job.id} is still starting. Try again in a moment.")
        pod = self._cluster.pod(record.pod or "") if record and record.state == "running" else None
        if pod is None or has_ended(pod):
            raise Refusal(
                "job_not_running", f"Rank {rank} of job {job.id} is not running (the job is {job.state})."
            )
        return pod

    def _view(self, job: Job) -> results.Job:
        allocation = self.allocation_of(job)
        waiting = self._queue.waiting(job.id) if job.state == "queued" else None
        view = job_view(job, waiting, allocation.expires_at if allocation else None)
        if allocation and allocation.waits_for and job.state == "starting" and not job.cancel_message:
            return replace(view, **gated_facts(allocation.waits_for))
        return view

    def allocation_of(self, job: Job) -> Allocation | None:
        return (
            self._cluster.allocations().get(launch_of(job)) if job.state in ("starting", "running") else None
        )


def _new_id() -> str:
    # A letter first, so that YAML and spreadsheets never take it for a number.
    return secrets.choice(_ID_LETTERS) + "".join(secrets.choice(_ID_CHARACTERS) for _ in range(8))


def _digest(request: SubmitJob) -> str:
    return names.digest(request.model_dump_json(exclude_defaults=True))


def _same_request(job: Job, digest: str) -> Job:
    if facts_of(job).request_digest != digest:
        message = f"This idempotency key made the job {job.id}, from another request. Use a new key."
        raise Refusal("key_reused", message, "idempotency_key")
    return job


def _rows(plan: _Plan, request: SubmitJob, notices: list[str], digest: str) -> tuple[Job, list[Job]]:
    person, template, snapshot, at = plan.workload.person, plan.first_launch.template, request.snapshot, now()

    def row(job_id: str, parameters: Mapping[str, str], **columns: object) -> Job:
        command = sweeps.trial_request(request, parameters).command
        if parameters or not plan.trials:
            command = shown_command(command, job_id, output_dir(template, job_id))
        facts = JobFacts(
            name=request.name,
            owner=person.name,
            gpus=template.gpus,
            nodes=request.nodes,
            launcher=request.launcher.lower(),
            image=plan.workload.image,
            command=command,
            retries=request.retries,
            requeue=request.requeue,
            output_dir=output_dir(template, job_id),
            snapshot=snapshot.digest if snapshot else None,
            git_commit=snapshot.git_commit if snapshot else None,
            git_dirty=bool(snapshot and snapshot.git_dirty),
            parameters=dict(parameters),
            notices=[] if parameters else notices + template.notices,
            max_parallel=request.max_parallel,
            time_limit=plan.terms.duration,
            at=plan.terms.at,
            priority=plan.terms.priority,
            preemptible=request.preemptible,
            profiling=request.profiling,
            request_digest=digest,
        )
        return Job(
            id=job_id,
            owner_id=person.owner,
            facts=facts.model_dump(mode="json", exclude_defaults=True),
            search_text="" if parameters else " ".join([job_id, request.name or "", *command]).lower()[:4000],
            gpu_type=template.gpu_type,
            state="queued",
            status={"trial_counts": {"queued": len(plan.trials)}} if plan.trials and not parameters else {},
            submitted_at=at,
            **columns,
        )

    job = row(
        plan.job_id,
        {},
        kind="sweep" if plan.trials else "job",
        idempotency_key=request.idempotency_key,
        request=request.model_dump(exclude={"idempotency_key"}, exclude_defaults=True),
        template=template.model_dump(),
    )
    return job, [
        row(names.trial(plan.job_id, number), parameters, kind="job", sweep_id=plan.job_id, position=number)
        for number, parameters in enumerate(plan.trials, start=1)
    ]
