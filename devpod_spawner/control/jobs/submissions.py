"""Submitting jobs, and reading and cancelling them. `JobRunner` does the rest."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from functools import partial

from devpod_spawner.cluster.api import JOBS, QuotaFull
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.job_rows import (
    check_rank,
    facts_of,
    job_view,
    launch_of,
    request_cancel,
    request_of,
    status_of,
)
from devpod_spawner.control.jobs.launchers import launcher_named
from devpod_spawner.control.jobs.launches import try_pod_of
from devpod_spawner.control.jobs.new_rows import JobPlan, NewJob, NewPipeline, job_rows, pipeline_row
from devpod_spawner.control.jobs.preparations import plan_preparation
from devpod_spawner.control.jobs.runner import JobRunner
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.storage.disks import Disks, provide_shared
from devpod_spawner.control.workloads import plan_workload
from devpod_spawner.core import names
from devpod_spawner.core.admin.windows import notices_in_view
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import ListJobs, RerunJob, SubmitJob
from devpod_spawner.core.api.requests.pipelines import SubmitPipeline
from devpod_spawner.core.errors import Refusal, StillStarting, about
from devpod_spawner.core.hardware.gpu_lists import about_choice, each_choice
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.images.builds import BuildNeeds
from devpod_spawner.core.jobs import sweeps
from devpod_spawner.core.jobs.choices import least_time
from devpod_spawner.core.jobs.dependencies import SOLE, Upstream, check_placeholders
from devpod_spawner.core.jobs.interactive import image_to_run
from devpod_spawner.core.jobs.pipelines import about_step
from devpod_spawner.core.jobs.record import job_terms_again
from devpod_spawner.core.jobs.reruns import ITSELF, Reuse, reuse_of
from devpod_spawner.core.manifests.jobs.interactive import interactive_template
from devpod_spawner.core.manifests.jobs.launch import JobLaunch, companions, job_manifest
from devpod_spawner.core.manifests.jobs.python_env import add_python_env
from devpod_spawner.core.manifests.jobs.template import job_template
from devpod_spawner.core.manifests.masking import masked
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, has_ended, name_of
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.checks import check_could_ever_start
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.queue.leases import backstop, lease_rule
from devpod_spawner.core.queue.scheduling_gates import gated_facts
from devpod_spawner.core.queue.terms import settle_terms
from devpod_spawner.core.storage.disks import claim_manifest
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job

Submit = SubmitJob | SubmitPipeline | RerunJob


class Jobs:
    """What users and admins do with jobs: preview, submit, read and cancel."""

    def __init__(self, context: Context, disks: Disks, ssh: Ssh, queue: Queue, runner: JobRunner) -> None:
        self._context, self._cluster, self._db = context, context.cluster, context.db
        self._disks, self._ssh, self._queue, self.runner = disks, ssh, queue, runner
        self.activity_of: Callable[[str], results.Activity | None] = lambda key: None

    async def preview(self, jobs: Sequence[NewJob]) -> results.DryRun:
        manifests, warnings = [], []
        for plan in await self._plan_all(jobs, ticket_key=""):
            try:
                self._check_selectors(plan)
                form, place, waits = await self._queue.preview(plan.item)
            except Refusal as refusal:
                form, place, waits = plan.item.request, Pin(), [refusal.message]
            launch = _first_launch_as(plan, form)
            job = job_manifest(launch, place.nodes, place.tolerations, place.node_selector)
            manifests += [each for each in plan.new_claims if each not in manifests]
            manifests += [job, *companions(launch, job)]
            warnings += [*waits, *_notices(plan)]
        return results.DryRun(manifests=masked(manifests), warnings=list(dict.fromkeys(warnings)))

    async def repeated(self, owner: str, as_sent: Submit) -> results.Job | None:
        """The job that an earlier submit with this idempotency key made."""
        earlier = await self._db.run(stored.with_key, owner, as_sent.idempotency_key)
        return self._view(_same_request(earlier, _digest(as_sent))) if earlier else None

    async def submit(
        self,
        jobs: Sequence[NewJob],
        as_sent: Submit,
        pipeline: NewPipeline | None = None,
        *,
        notices_first: bool = False,
    ) -> results.Job | results.DryRun:
        """Check and store one job, or all the steps of a pipeline.

        With `notices_first`, a job that would have notices is not made, and the answer holds only those.
        """
        person, digest = jobs[0].base_pod.person, _digest(as_sent)
        plans = await self._plan_all(jobs, await self._ssh.ticket_key())
        for plan in plans:
            with about_step(plan.new.place, plan.new.request.name):
                await self._check(plan)
        if notices_first and (to_tell := [notice for plan in plans for notice in _notices(plan)]):
            return results.DryRun(manifests=[], warnings=list(dict.fromkeys(to_tell)))
        for plan in plans:
            with about_step(plan.new.place, plan.new.request.name):
                for each in plan.on_each_type:
                    await self._try_in_kubernetes(each)
        rows: list[Job] = []
        for plan in plans:
            await provide_shared(self._context, plan.workload.shared)
            notices = await self._disks.provide(person, plan.workload.disks)
            rows += job_rows(plan, [*plan.new.base_pod.notices, *notices], digest, pipeline)
        await self._ssh.publish(person.owner)
        if pipeline:
            kept = await self._db.run(stored.among, pipeline.step_ids)
            rows.insert(0, pipeline_row(pipeline, person, [*kept, *rows], digest))
        job, *parts = rows
        job.idempotency_key = as_sent.idempotency_key
        async with self._context.owner_locks[job.owner_id], self._context.admitting:
            if not await self._db.run(stored.with_key, job.owner_id, job.idempotency_key):
                for plan in plans:
                    self._disks.check_unchanged(plan.workload.disks)
                    if not plan.upstream:
                        await self._queue.accept(plan.item)
            # The one step that makes the job: the runner creates its objects from this, after a crash too.
            job = await self._db.run(stored.add, job, parts, self._context.settings.jobs.max_active)
            self._context.jobs_changed.notify()
        _same_request(job, digest)
        await self.runner.try_now([job.id])
        return await self.get(job.id)

    async def _check(self, plan: JobPlan) -> None:
        self._check_selectors(plan)
        if not plan.upstream:
            await self._queue.check(plan.item)
        elif plan.terms.at:
            raise Refusal(
                "bad_request", "A job that waits for another cannot be booked. Leave one out.", "at"
            )
        else:  # it takes no place among the waiting requests yet
            check_could_ever_start(plan.item, await self._queue.cluster_state([plan.item.owner]))

    async def _try_in_kubernetes(self, plan: JobPlan) -> None:
        manifest = job_manifest(plan.first_launch)
        with suppress(QuotaFull):
            await self._cluster.api.create(JOBS, manifest, dry_run=True)
        with suppress(QuotaFull):
            await try_pod_of(self._context, manifest)

    async def _plan_all(self, jobs: Sequence[NewJob], ticket_key: str) -> list[JobPlan]:
        plans, planned = [], dict[str, Upstream]()
        for new in jobs:
            with about_step(new.place, new.request.name):
                plans.append(plan := await self._plan(new, await self._upstream(new, planned), ticket_key))
            planned[new.id] = Upstream(new.id, bool(plan.first_launch.template.outputs), new.request)
        return plans

    async def _upstream(self, new: NewJob, planned: Mapping[str, Upstream]) -> dict[str, str]:
        """The ids of the jobs that a new one comes after, by name. Only its owner's own are found."""

        async def find(job_id: str) -> Upstream:
            if job_id in planned:
                return planned[job_id]
            # In a pipeline, a step's mistyped name must not find a job of an earlier run.
            job = await (self.find if new.place is None else self.row)(job_id, new.base_pod.person.owner)
            request = None
            if stated := (await self._db.run(stored.request_and_template, job))[0]:
                request = sweeps.trial_request(SubmitJob.model_validate(stated), facts_of(job).parameters)
            return Upstream(job.id, bool(facts_of(job).output_dir), request)

        found = {name: await find(job_id) for name, job_id in new.earlier_steps.items()}
        for key, named in (("after", new.request.after), ("after_any", new.request.after_any)):
            with about(key):
                found |= {name: await find(name) for name in named if name not in found}
        if len(direct := {*new.request.after, *new.request.after_any}) == 1:
            found[SOLE] = found[direct.pop()]
        check_placeholders(new.request, found)
        return {name: each.id for name, each in found.items()}

    async def _plan(self, new: NewJob, upstream: dict[str, str], ticket_key: str) -> JobPlan:
        await self._cluster.current()
        plans = []
        for place, gpu in enumerate(each_choice(new.request.gpu, self._cluster.capacity().catalog)):
            with about_choice(gpu, place):
                plans.append(await self._plan_on(gpu, new, upstream, ticket_key))
        first, *others = plans
        # Only the first type's preparation runs. The ranks build what another's image or architecture lacks.
        first.first_launch.template.alternatives = [each.first_launch.template for each in others]
        request = ResourceRequest.any_of([each.item.request for each in plans])
        return replace(first, item=replace(first.item, request=request), alternatives=others)

    async def _plan_on(
        self, gpu: str | None, new: NewJob, upstream: dict[str, str], ticket_key: str
    ) -> JobPlan:
        job_id, base_pod, request, folders = new.id, new.base_pod, new.request, new.reuse.folders
        launcher, every_trial = launcher_named(request.launcher), enumerate(sweeps.expand(request), start=1)
        trials = {number: each for number, each in every_trial if number in folders or not folders}
        build_needs = BuildNeeds(request.nodes, request.node_selector, kind="job", duration=request.duration)
        workload = await plan_workload(
            self._context,
            base_pod,
            gpu,
            request.image,
            build_needs=build_needs,
            profiling=request.profiling,
        )
        if interactive := base_pod.interactive:
            image = image_to_run(interactive, workload.image, workload.image_settings)
            workload = replace(workload, image=image)
        new_claims = [claim_manifest(disk, base_pod.person) for disk in workload.disks if not disk.existing]
        new_claims += workload.shared.new_claims
        claims = self._cluster.claims.items | {name_of(claim): claim for claim in new_claims}
        make_template = partial(
            job_template,
            base_pod.base,
            claims=claims,
            ticket_key=ticket_key,
            gpu_tolerations=self._context.gpu_tolerations(),
        )
        template = make_template(workload, request)
        add_python_env(template.pod["spec"]["containers"][0], workload, request, job_id)
        template.preparation = await plan_preparation(
            self._queue, template, workload, request, job_id, make_template, claims
        )
        template = interactive_template(template, interactive) if interactive else template
        settings, person = self._context.settings, base_pod.person
        terms = settle_terms(request, template.gpu_type, person.groups, settings, now(), template.purpose)
        first, parameters = next(iter(trials.items()), (ITSELF, {}))
        launch = JobLaunch(
            job_id=names.trial(job_id, first) if trials else job_id,
            request=sweeps.trial_request(request, parameters),
            template=template,
            launcher=launcher,
            peer_wait=settings.jobs.peer_wait,
            expires_at=(terms.at or now()).astimezone(UTC) + terms.duration if terms.duration else None,
            time_left=terms.duration,
            backstop=backstop(settings.leases, template.purpose or "job", template.gpu_type, terms.duration),
            parameters=parameters,
            output_id=folders[first].output_id if folders else None,
        )
        resources = request_of(template, nodes=request.nodes, preemptible=request.preemptible, **vars(terms))
        resources.min_duration = least_time(request, terms.duration)
        item = QueueItem(
            job_id, "job", person.owner, request.name, resources, now(), sweep=job_id if trials else None
        )
        return JobPlan(new, workload, trials, new_claims, launch, terms, item, upstream)

    def _check_selectors(self, plan: JobPlan) -> None:
        for each in plan.on_each_type:
            self._check_selector(plan.new.request, each.workload)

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
        if interactive := facts_of(job).interactive:
            raise Refusal("conflict", f"{job.id} was a GPU {interactive.purpose}. Only batch jobs run again.")
        request, _ = await self._db.run(stored.request_and_template, job)
        if not request:
            raise Refusal("conflict", f"The hub's database lost the request of {job.id}. Submit it anew.")
        facts, person = facts_of(job), await self._context.directory.person(job.owner_id)
        rule = lease_rule(self._context.settings.leases, "job", job.gpu_type, person.groups)
        terms = job_terms_again(request.get("duration"), facts, rule, now())
        return sweeps.trial_request(SubmitJob.model_validate(request | terms), facts.parameters)

    async def reuse_of(self, job: Job, *, resume: bool, failed: bool) -> Reuse:
        """What a rerun takes over from a job."""
        if not (resume or failed):
            return Reuse()
        trials = [job_view(each) for each in await self._db.run(stored.trials_with_the_kept, job)]
        attempts = await self._db.run(stored.attempts_by_folder, job)
        return reuse_of(job_view(job), trials, attempts, resume=resume, failed=failed)

    async def row(self, job_id: str, owner: str | None = None) -> Job:
        return await self._db.run(stored.get, job_id, owner)

    async def find(self, typed: str, owner: str) -> Job:
        """A job by what its owner may type for it: its id, its name, or the start of its id."""
        return await self._db.run(stored.find, typed, owner)

    async def get(self, job_id: str, owner: str | None = None) -> results.Job:
        return self._view(await self.row(job_id, owner))

    async def of_owner(self, owner: str, wanted: ListJobs) -> list[results.Job]:
        return [self._view(job) for job in await self._db.run(stored.of_owner, owner, wanted)]

    async def trials(self, sweep_id: str, owner: str) -> list[results.Job]:
        sweep = await self.find(sweep_id, owner)
        return [self._view(job) for job in await self._db.run(stored.trials, sweep.id)]

    async def active(self) -> list[tuple[str, results.Job]]:
        """All active jobs, each with its owner's id. A sweep stands for those of its trials that wait."""
        rows = (job for job in await self._db.run(stored.active) if job.kind != "pipeline")
        rows = (job for job in rows if not names.is_preparation(job.id))  # it ends with its job
        shown = (job for job in rows if not (job.sweep_id and job.state == "queued"))
        return [(job.owner_id, self._view(job)) for job in shown]

    async def cancel(self, job_ids: list[str], message: str) -> None:
        await request_cancel(self._context, job_ids, message)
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
        view.notices = [*view.notices, *notices_in_view(self._context.windows.at(now()), allocation)]
        if allocation and allocation.interactive and allocation.pods:
            address = allocation.pods[0].get("status", {}).get("podIP")
            view = replace(view, address=address, activity=self.activity_of(allocation.key))
        if allocation and allocation.waits_for and job.state == "starting" and not job.cancel_message:
            return replace(view, **gated_facts(allocation.waits_for))
        return view

    def allocation_of(self, job: Job) -> Allocation | None:
        return (
            self._cluster.allocations().get(launch_of(job)) if job.state in ("starting", "running") else None
        )


def _notices(plan: JobPlan) -> list[str]:
    return [*plan.new.base_pod.notices, *plan.notices]


def _first_launch_as(plan: JobPlan, form: ResourceRequest) -> JobLaunch:
    launch = next(p.first_launch for p in plan.on_each_type if p.item.request.gpu_type == form.gpu_type)
    if not (form.min_duration and form.duration):
        return launch
    return replace(launch, expires_at=now() + form.duration, time_left=form.duration)


def _digest(request: Submit) -> str:
    return names.digest(request.model_dump_json(exclude_defaults=True))


def _same_request(job: Job, digest: str) -> Job:
    if facts_of(job).request_digest != digest:
        message = f"This idempotency key made the job {job.id}, from another request. Use a new key."
        raise Refusal("key_reused", message, "idempotency_key")
    return job
