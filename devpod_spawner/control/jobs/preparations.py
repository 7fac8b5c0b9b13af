"""Running jobs' preparations, and letting each job take GPUs once its own has succeeded.

A preparation is a job's row of its own, `ID-prepare`, so the queue, the runner and a restart treat it as any other.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from functools import partial

from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.job_rows import facts_of, request_cancel, request_of, save_states, status_of
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.node_selection import nodes_without_gpus
from devpod_spawner.core.jobs.command import with_values
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.record import JobFacts
from devpod_spawner.core.manifests.jobs.preparation import MakeTemplate, preparation_for
from devpod_spawner.core.manifests.jobs.template import JobTemplate, Preparation
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, claims_of
from devpod_spawner.core.queue.checks import check_could_ever_start
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.leases import lease_rule
from devpod_spawner.core.storage.affinity import is_shareable
from devpod_spawner.store import jobs as stored
from devpod_spawner.store import preparations
from devpod_spawner.store.models import Job

# Pods keep environments for longer, and more of them: see agent/job/python_env/store.py.
_TRUSTED_FOR, _MOST_TRUSTED = timedelta(days=7), 10


async def plan_preparation(
    queue: Queue,
    job: JobTemplate,
    workload: Workload,
    request: SubmitJob,
    job_id: str,
    make_template: MakeTemplate,
    claims: Mapping[str, Obj],
) -> Preparation | None:
    """A new job's preparation, on any node or else on one with its GPUs. With none, its ranks do the work."""
    # Such a disk is made where its first pod runs, and the job must be able to follow it.
    mounted = (claims[name] for name in claims_of(job.pod["spec"]) if name in claims)
    makes_a_disk = any(not (is_shareable(each) or each["spec"].get("volumeName")) for each in mounted)
    for beside_gpus in (True,) if makes_a_disk else (False, True):
        found = preparation_for(job, workload, request, job_id, make_template, beside_gpus=beside_gpus)
        if found and await _could_run(queue, found, workload.person.owner):
            return found
    return None


async def _could_run(queue: Queue, preparation: Preparation, owner: str) -> bool:
    """Whether a node could take it. A job must never wait for a pool that is only hoped for."""
    state, request = await queue.cluster_state([owner]), request_of(preparation.template)
    try:
        check_could_ever_start(QueueItem("", "job", owner, None, request, now()), state)
    except Refusal:
        return False
    demand, may_grow = state.demand(request), state.settings.queue.cpu_pool and not preparation.beside_gpus
    return bool(may_grow or (demand and nodes_without_gpus(demand, state.capacity)))


class Preparations:
    """Follows the jobs that wait for a preparation. All is decided from the stored rows."""

    def __init__(self, context: Context, queue: Queue, tasks: Tasks) -> None:
        self._context, self._db, self._queue, self._tasks = context, context.db, queue, tasks

    async def advance(self) -> None:
        active = await self._db.run(self._context.active_jobs.read)
        waiting = {job.id: job async for job in yielding(active) if _needs_its_preparation(job)}
        under_way = {job.id: job async for job in yielding(active) if names.is_preparation(job.id)}
        for job in waiting.values():
            its = under_way.pop(names.preparation(job.id), None)
            # The jobs that it comes after may make its data. After a restore, it may have a preparation even so.
            if not job.status.get("waits_for"):
                await self._tasks.run(job.id, partial(self._step, job, its))
        if unwanted := [each.id for each in under_way.values() if not each.cancel_message]:
            await request_cancel(self._context, unwanted, "Its job no longer waits for it.")

    async def _step(self, job: Job, under_way: Job | None) -> None:
        is_unplaced = under_way and under_way.state == "queued" and under_way.status.get("failed_launches")
        if is_unplaced and not await self._runnable_preparation(job):
            await self._finish(job)
        elif under_way:
            await self._tell_its_stage(job, under_way)
        elif not (found := await self._db.run(stored.among, [names.preparation(job.id)])):
            await self._begin(job)
        elif found[0].state == "succeeded":
            await self._finish(job)
        elif found[0].state not in stored.ACTIVE:
            await self._finish(job, found[0])

    async def _runnable_preparation(self, job: Job) -> Preparation | None:
        """None if its nodes have gone since the submit. The job's ranks then do the work."""
        _, template = await self._db.run(stored.request_and_template, job)
        found = JobTemplate.model_validate(template).preparation
        return found if found and await _could_run(self._queue, found, job.owner_id) else None

    async def _begin(self, job: Job) -> None:
        if not (preparation := await self._runnable_preparation(job)):
            return await self._finish(job)
        # A disk that was deleted or restored is another claim.
        claim = self._context.cluster.claims.items.get(preparation.claim or "", {})
        built = preparation.environment and names.digest(
            preparation.environment, claim.get("metadata", {}).get("uid", "")
        )
        since = now() - _TRUSTED_FOR
        if not preparation.stages and built in await self._db.run(
            preparations.built_lately, job.owner_id, since, _MOST_TRUSTED
        ):
            return await self._finish(job)
        await self._db.run(stored.insert, await self._row(job, preparation, built or ""))
        self._wake()

    async def _row(self, job: Job, preparation: Preparation, built: str) -> Job:
        theirs, person = facts_of(job), await self._context.directory.person(job.owner_id)
        request = with_values(SubmitJob.model_validate(preparation.request), status_of(job).upstream)
        facts = JobFacts(
            name=f"preparing {theirs.name or job.id}",
            owner=theirs.owner,
            gpus=0,
            nodes=1,
            launcher=request.launcher,
            image=preparation.template.pod["spec"]["containers"][0]["image"],
            command=request.command,
            retries=theirs.retries,
            output_dir=theirs.output_dir,
            output_id=theirs.output_id or job.id,
            time_limit=lease_rule(self._context.settings.leases, "job", None, person.groups).choose(None),
        )
        return Job(
            id=names.preparation(job.id),
            owner_id=job.owner_id,
            kind="job",
            request=request.model_dump(exclude_defaults=True),
            template=preparation.template.model_dump(),
            facts=facts.model_dump(mode="json", exclude_defaults=True),
            search_text=built,
            state="queued",
            status={},
            submitted_at=now(),
        )

    async def _tell_its_stage(self, job: Job, preparation: Job) -> None:
        waiting, status = self._queue.waiting(preparation.id), status_of(job)
        stage = (waiting.message if waiting else status_of(preparation).message) or ""
        if status.preparation_stage != stage:
            await save_states(
                self._context, job.state, {job: status.model_copy(update={"preparation_stage": stage})}
            )

    async def _finish(self, job: Job, failed: Job | None = None) -> None:
        """Let the job and its trials go on, or end them as their preparation ended."""
        trials = await self._db.run(stored.trials, job.id) if job.kind == "sweep" else []
        changes: dict[str, object] = {"preparing": False, "preparation_stage": ""}
        statuses = {
            each: status_of(each).model_copy(update=changes)
            for each in (job, *trials)
            if each.state == "queued"
        }
        state = failed.state if failed else "queued"
        if failed:
            cause = status_of(failed)
            message = f"{cause.message or 'Its preparation failed.'} It used no GPU time."
            outcome = Outcome(
                "cancelled" if state == "cancelled" else "failed", cause.reason, message, cause.exit_code
            )
            statuses = {each: status.with_outcome(outcome, now()) for each, status in statuses.items()}
            statuses[job].last_lines = cause.last_lines
            statuses[job].trial_counts = dict(
                Counter(state if each in statuses else each.state for each in trials)
            )
        await save_states(self._context, state, statuses)
        self._wake()

    def _wake(self) -> None:
        self._context.jobs_changed.notify()
        self._context.cluster.notify()  # wakes the reconcile loop


def _needs_its_preparation(job: Job) -> bool:
    is_preparing = job.state == "queued" and bool(job.status.get("preparing"))
    return is_preparing and not (job.sweep_id or job.cancel_message)
