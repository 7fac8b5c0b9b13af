"""Ending the interactive jobs that nobody can use any more."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from devpod_spawner.cluster.api import PODS
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context
from devpod_spawner.control.job_rows import facts_of, launch_of, request_cancel
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.jobs.interactive import ABANDONED_AFTER, Holder
from devpod_spawner.core.objects import Obj, has_ended
from devpod_spawner.core.queue.allocations import is_stopping
from devpod_spawner.store.models import Job

_ABANDONED = f"Nothing had waited for it for {format_duration(ABANDONED_AFTER)}."


class InteractiveJobs:
    """Cancels those whose dev pod has stopped, and those that wait in the queue for a client that has gone."""

    def __init__(
        self, context: Context, note_attached: Callable[[Mapping[str, Sequence[str]]], None]
    ) -> None:
        """`note_attached` is told, on each pass, the launches that go with each dev pod's uid."""
        self._context, self._note_attached = context, note_attached
        self._tasks = Tasks("Ending the interactive job")
        self._asked_at: dict[str, float] = {}

    def note_asked(self, job_id: str) -> None:
        if job_id in self._asked_at:
            self._asked_at[job_id] = time.monotonic()

    async def reconcile(self) -> None:
        active = await self._context.db.run(self._context.active_jobs.read)
        jobs = [
            job async for job in yielding(active) if "interactive" in job.facts and not job.cancel_message
        ]
        # Only in memory, so that the time for which the hub was down counts against nobody.
        self._asked_at = {
            job.id: self._asked_at.get(job.id, time.monotonic()) for job in jobs if job.state == "queued"
        }
        attached: dict[str, list[str]] = {}
        ends = {}
        async for job in yielding(jobs):
            interactive = facts_of(job).interactive
            if interactive and (holder := interactive.holder):
                attached.setdefault(holder.uid, []).append(launch_of(job))
                if not _runs(holder, self._context.cluster.pod(holder.kubernetes_name)):
                    ends[job.id] = partial(self._end_with_its_pod, job, interactive.pod, holder)
            if self._is_abandoned(job):
                ends[job.id] = partial(request_cancel, self._context, [job.id], _ABANDONED)
        self._note_attached(attached)
        await self._tasks.run_all(ends)

    def _is_abandoned(self, job: Job) -> bool:
        moment = time.monotonic()
        return moment - self._asked_at.get(job.id, moment) > ABANDONED_AFTER.total_seconds()

    async def _end_with_its_pod(self, job: Job, name: str, holder: Holder) -> None:
        # A watch can fall behind unnoticed, so the API server has the last word on the pod.
        if not _runs(holder, await self._context.cluster.api.read(PODS, holder.kubernetes_name)):
            await request_cancel(self._context, [job.id], f"Its dev pod {name} was stopped.")


def _runs(holder: Holder, pod: Obj | None) -> bool:
    return (
        pod is not None and pod["metadata"]["uid"] == holder.uid and not (is_stopping(pod) or has_ended(pod))
    )
