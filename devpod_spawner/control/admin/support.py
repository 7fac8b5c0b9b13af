"""Reading what an admin may know of anyone's job."""

from sqlalchemy.orm import Session

from devpod_spawner.control.context import Context
from devpod_spawner.control.job_rows import events_of_launch, job_view, launch_of, status_of
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.core import names
from devpod_spawner.core.admin.support import inspected
from devpod_spawner.core.api.results.operations import InspectedJob, JobPart
from devpod_spawner.store import job_events
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job


async def inspect_job(context: Context, queue: Queue, job: Job) -> InspectedJob:
    status, events = status_of(job), await context.db.run(job_events.read, job.id)
    if status.launched_at:
        events += events_of_launch(context, launch_of(job))
    launches = [
        *((each, True) for each in status.attempts),
        *((each, False) for each in status.failed_launches),
    ]
    await queue.first_plan()
    waiting = queue.waiting(job.id) if job.state == "queued" else None
    view = job_view(job, waiting)
    view.owner = (await context.directory.person(job.owner_id)).name
    return inspected(
        view, launches, events, await context.db.run(_parts, job), waiting.message if waiting else None
    )


def _parts(session: Session, job: Job) -> list[JobPart]:
    ids = [names.preparation(job.sweep_id or job.id), *(step.job for step in status_of(job).steps)]
    rows = [*stored.among(session, set(ids) - {job.id}), *stored.trials(session, job.id)]
    views = map(job_view, rows)
    return [JobPart(id=each.id, state=each.state, reason=each.reason) for each in views]
