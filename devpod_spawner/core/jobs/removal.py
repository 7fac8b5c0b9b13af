"""Which output folders may be removed. Reruns share folders, so one job's may hold another's work."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from devpod_spawner.core.api.results import Job
from devpod_spawner.core.api.results.outputs import RemovableOutputs
from devpod_spawner.core.errors import Refusal

Use = tuple[Job, str | None]
"""A job, and a folder that it writes to or reads."""


def removable_folders(job_id: str, jobs: Sequence[Job], uses: Sequence[Use]) -> RemovableOutputs:
    """The folders of `jobs`, which are the one with this id and its steps. Refuses while one is needed."""
    folders = {job.output_id or job.id: job.output_dir for job in jobs if job.output_dir}
    sharers = set()
    for job in (each for each in jobs if each.output_dir):
        folder = PurePosixPath(job.output_dir or "")
        for other, theirs in ((other, PurePosixPath(path)) for other, path in uses if path):
            if not other.finished_at and (theirs.is_relative_to(folder) or folder.is_relative_to(theirs)):
                raise Refusal(
                    "conflict",
                    f"The {other.kind} {other.id} is {other.state}, and needs {folder}. "
                    "Wait for its end, or cancel it.",
                )
            is_its_own = job_id in (other.id, other.sweep, other.pipeline)
            if other.started_at and theirs.is_relative_to(folder) and not is_its_own:
                sharers.add(other.id if job.sweep else other.sweep or other.id)
    return RemovableOutputs(folders=folders, shared_with=sorted(sharers))
