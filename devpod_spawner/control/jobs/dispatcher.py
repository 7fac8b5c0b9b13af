"""Taking jobs out of the queue. Each is launched by a task of its own, outside the lock."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from devpod_spawner.cluster.api import JOBS
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.job_rows import launch_of, save_states, status_of
from devpod_spawner.control.jobs.launches import CANNOT_LAUNCH, JobLaunches
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.storage.files import Files
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.objects import Obj
from devpod_spawner.store.models import Job

# The scheduler places jobs without GPUs, so a few at a time: a sweep must not flood it with pending pods.
# This is for each user, or one whose jobs find no node would hold up everyone's.
_MOST_UNPLACED_CPU_JOBS = 4
# Others wait for the lock meanwhile.
_MOST_LAUNCHES_IN_A_PASS = 8
_MOST_LAUNCHES_OF_ONE_USER = 8


class JobDispatcher:
    """Launches the waiting jobs that the plan finds ready, and ends those that are cancelled."""

    def __init__(self, context: Context, queue: Queue, ssh: Ssh, files: Files) -> None:
        self._context, self._cluster = context, context.cluster
        self._queue, self._records = queue, queue.records
        self._launches = JobLaunches(context, queue.records, ssh, files)
        self.tasks = Tasks("Job")
        """By job. The runner uses them too, so that only one task at a time writes a job's row."""

    async def advance(self, active: Sequence[Job], busy: Collection[str]) -> None:
        """Take each queued job a step on. `busy` had a task when their rows were read, so those rows may be old."""
        queued = [job async for job in yielding(active) if job.kind == "job" and job.state == "queued"]
        await self._end_the_cancelled([job for job in queued if job.cancel_message], busy)
        waiting, retried = {}, set[str]()
        async for job in yielding(queued):
            key = job.sweep_id or job.id
            if job.id in busy:
                retried.add(key)
            elif job.cancel_message or not self._records.backoff.is_due(key):
                continue
            elif created := self._created(job):
                await self.tasks.run(job.id, partial(self._launches.adopt, job, created))
            elif job.id in self._records.unreadable:
                await self.tasks.run(job.id, partial(self._launches.fail, job, CANNOT_LAUNCH))
            elif not self._records.is_stalled(key):
                waiting[job.id] = job
            elif key not in retried:
                retried.add(key)
                self.tasks.start(job.id, partial(self._launches.try_again, job))
        if queued and not self._queue.is_resting:
            await self._launch_the_ready(active, waiting, busy)

    async def _launch_the_ready(
        self, active: Sequence[Job], waiting: Mapping[str, Job], busy: Collection[str]
    ) -> None:
        unplaced, running, launching = Counter[str](), Counter[str | None](), Counter[str]()
        async for each in yielding(active):
            is_launching = each.state == "queued" and each.id in busy
            is_launching = is_launching and not self._records.is_stalled(each.sweep_id or each.id)
            if each.kind == "job" and (each.state != "queued" or is_launching):
                has_nodes = all(rank.get("node") for rank in each.status.get("ranks", ()))
                unplaced[each.owner_id] += not each.gpu_type and (is_launching or not has_nodes)
                running[each.sweep_id] += 1
                launching[each.owner_id] += is_launching
        async with self._context.admitting:
            await self._queue.replan()
            tried = 0
            for placement in self._queue.ready():
                job, most = waiting.get(placement.item.id), placement.item.max_parallel or math.inf
                if not (job and self.tasks.may_start(job.id)) or tried >= _MOST_LAUNCHES_IN_A_PASS:
                    continue
                # The plan counts pods, and a trial is shown as running until its last output is stored.
                if job.sweep_id and running[job.sweep_id] >= most:
                    continue
                if launching[job.owner_id] >= _MOST_LAUNCHES_OF_ONE_USER:
                    continue
                if job.gpu_type or unplaced[job.owner_id] < _MOST_UNPLACED_CPU_JOBS:
                    tried += 1
                    unplaced[job.owner_id] += not job.gpu_type
                    running[job.sweep_id] += 1
                    launching[job.owner_id] += 1
                    if launch := await self._launches.reserve(job, placement):
                        self.tasks.start(job.id, partial(self._launches.create, job, launch, placement))
            self._queue.note_crowding(
                {owner for owner, n in unplaced.items() if n >= _MOST_UNPLACED_CPU_JOBS}
            )
            if tried:
                await self._queue.replan()

    def _created(self, job: Job) -> Obj | None:
        return self._cluster.jobs.items.get(launch_of(job))

    async def _end_the_cancelled(self, cancelled: Sequence[Job], busy: Collection[str]) -> None:
        """End these queued jobs with no call to Kubernetes, so that a cancel works whatever has become of a launch."""
        ended = []
        for job in cancelled:
            if job.id in self._launches.only_trying:
                self.tasks.running[job.id].cancel()
                ended.append(job)
            elif job.id in busy:
                continue
            elif self._created(job) or (JOBS, launch_of(job)) in self._cluster.expected:
                await self._launches.note_launched(job)  # its ranks may run, and the runner stops them
            else:
                ended.append(job)
        endings = {
            job: status_of(job).with_outcome(Outcome("cancelled", "cancelled", job.cancel_message), now())
            for job in ended
        }
        if endings:
            await save_states(self._context, "cancelled", endings)
