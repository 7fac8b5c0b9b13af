"""Making the Kubernetes objects of one job's launch, or recording why that cannot be done."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta

from devpod_spawner.cluster.api import (
    JOBS,
    NETWORK_POLICIES,
    PODS,
    SERVICES,
    Forbidden,
    Missing,
    QuotaExceeded,
)
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, log, now
from devpod_spawner.control.job_rows import facts_of, save_states, status_of
from devpod_spawner.control.jobs.launchers import launcher_named
from devpod_spawner.control.queue.records import QueueRecords
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.storage.files import Files
from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal, Transient
from devpod_spawner.core.jobs.choices import as_launched, with_what_it_got
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.jobs.sweeps import trial_request
from devpod_spawner.core.manifests.jobs.launch import JobLaunch, companions, job_manifest
from devpod_spawner.core.manifests.jobs.template import JobTemplate
from devpod_spawner.core.manifests.placement import keep_off, note_passed
from devpod_spawner.core.objects import Obj, name_of
from devpod_spawner.core.queue.items import ResourceRequest
from devpod_spawner.core.queue.leases import Work, backstop
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job

CANNOT_LAUNCH = Refusal("cannot_start", "The hub could not launch it. Its log has the cause.")

_KINDS = {"NetworkPolicy": NETWORK_POLICIES, "Service": SERVICES, "Pod": PODS}
_COLLECTOR_TICKET_LIFE = timedelta(days=3650)


class JobLaunches:
    """Makes the objects of jobs' launches. Whatever goes wrong is recorded on that job alone."""

    def __init__(self, context: Context, records: QueueRecords, ssh: Ssh, files: Files) -> None:
        self._context, self._cluster, self._db = context, context.cluster, context.db
        self._records, self._ssh, self._files = records, ssh, files
        self.only_trying: set[str] = set()
        """The jobs whose task is at its dry runs, so that cancelling it leaves nothing behind."""

    async def reserve(self, job: Job, placement: Placement) -> JobLaunch | None:
        """Count the job's GPUs as taken, with no call to Kubernetes. `create` must follow, unless this gives None."""
        async with self._own_failure(job):
            if placement.item.asked:
                await self._note_choice(job, placement.item.request)
            launch = await self._plan(job)
            if placement.cut_by:  # a kernel or a shell that ends with its class
                cut = placement.item.request
                launch = replace(launch, expires_at=cut.ends_at, time_left=cut.duration)
            self._cluster.expected.add(JOBS, self._manifest(launch, placement))
            return launch
        return None

    async def create(self, job: Job, launch: JobLaunch, placement: Placement) -> None:
        api, expected = self._cluster.api, self._cluster.expected
        async with self._own_failure(job):
            try:
                async with self._trying(job):
                    launch = await self._with_ticket(launch)
                    manifest = self._manifest(launch, placement)
                    await self._dry_run(launch, manifest)
            except BaseException:
                expected.drop(JOBS, launch.name)
                raise
            with expected.creating(JOBS, [launch.name]):
                created = await api.ensure(JOBS, manifest)
            await self._complete(job, launch, created)
            self._context.meters.got_its_turn(placement.item, now())
            await self._cluster.until(lambda: (JOBS, launch.name) not in expected, CACHE_SYNC_SECONDS)

    async def try_again(self, job: Job) -> None:
        """Dry-run the objects of a job that was refused. Until they pass, it takes no GPUs and preempts nothing."""
        async with self._own_failure(job), self._trying(job):
            launch = await self._plan(job)
            await self._cluster.api.create(JOBS, manifest := job_manifest(launch), dry_run=True)
            await self._dry_run(launch, manifest)
            self._records.lift_stall(job.sweep_id or job.id)

    async def adopt(self, job: Job, created: Obj) -> None:
        """Finish a launch that was cut short after its Job was made."""
        async with self._own_failure(job):
            await self._complete(job, await self._with_ticket(await self._plan(job)), created)

    async def note_launched(self, job: Job) -> None:
        await self._save(job, "starting", status_of(job).launched(facts_of(job).nodes, now()))

    async def fail(self, job: Job, why: Refusal) -> None:
        outcome = Outcome("failed", why.reason, why.message)
        await self._save(job, "failed", status_of(job).with_outcome(outcome, now()))

    @asynccontextmanager
    async def _own_failure(self, job: Job) -> AsyncIterator[None]:
        try:
            yield
        except (Transient, Missing, QuotaExceeded) as refusal:
            self._records.note_refusal(job.sweep_id or job.id, refusal)
        except Refusal as refusal:
            await self.fail(job, refusal)
        except Exception:
            # An operator's launcher is the likely cause.
            log.exception("Launching job %s failed", job.id)
            await self.fail(job, CANNOT_LAUNCH)

    @asynccontextmanager
    async def _trying(self, job: Job) -> AsyncIterator[None]:
        self.only_trying.add(job.id)
        try:
            yield
        finally:
            self.only_trying.discard(job.id)

    async def _note_choice(self, job: Job, form: ResourceRequest) -> None:
        """Store the type and the time that it gets, before anything is made from them."""
        facts = with_what_it_got(facts_of(job), status_of(job), form)
        await self._db.run(stored.save_choice, job.id, form.gpu_type, facts)
        job.gpu_type, job.facts = form.gpu_type, facts.model_dump(mode="json", exclude_defaults=True)

    async def _plan(self, job: Job) -> JobLaunch:
        facts, status = facts_of(job), status_of(job)
        request, template = await self._db.run(stored.request_and_template, job)
        is_told_as_a_trial = job.sweep_id and (request.get("after") or request.get("after_any"))
        told = status_of(await self._db.run(stored.get, job.sweep_id or "")) if is_told_as_a_trial else status
        work: Work = facts.interactive.purpose if facts.interactive else "job"
        left = facts.time_limit - status.already_ran if facts.time_limit else None
        is_preparation = names.is_preparation(job.id)
        return JobLaunch(
            job_id=job.id,
            request=trial_request(SubmitJob.model_validate(request), facts.parameters),
            template=JobTemplate.model_validate(template).on_type(job.gpu_type),
            launcher=launcher_named(facts.launcher),
            peer_wait=self._context.settings.jobs.peer_wait,
            number=status.launches + 1,
            attempt=0 if is_preparation else facts.earlier_attempts + status.next_attempt,
            expires_at=now() + left if left is not None else None,
            time_left=left,
            backstop=backstop(self._context.settings.leases, work, job.gpu_type, facts.time_limit),
            parameters=facts.parameters,
            submitted_at=None if is_preparation else job.submitted_at,
            srun_key=secrets.token_hex(32),
            service_domain=f"{self._cluster.api.namespace}.svc.{self._context.settings.multi_node.cluster_domain}",
            output_id=facts.output_id,
            upstream=told.upstream,
        )

    async def _with_ticket(self, launch: JobLaunch) -> JobLaunch:
        if not launch.template.collector:
            return launch
        folder = launch.output_id or launch.job_id
        ticket = await self._ssh.sign(launch.name, _COLLECTOR_TICKET_LIFE, use="files", job=folder)
        return replace(launch, collector_ticket=ticket)

    def _manifest(self, launch: JobLaunch, placement: Placement) -> Obj:
        place = self._context.pin(placement)
        manifest = job_manifest(launch, place.nodes, place.tolerations, place.node_selector)
        keep_off(manifest["spec"]["template"], place.avoid)
        note_passed(manifest["spec"]["template"], placement.passed)
        return manifest

    async def _dry_run(self, launch: JobLaunch, manifest: Obj) -> None:
        await try_pod_of(self._context, manifest)
        for each in companions(launch, manifest):
            await self._cluster.api.create(_KINDS[each["kind"]], each, dry_run=True)

    async def _complete(self, job: Job, launch: JobLaunch, created: Obj) -> None:
        """Make the Job's other objects. Ranks wait for the Service, which comes last so that a launch can be undone."""
        if form := as_launched(facts_of(job), status_of(job), job.gpu_type, created):
            await self._note_choice(job, form)
        collector = launch.template.collector
        others = companions(launch, created, self._files.node_for(collector) if collector else None)
        try:
            for manifest in sorted(others, key=lambda each: each["kind"] == "Service"):
                await self._cluster.api.ensure(_KINDS[manifest["kind"]], manifest)
        except Refusal:
            if not await self._has_service(launch):
                # The runner deletes the Job of a past launch.
                await self._save(job, "queued", status_of(job).model_copy(update={"launches": launch.number}))
                raise
        await self.note_launched(job)
        self._records.note_success(job.sweep_id or job.id)

    async def _has_service(self, launch: JobLaunch) -> bool:
        with suppress(Forbidden):
            return await self._cluster.api.read(SERVICES, launch.name) is not None
        return launch.name in self._cluster.services.items

    async def _save(self, job: Job, state: str, status: JobStatus) -> None:
        await save_states(self._context, state, {job: status})
        self._cluster.notify()  # wakes the reconcile loop


async def try_pod_of(context: Context, job: Obj) -> None:
    """Dry-run a Job's pod. The Job controller would meet a refusal of it in silence, and retry for ever."""
    template = job["spec"]["template"]
    pod = {"metadata": template["metadata"] | {"name": f"{name_of(job)}-0"}, "spec": template["spec"]}
    await context.cluster.api.create(PODS, pod, dry_run=True)
