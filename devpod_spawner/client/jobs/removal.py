"""Which output folders may be removed."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from ...core.api.results import Job
from ..errors import DevPodError


def removable_folders(jobs: Sequence[Job], active: Sequence[Job]) -> dict[str, str]:
    """These jobs' output folders, by output id. The hub asks too, for the job's page."""
    for job in (jobs := [each for each in jobs if each.output_dir]):
        _check_unused(job, active)
    return {job.output_id or job.id: job.output_dir or "" for job in jobs}


def _check_unused(job: Job, active: Sequence[Job]) -> None:
    """Refuse while a job may still write to this one's folder, or read it as that of an earlier step."""
    folder = PurePosixPath(job.output_dir or "")
    itself = {job.id, job.sweep, job.output_id}
    for other in active:
        theirs = PurePosixPath(other.output_dir or "/none")
        needs = {*other.after, *other.after_any, *(step.job for step in other.steps)}
        if theirs.is_relative_to(folder) or folder.is_relative_to(theirs) or not needs.isdisjoint(itself):
            raise DevPodError(
                f"The {other.kind} {other.id} is {other.state}, and needs {folder}. Wait for its end, or cancel it.",
                "folder_in_use",
            )
