"""Which output folders may be removed. Reruns share folders, so one job's may hold another's work."""

from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from devpod_spawner.core.api.results import Job
from devpod_spawner.core.errors import Refusal

Use = tuple[Job, str | None]
"""A job, and a folder that it writes to or reads."""


def removable_folders(jobs: Sequence[Job], uses: Sequence[Use], named: Collection[str]) -> dict[str, str]:
    """These jobs' output folders, by output id. `named` are the ids of all that their owner asks to remove."""
    folders = {job.output_id or job.id: job.output_dir for job in jobs if job.output_dir}
    sharers: dict[str, str] = {}
    for job in (each for each in jobs if each.output_dir):
        folder = PurePosixPath(job.output_dir or "")
        for other, theirs in ((other, PurePosixPath(path)) for other, path in uses if path):
            if not other.finished_at and (theirs.is_relative_to(folder) or folder.is_relative_to(theirs)):
                raise Refusal(
                    "conflict",
                    f"The {other.kind} {other.id} is {other.state}, and needs {folder}. "
                    "Wait for its end, or cancel it.",
                )
            is_named = any(each in named for each in (other.id, other.sweep, other.pipeline))
            if other.started_at and theirs.is_relative_to(folder) and not is_named:
                sharers[other.id if job.sweep else other.sweep or other.id] = str(folder)
    if sharers:
        other_id, shared = next(iter(sharers.items()))
        raise Refusal(
            "conflict",
            f"{shared} holds outputs of {other_id} too. To delete those as well, name all: "
            f"devpodctl clean {' '.join([*named, *sharers])}",
        )
    return folders
