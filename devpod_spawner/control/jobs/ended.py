"""Keeping a restored database from running again the jobs that have ended since its backup."""

import json
from collections import defaultdict
from collections.abc import Iterable

from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.jobs.rows import facts_of, status_of
from devpod_spawner.control.lasting_notes import LastingNotes
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.jobs.state import RECORD_LOST, Outcome
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job

SECRET = "devpod-ended-jobs"
_MESSAGE = "It ended after the backup from which the hub was restored. Its outputs and logs are kept."


class EndedJobs:
    """Notes each job's end in Kubernetes, as `[state, exit code, attempts]`."""

    def __init__(self, context: Context) -> None:
        self._context, self._db = context, context.db
        self._notes = LastingNotes(context.cluster.api, SECRET)
        self._active: set[str] = set()
        self._jobs_seen = -1

    async def end_again(self) -> None:
        """Once after a start, before anything is launched."""
        active = await self._db.run(stored.active)
        self._active = {job.id for job in active}
        notes = await self._notes.read() if active else {}
        by_state: dict[str, dict[str, JobStatus]] = defaultdict(dict)
        for job in (job for job in active if job.id in notes):
            state, code, attempts = json.loads(notes[job.id])
            if job.kind == "job":
                status = status_of(job)
                status = status.skipped_to(status.launches + 1, attempts + 1, facts_of(job).nodes, now())
                outcome = Outcome(state, RECORD_LOST if state == "failed" else None, _MESSAGE, code)
                by_state[state][job.id] = status.with_outcome(outcome, now())
            elif state == "cancelled":  # any other sweep is summed up from its trials
                await self._db.run(stored.request_cancel, [job.id], _MESSAGE)
        for state, statuses in by_state.items():
            log.warning("Ended since the database's backup, as %s: %s", state, ", ".join(statuses))
            await self._db.run(stored.save_all, state, statuses)
        self._context.jobs_changed.notify()

    async def note_the_ended(self) -> None:
        ended: Iterable[Job] = ()
        if (version := self._context.jobs_changed.version) != self._jobs_seen:
            rows = await self._db.run(self._context.active_jobs.read)
            active = {job.id for job in rows}
            if gone := self._active - active:
                ended = await self._db.run(stored.among, gone)
            self._active, self._jobs_seen = active, version
        self._notes.put({job.id: _note_of(job) for job in ended})


def _note_of(job: Job) -> str:
    return json.dumps([job.state, job.status.get("exit_code"), len(job.status.get("attempts", ()))])
