"""What a job's owner is told about things that may bear on its results."""

from devpod_spawner.core import names
from devpod_spawner.core.jobs.outcome import CUT_SHORT, Outcome
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.jobs.state import NODE_LOST, PREEMPTED, TIME_LIMIT
from devpod_spawner.core.queue.windows import MAINTENANCE
from devpod_spawner.core.users.notices import Draft

_SAME_FOLDER = "from the start, in the same output folder"
_NO_REQUEUE = "To prevent this, send a job that is not requeued (--no-requeue)."
_NEWS: dict[tuple[str | None, str], tuple[str, str]] = {
    (PREEMPTED, "queued"): ("preempted", "gave way to a regular request, and waits to run again."),
    (PREEMPTED, "failed"): ("preempted", "gave way to a regular request, and does not run again."),
    (NODE_LOST, "queued"): (
        "requeued",
        f"lost its node, and will run its command again {_SAME_FOLDER}. "
        f"If that would spoil its results, cancel it. {_NO_REQUEUE}",
    ),
    (NODE_LOST, "failed"): ("node_lost", "lost its node, and does not run again."),
    (MAINTENANCE, "queued"): (
        MAINTENANCE,
        f"was stopped for its node's maintenance, and will run its command again {_SAME_FOLDER}. "
        f"If that would spoil its results, cancel it. {_NO_REQUEUE}",
    ),
    (MAINTENANCE, "failed"): (MAINTENANCE, "was stopped for its node's maintenance, and does not run again."),
    (TIME_LIMIT, "failed"): ("expired", "was stopped at its time limit."),
}


def warnings_of(status: JobStatus) -> list[str]:
    warnings = []
    cut = [each for each in status.attempts[: max(0, status.attempt - 1)] if each.reason in CUT_SHORT]
    if cut:
        which = f"Attempt {cut[0].attempt} was" if len(cut) == 1 else f"{len(cut)} attempts were"
        warnings.append(
            f"{which} cut short, and the command ran again {_SAME_FOLDER}, so what it appends may be "
            f"there twice. {cut[-1].message} {_NO_REQUEUE}"
        )
    if status.edited:
        warnings.append(_ran_edited_code(status.edited))
    return warnings


def notices_of_attempt(
    owner: str, job_id: str, sweep_id: str | None, before: JobStatus, outcome: Outcome
) -> list[Draft]:
    """The notices for an attempt that has just ended. A sweep gives each kind once, and none for routine ends."""
    if names.is_preparation(job_id):  # it can safely run again, and its job tells of a failure
        return []
    news = []
    has_run = any(rank.started_at for rank in before.ranks)
    is_told = has_run if outcome.reason in (NODE_LOST, MAINTENANCE) else not sweep_id
    if is_told and (found := _NEWS.get((outcome.reason, outcome.state))):
        news.append((found[0], f"The job {job_id} {found[1]}"))
    if (edited := before.ranks[0].edited) and not before.edited:
        news.append(("code_edited", f"The job {job_id} ran edited code. {_ran_edited_code(edited)}"))
    others = " Other trials of its sweep may be affected too." if sweep_id else ""
    return [
        Draft(owner, kind, message + others, job=job_id, once=sweep_id and f"{sweep_id}/{kind}")
        for kind, message in news
    ]


def _ran_edited_code(files: str) -> str:
    return (
        f"{files} changed after the job was submitted, and the job saw the new version. "
        "A job that is sent with its code (--snapshot) runs it as it was at the submit."
    )
