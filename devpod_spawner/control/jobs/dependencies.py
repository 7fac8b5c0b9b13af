"""Letting jobs into the queue when those that they wait for have ended, and summing up pipelines."""

from collections.abc import Collection, Mapping
from functools import partial

from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.job_rows import facts_of, job_view, save_states, status_of
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.jobs.dependencies import DEPENDENCY, DEPENDENCY_FAILED, values_for, verdict
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.pipelines import pipeline_outcome, step_views
from devpod_spawner.core.queue import checks
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job

_RELEASED = Outcome("queued")
_RECORD_LOST = Outcome(
    "cancelled", DEPENDENCY_FAILED, "It never ran, as the hub has no record of a job that it comes after."
)


class Dependencies:
    """Follows the jobs that wait for others. All is decided from the stored rows, so a restart loses nothing."""

    def __init__(self, context: Context, queue: Queue, tasks: Tasks) -> None:
        self._context, self._db, self._queue, self._tasks = context, context.db, queue, tasks

    async def advance(self) -> None:
        active = await self._db.run(self._context.active_jobs.read)
        active_ids = {job.id async for job in yielding(active)}
        # Oldest first, so that one failure cancels a whole chain, and then ends its pipeline, in one pass.
        async for job in yielding(active):
            if job.kind == "pipeline":
                await self._tasks.run(job.id, partial(self._sum_up, job))
            elif _may_have_news(job, active_ids):
                await self._tasks.run(job.id, partial(self._decide, job, active_ids))

    async def _decide(self, job: Job, active_ids: set[str]) -> None:
        facts = facts_of(job)
        others = await self._views(job, facts.upstream.values())
        if not others.keys() >= set(facts.upstream.values()):
            await self._save(job, _RECORD_LOST)
        elif outcome := verdict([others[e] for e in facts.after], [others[e] for e in facts.after_any]):
            pending = [each for each in (*facts.after, *facts.after_any) if not others[each].finished_at]
            await self._save(job, outcome, waits_for=pending if outcome.state == "queued" else [])
        else:
            outcome = await self._release(job, {name: others[each] for name, each in facts.upstream.items()})
        if outcome and outcome.state == "cancelled":
            active_ids.discard(job.id)

    async def _release(self, job: Job, upstream: Mapping[str, results.Job]) -> Outcome:
        request, _ = await self._db.run(stored.request_and_template, job)
        trials = await self._views(job, [each.best_trial for each in upstream.values() if each.best_trial])
        values = values_for(SubmitJob.model_validate(request), upstream, trials)
        if isinstance(values, Outcome):
            await self._save(job, values)
            return values
        if full := await self._full_line(job):
            await self._save(job, full, waits_for=job.status["waits_for"])
            return full
        await self._save(job, _RELEASED, upstream=values)
        return _RELEASED

    async def _full_line(self, job: Job) -> Outcome | None:
        """Hold a job back while its owner may have no more waiting, or dependencies would get round that quota."""
        others = await self._queue.records.items()
        state = await self._queue.cluster_state({job.owner_id, *(each.owner for each in others)})
        item = QueueItem(job.id, "job", job.owner_id, None, ResourceRequest(), now())
        if (cap := checks.full_line(item, others, state)) and checks.waiting_under(cap, others, state):
            return Outcome("queued", DEPENDENCY, f"It enters the queue when there is room. {cap}.")
        return None

    async def _save(
        self,
        job: Job,
        outcome: Outcome,
        waits_for: Collection[str] = (),
        upstream: Mapping[str, str] | None = None,
    ) -> None:
        """Store the outcome on the job, and on all of a sweep's trials in the same transaction."""
        at, before = now(), status_of(job)
        if waits_for and (outcome.message, list(waits_for)) == (before.message, before.waits_for):
            return
        trials = await self._db.run(stored.trials, job.id) if job.kind == "sweep" else []
        changes = {"waits_for": list(waits_for), "queued_at": at}
        statuses = {
            each: status_of(each).with_outcome(outcome, at).model_copy(update=changes)
            for each in (job, *trials)
            if each.state == "queued"
        }
        statuses[job].upstream = dict(upstream or {})
        if trials and outcome.state == "cancelled":
            statuses[job].trial_counts = {"cancelled": len(trials)}
        await save_states(self._context, outcome.state, statuses)
        self._context.cluster.notify()  # wakes the reconcile loop

    async def _sum_up(self, pipeline: Job) -> None:
        ids = facts_of(pipeline).step_ids
        found = await self._views(pipeline, ids)
        steps, before = [found[each] for each in ids if each in found], status_of(pipeline)
        outcome = pipeline_outcome(pipeline.id, steps, pipeline.cancel_message)
        status = before.with_outcome(outcome, now())
        status.steps = step_views(pipeline.id, steps)
        own = (each.started_at for each in steps if each.started_at and each.pipeline == pipeline.id)
        status.started_at = min(own, default=None)
        if (outcome.state, status) != (pipeline.state, before):
            await save_states(self._context, outcome.state, {pipeline: status})

    async def _views(self, job: Job, ids: Collection[str]) -> dict[str, results.Job]:
        rows = await self._db.run(stored.among, list(ids)) if ids else []
        return {row.id: job_view(row) for row in rows if row.owner_id == job.owner_id}


def _may_have_news(job: Job, active_ids: set[str]) -> bool:
    """Whether a job that it waits for has ended. A step that waits only for its pipeline has nothing before it."""
    if not (waits_for := job.status.get("waits_for")) or job.sweep_id or job.cancel_message:
        return False
    return job.facts.get("pipeline") in waits_for or not active_ids.issuperset(waits_for)
