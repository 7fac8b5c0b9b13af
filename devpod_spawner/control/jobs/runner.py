"""Bringing Kubernetes and our record of each job into agreement, whatever state either is in."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from devpod_spawner.cluster.api import JOBS, PODS, Missing
from devpod_spawner.cluster.cache import Cluster, job_has_ended
from devpod_spawner.cluster.freshness import catch_up
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.job_rows import (
    events_of_launch,
    facts_of,
    job_view,
    launch_of,
    save_states,
    status_of,
)
from devpod_spawner.control.jobs.dependencies import Dependencies
from devpod_spawner.control.jobs.dispatcher import JobDispatcher
from devpod_spawner.control.jobs.log_tails import LogTails
from devpod_spawner.control.jobs.preparations import Preparations
from devpod_spawner.control.jobs.restored import RestoredJobs
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.usage.ledger import Usage
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core import names
from devpod_spawner.core.errors import Outage, Refusal
from devpod_spawner.core.jobs.dependencies import best_trial
from devpod_spawner.core.jobs.outcome import CANCELLED_BY_OWNER, conclude, progress_of, sweep_outcome
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.jobs.state import NODE_LOST, RankRecord, Surroundings, follow_rank, started_at
from devpod_spawner.core.jobs.warnings import notices_of_attempt
from devpod_spawner.core.manifests.jobs.launch import rank_of
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.objects import Obj, has_ended, labels_of, name_of
from devpod_spawner.core.queue.allocations import STOP_DEADLINE, Allocation, expiry_of, is_stopping
from devpod_spawner.core.queue.scheduling_gates import (
    end_after_suspension,
    gate_message,
    has_deferred_lease,
    suspension_message,
)
from devpod_spawner.core.queue.windows import Windows
from devpod_spawner.store import job_events
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job

_TIMEOUT_FOR_AN_ANSWER_SECONDS = 10
_STEP_WHILE_HELD_BACK = timedelta(seconds=10)


class JobRunner:
    """Follows the ranks of launched jobs, stops and concludes them, and has the dispatcher launch more."""

    def __init__(
        self, context: Context, dispatcher: JobDispatcher, queue: Queue, usage: Usage, notices: Notices
    ) -> None:
        self._context, self._cluster, self._db = context, context.cluster, context.db
        self._dispatcher, self._queue, self._usage, self._notices = dispatcher, queue, usage, notices
        self.tails = LogTails(context)
        self._steady = SteadyJobs(self._cluster)
        self._restored = RestoredJobs(context)
        self._tasks, self._removals = dispatcher.tasks, Tasks("Removing the Job")
        self._dependencies = Dependencies(context, queue, self._tasks)
        self._preparations = Preparations(context, queue, self._tasks)
        self._one_pass = asyncio.Lock()
        self._begun = self._last_whole = self._checked_victims_in = 0

    async def try_now(self, job_ids: Collection[str] = ()) -> None:
        """Make a pass now, so that an answer shows these jobs' first step. If it fails, the reconcile loop goes on."""
        if self._cluster.trouble:
            return
        for job_id in job_ids:
            self._tasks.backoff.clear(job_id)
        try:
            await self.reconcile()
        except Exception as error:
            log.warning("Jobs will be looked at again: %s", error, exc_info=not isinstance(error, Refusal))
        theirs = (key for key in self._tasks.running if (names.sweep_of(key) or key) in job_ids)
        await self._tasks.wait(theirs, _TIMEOUT_FOR_AN_ANSWER_SECONDS)

    async def reconcile(self) -> None:
        """Make a pass over all active jobs. Callers that wait together share the next one."""
        asked_after = self._begun
        async with self._one_pass:
            if self._last_whole <= asked_after:
                self._begun += 1
                await self._pass()
                self._last_whole = self._begun

    async def _pass(self) -> None:
        await self._restored.catch_up_once()
        await self._preparations.advance()
        # Tasks begin only in a pass, so the rows of all other jobs stay as they are read.
        busy = set(self._tasks.running)
        active = await self._db.run(self._context.active_jobs.read)
        self._steady.begin_pass()
        windows = self._context.windows.at(now())
        async for job in yielding(active):
            is_under_way = job.kind == "job" and job.state != "queued" and job.id not in busy
            if is_under_way and not self._steady.still_runs(job, self._queue.victims, windows):
                await self._tasks.run(job.id, partial(self._follow, job))
        busy.update(self._tasks.running)
        active = [job async for job in yielding(active) if job.state in stored.ACTIVE]
        await self._dispatcher.advance(active, busy)
        await self._clear_past_launches(active)
        for sweep in active:
            if sweep.kind == "sweep" and sweep.id not in busy:
                await self._tasks.run(sweep.id, partial(self._sum_up, sweep))
        await self._dependencies.advance()
        await self._restored.ended.note_the_ended()
        self.tails.forget_the_gone()

    async def _follow(self, job: Job) -> None:
        status = status_of(job)
        name = names.launch(job.id, status.launches)
        allocation = self._cluster.allocations().get(name)
        status = _without_the_wait(status, allocation)
        pods = {rank_of(pod): pod for pod in self._cluster.launches().get(name, [])}
        ranks = await self._look_at_ranks(job, status, name, pods)
        if not job.cancel_message and _gives_up_on_a_rank(status.ranks, ranks, pods):
            await self._catch_up(name, ranks, pods)
            pods = {rank_of(pod): pod for pod in self._cluster.launches().get(name, [])}
            ranks = await self._look_at_ranks(job, status, name, pods)
        status = status.with_ranks(ranks)
        stopping = _is_stopping(job, ranks)
        tails_are_in = self.tails.collect(job.id, status.next_attempt, ranks, pods)
        if tails_are_in and all(rank.is_over for rank in ranks):
            await self._conclude(job, status)
            return
        progress = progress_of(ranks, stopping=stopping)
        await self._save(job, progress.state, status.with_outcome(progress, now()))
        self._steady.note(job, allocation, ranks)
        if stopping:
            await asyncio.gather(*(self._stop(pod) for pod in pods.values()))

    async def _catch_up(self, name: str, ranks: Sequence[RankRecord], pods: Mapping[int, Obj]) -> None:
        """Make sure that the cache and the plan are current, before a rank is given up on."""
        # One new plan settles it for all the victims of this pass.
        is_first_victim = name in self._queue.victims and self._checked_victims_in != self._begun
        if is_first_victim and pods:
            # Any pod may have freed the GPUs. A watch is in order, so one that shows this mark has shown that.
            mark = {"metadata": {"annotations": {names.CHECKED_AT: now().isoformat()}}}
            await self._patch(pods[min(pods)], mark)
        nodes = {rank.node for rank in ranks if rank.node and rank.reason == NODE_LOST}
        await catch_up(self._cluster, names.LAUNCH, name, (PODS, JOBS), nodes)
        if is_first_victim:
            async with self._context.admitting:
                await self._queue.replan()
            if pods:
                self._checked_victims_in = self._begun

    async def _look_at_ranks(
        self, job: Job, status: JobStatus, name: str, pods: dict[int, Obj]
    ) -> list[RankRecord]:
        created = self._cluster.jobs.items.get(name) or await self._cluster.api.read(JOBS, name)
        allocation = self._cluster.allocations().get(name)
        around = Surroundings(
            nodes=self._cluster.nodes.items,
            settings=self._context.settings.jobs,
            now=now(),
            launched_at=status.launched_at or now(),
            # Jobs and pods are watched apart, so the cache may show a Job's end before its pods.
            job_is_alive=created is not None and not (job_has_ended(created) and _is_old(status)),
            stopping=_is_stopping(job, status.ranks),
            preempted=name in self._queue.victims,
            maintenance=self._context.windows.at(now()).why_stop(allocation, now()) if allocation else None,
            expires_at=await self._expiry(created, pods.values()),
        )
        gone = self._cluster.deleted_ranks(name) if len(pods) < len(status.ranks) else []
        deleted = {rank_of(pod): pod for pod in gone}

        def look(known: Sequence[RankRecord], around: Surroundings) -> list[RankRecord]:
            return [
                follow_rank(rank, pod, self._context.diagnose(pod), around)
                if (pod := pods.get(rank.rank))
                else follow_rank(rank, deleted.get(rank.rank), None, around)
                for rank in known
            ]

        ranks = look(status.ranks, around)
        newly_doomed = not around.stopping and _is_stopping(job, ranks)
        return look(ranks, replace(around, stopping=True)) if newly_doomed else ranks

    async def _expiry(self, created: Obj | None, pods: Collection[Obj]) -> datetime | None:
        """The job's end, which is also written on any rank that lacks it: an extension goes to one rank first."""
        is_gated = gate_message(*pods) or any(map(has_deferred_lease, pods))
        if is_gated or (created and suspension_message(created)):
            return None
        ends = [*map(expiry_of, pods), end_after_suspension(created) if created and pods else None]
        end = max(filter(None, ends), default=None)
        for pod in pods:
            if end and expiry_of(pod) != end and not has_ended(pod):
                await self._patch(pod, {"metadata": {"annotations": {names.EXPIRES_AT: timestamp(end)}}})
        return end

    async def _stop(self, pod: Obj) -> None:
        if not (has_ended(pod) or is_stopping(pod)):
            changes = {
                "metadata": {"annotations": {names.STOPPED_AT: timestamp(now())}},
                "spec": {"activeDeadlineSeconds": STOP_DEADLINE},
            }
            if refusal := await self._patch(pod, changes):
                # A deletion gives the same grace, though the end of the log may then be only on its disk.
                log.warning("%s is deleted, as it cannot be stopped: %s", name_of(pod), refusal)
                await self._cluster.api.delete(PODS, pod)

    async def _patch(self, pod: Obj, changes: Obj) -> Refusal | None:
        """Patch a rank. A refusal that may last, such as a webhook's, is returned: the job must still end."""
        try:
            with suppress(Missing):
                await self._cluster.api.patch(PODS, name_of(pod), changes)
        except Refusal as refusal:
            if isinstance(refusal, Outage) and "failed calling webhook" not in refusal.message:
                raise
            return refusal
        return None

    async def _conclude(self, job: Job, status: JobStatus) -> None:
        facts, at = facts_of(job), now()
        failed = [rank.rank for rank in status.ranks if rank.state == "failed"]
        tails = await self._db.run(stored.tails, job.id, status.next_attempt, failed)
        began = status.launched_at or at
        outcome = conclude(
            status.ranks,
            {rank: tail.data.decode(errors="replace") for rank, tail in tails.items()},
            [*status.attempts, *status.failed_launches],
            retries=facts.retries,
            requeue=facts.requeue,
            requeues_left=facts.requeues - status.requeued,
            cancel_message=job.cancel_message,
            time_left=facts.time_limit - status.already_ran - (at - began) if facts.time_limit else None,
        )
        await self._usage.note_reason(names.launch(job.id, status.launches), outcome.reason or "completed")
        if outcome.state != "succeeded" and (events := events_of_launch(self._context, launch_of(job))):
            await self._db.run(job_events.add, job.id, events)
        await self._save(job, outcome.state, status.concluded(outcome, tails, at))
        if drafts := notices_of_attempt(job.owner_id, job.id, job.sweep_id, status, outcome):
            await self._notices.deliver(drafts)

    async def _sum_up(self, sweep: Job) -> None:
        counts = await self._db.run(stored.trial_counts, sweep.id)
        dropped = counts.get("cancelled", 0) and await self._db.run(
            stored.count_cancelled, sweep.id, CANCELLED_BY_OWNER
        )
        outcome = sweep_outcome(counts, sweep.cancel_message, dropped)
        status = status_of(sweep)
        if (status.waits_for or status.preparing) and counts.get("queued"):
            await self._save(sweep, "queued", status.model_copy(update={"trial_counts": counts}))
            return
        status = status.with_outcome(outcome, now())
        status.trial_counts = counts
        if status.finished_at and (best := facts_of(sweep).best):
            trials = await self._db.run(stored.trials_with_the_kept, sweep)
            status.best_trial = best_trial(map(job_view, trials), best)
        if status.finished_at and not status.started_at:  # it may have ended between two passes
            began = (status_of(each).started_at for each in await self._db.run(stored.trials, sweep.id))
            status.started_at = min(filter(None, began), default=None)
        if outcome.state == "running":
            status.started_at = status.started_at or now()
        await self._save(sweep, outcome.state, status)

    async def _save(self, job: Job, state: str, status: JobStatus) -> None:
        if (state, status) != (job.state, status_of(job)):
            await save_states(self._context, state, {job: status})
            job.state, job.status = state, status.model_dump(mode="json")

    async def _clear_past_launches(self, active: Sequence[Job]) -> None:
        """Delete the Jobs of past launches. One that the database does not know stays: it may be an old backup."""
        present = {launch_of(job) async for job in yielding(active)}
        others = [job for name, job in self._cluster.jobs.items.items() if name not in present]
        if others:
            rows = await self._db.run(stored.among, {labels_of(job).get(names.JOB, "") for job in others})
            known = {row.id for row in rows}
            past = (job for job in others if labels_of(job).get(names.JOB) in known)
            await self._removals.run_all({name_of(job): partial(self._remove, job) for job in past})

    async def _remove(self, launch: Obj) -> None:
        # A container that is only just beginning misses its SIGTERM, and would run its command for the whole grace
        # period, beside the next launch. It has nothing to save.
        pods = self._cluster.launches().get(name_of(launch), [])
        unbegun = (pod for pod in pods if not (has_ended(pod) or started_at(pod)))
        await asyncio.gather(*(self._cluster.api.delete(PODS, pod, grace_seconds=1) for pod in unbegun))
        await self._cluster.api.delete(JOBS, launch)


def _without_the_wait(status: JobStatus, allocation: Allocation | None) -> JobStatus:
    """The status with its launch counted from when a gate let it go. Until then, the time moves on in steps."""
    if allocation is None or status.launched_at is None:
        return status
    began = allocation.started_at if allocation.has_begun else now()
    is_behind = began - status.launched_at > (
        timedelta(seconds=1) if allocation.has_begun else _STEP_WHILE_HELD_BACK
    )
    return status.model_copy(update={"launched_at": began}) if is_behind else status


def _is_stopping(job: Job, ranks: Sequence[RankRecord]) -> bool:
    return bool(job.cancel_message) or any(rank.is_doomed for rank in ranks)


def _gives_up_on_a_rank(
    before: Sequence[RankRecord], after: Sequence[RankRecord], pods: Mapping[int, Obj]
) -> bool:
    """Whether a rank is newly given up on for anything but its pod's end, which even a stale cache is right about."""
    return any(
        (new.is_doomed, new.is_over) != (old.is_doomed, old.is_over)
        and not (new.rank in pods and has_ended(pods[new.rank]))
        for old, new in zip(before, after, strict=True)
    )


def _is_old(status: JobStatus) -> bool:
    return status.launched_at is None or now() - status.launched_at > timedelta(seconds=30)


class SteadyJobs:
    """Finds the jobs that just run, which a pass can skip. A row or an allocation is one object until it changes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._last_pass: dict[Job, Allocation] = {}
        self._this_pass: dict[Job, Allocation] = {}

    def begin_pass(self) -> None:
        self._last_pass, self._this_pass = self._this_pass, {}

    def note(self, job: Job, allocation: Allocation | None, ranks: Sequence[RankRecord]) -> None:
        """Remember a job if all its ranks run. `allocation` is from before the job was looked at."""
        all_run = all(rank.state == "running" and not rank.is_doomed for rank in ranks)
        if allocation and all_run and len(allocation.pods) == len(ranks) and not job.cancel_message:
            self._this_pass[job] = allocation

    def still_runs(self, job: Job, victims: Collection[str], windows: Windows) -> bool:
        """Whether nothing that can end the job has happened since the last pass."""
        allocation, nodes = self._last_pass.get(job), self._cluster.nodes.items
        if (
            allocation is None
            or allocation is not self._cluster.allocations().get(allocation.key)
            or allocation.key in victims
            or (windows.maintenance and windows.why_stop(allocation, now()))
        ):
            return False
        if allocation.expires_at and allocation.expires_at <= now():
            return False
        if any(name not in nodes or nodes[name].down_since for name in allocation.nodes):
            return False
        self._this_pass[job] = allocation
        return True
