"""Finding the jobs that use a job's output folders, before those are removed."""

from sqlalchemy.orm import Session

from devpod_spawner.control.job_rows import facts_of, job_view
from devpod_spawner.core.api.requests import ListJobs
from devpod_spawner.core.api.results.outputs import RemovableOutputs
from devpod_spawner.core.jobs.removal import Use, removable_folders
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job


def removable_outputs(session: Session, job: Job) -> RemovableOutputs:
    """The job's folders and who shares them, or a refusal while one is needed."""
    steps = map(job_view, stored.among(session, facts_of(job).step_ids))
    parts = [job_view(job), *(step for step in steps if step.pipeline == job.id)]
    tops = {(part.output_id or part.id).partition("-")[0] for part in parts}
    others = [row for top in tops for row in stored.in_folder(session, job.owner_id, top)]
    others += stored.of_owner(session, job.owner_id, ListJobs(limit=10_000, state="active"))
    others += stored.later_pipelines(session, job) if job.kind == "pipeline" else []
    uses: list[Use] = []
    for row in others:
        other, facts = job_view(row), facts_of(row)
        # What an ended job has read is no longer needed, but a pipeline shows a reused step as its own.
        read = [*facts.step_ids, *(() if other.finished_at else facts.upstream.values())]
        uses += [
            (other, facts_of(each).output_dir)
            for each in (row, *(stored.among(session, read) if read else ()))
        ]
    return removable_folders(job.id, parts, uses)
