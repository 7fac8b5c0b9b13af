"""Putting jobs right after the database was lost or restored: some have ended since, and some have begun."""

import json
from collections import defaultdict
from collections.abc import Iterable

from devpod_spawner.cluster.api import JOBS
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.job_rows import facts_of, status_of
from devpod_spawner.control.lasting_notes import LastingNotes
from devpod_spawner.core import names
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.jobs.interactive import Interactive
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.record import JobFacts, JobStatus
from devpod_spawner.core.jobs.state import RECORD_LOST
from devpod_spawner.core.manifests.sidecar import under_agent
from devpod_spawner.core.objects import Obj, annotations_of, created_at, labels_of, name_of
from devpod_spawner.core.queue.allocations import expiry_of, purpose_of
from devpod_spawner.store import jobs as stored
from devpod_spawner.store import owners
from devpod_spawner.store.models import Job

ENDED_SECRET = "devpod-ended-jobs"
_MESSAGE = "It ended after the backup from which the hub was restored. Its outputs and logs are kept."


class EndedJobs:
    """Notes each job's end in Kubernetes, as `[state, exit code, attempts]`, so that no restore runs it again."""

    def __init__(self, context: Context) -> None:
        self._context, self._db = context, context.db
        self._notes = LastingNotes(context.cluster.api, ENDED_SECRET)
        self._active: set[str] = set()
        self._jobs_seen = -1

    async def end_again(self) -> None:
        """End again the jobs that a restored database takes to be active. Call it before anything is launched."""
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
            elif state == "cancelled":  # any other sweep or pipeline is summed up from its parts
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


class RestoredJobs:
    """Brings the database's jobs up to date with Kubernetes, once after each start of the hub."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._has_caught_up = False
        self.ended = EndedJobs(context)

    async def catch_up_once(self) -> None:
        """Record the launches that are newer than the database, which the runner would otherwise delete.

        The runner adopts the next launch of a job that waits, so the job is made to wait for this one.
        """
        if self._has_caught_up:
            return
        cluster, db = self._context.cluster, self._context.db
        await cluster.current()
        await self.ended.end_again()
        latest: dict[str, int] = {}
        for name, launch in cluster.jobs.items.items():
            if job_id := labels_of(launch).get(names.JOB):
                latest[job_id] = max(latest.get(job_id, 0), _number_of(name))
        for job in await db.run(stored.active):
            number, status = latest.get(job.id, 0), status_of(job)
            name = names.launch(job.id, number)
            if number > status.launches + (job.state == "queued" and not status.waits_for) and (
                created := await cluster.api.read(JOBS, name)
            ):
                log.warning("Taking on %s, which is newer than the database", name)
                facts = facts_of(job)
                status = status.skipped_to(
                    number, _attempt_of(created) - facts.earlier_attempts, facts.nodes, now()
                )
                status.waits_for, status.preparing = [], False
                await db.run(stored.save_all, "queued", {job.id: status})
                self._context.jobs_changed.notify()
        known = {job.id for job in await db.run(stored.among, latest)}
        for job_id in latest.keys() - known:
            if created := await cluster.api.read(JOBS, names.launch(job_id, latest[job_id])):
                await self._take_on_unknown(job_id, created)
        self._has_caught_up = True

    async def _take_on_unknown(self, job_id: str, launch: Obj) -> None:
        """Add a row for it, so that its owner can see and cancel it. Its request is lost, so it cannot run again."""
        try:
            job = _row_from(job_id, launch)
        except (LookupError, ValueError):
            log.exception("%s is not in the database, and is left to run unlisted", name_of(launch))
            return
        if job.owner_id in {owner.id for owner in await self._context.db.run(owners.everyone)}:
            log.warning("Taking on %s, which the database does not have", name_of(launch))
            await self._context.db.run(stored.insert, job)
            self._context.jobs_changed.notify()


def _row_from(job_id: str, launch: Obj) -> Job:
    pod, labels, nodes = launch["spec"]["template"], labels_of(launch), launch["spec"]["completions"]
    main, submitted_at = main_container(pod), created_at(launch)
    end, command = expiry_of(pod), main["args"][len(under_agent("job", [])) :]
    purpose = purpose_of(pod)
    facts = JobFacts(
        name=None,
        owner=annotations_of(pod).get(names.USER, ""),
        gpus=int(labels.get(names.GPUS, 0)),
        nodes=nodes,
        launcher="plain",
        image=main["image"],
        command=[word.replace("$$", "$") for word in command],
        retries=0,
        requeue=False,
        output_dir=_variable(launch, "DEVPOD_OUTPUT_DIR"),
        output_id=_variable(launch, "DEVPOD_OUTPUT_ID"),
        time_limit=end - submitted_at if end else None,
        preemptible=names.PREEMPTIBLE in labels,
        interactive=Interactive(purpose=purpose, pod=_variable(launch, "DEVPOD_POD") or "")
        if purpose
        else None,
        notices=["The hub's database lost this job's request, so it cannot be retried or rerun."],
    )
    status = JobStatus().skipped_to(_number_of(name_of(launch)), _attempt_of(launch), nodes, submitted_at)
    return Job(
        id=job_id,
        owner_id=labels[names.OWNER],
        kind="job",
        facts=facts.model_dump(mode="json", exclude_defaults=True),
        search_text="" if names.is_preparation(job_id) else job_id,
        gpu_type=labels.get(names.GPU_TYPE),
        state="starting",
        status=status.launched(nodes, submitted_at).model_dump(mode="json"),
        submitted_at=submitted_at,
    )


def _number_of(launch: str) -> int:
    number = launch.rpartition("-r")[2]
    return int(number) if number.isdecimal() else 0


def _attempt_of(launch: Obj) -> int:
    return int(_variable(launch, "DEVPOD_ATTEMPT") or 1)


def _variable(launch: Obj, name: str) -> str | None:
    variables = main_container(launch["spec"]["template"]).get("env", [])
    return next((each.get("value") for each in variables if each["name"] == name), None)
