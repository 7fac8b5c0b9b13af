"""Finding and deleting the rows of jobs that ended long ago, and the code snapshots that the others need."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session

from devpod_spawner.core.jobs.retention import Linked, named_by
from devpod_spawner.store.jobs import ACTIVE
from devpod_spawner.store.models import Job, LogTail

# Few enough that others do not wait long for the database's one thread.
ROWS_AT_ONCE = 1000


def has_any_before(session: Session, before: datetime) -> bool:
    return session.scalar(select(Job.id).where(Job.submitted_at < before).limit(1)) is not None


def page(session: Session, after_id: str, before: datetime) -> list[Linked]:
    """The next rows by id. One is old if it ended before `before`."""
    columns = (Job.id, Job.state, Job.submitted_at, Job.status["finished_at"].as_string(), Job.facts)
    rows = session.execute(select(*columns).where(Job.id > after_id).order_by(Job.id).limit(ROWS_AT_ONCE))
    return [
        Linked(
            job_id,
            state not in ACTIVE and (datetime.fromisoformat(end) if end else submitted_at) < before,
            named_by(job_id, facts),
        )
        for job_id, state, submitted_at, end, facts in rows
    ]


def remove(session: Session, families: Sequence[Sequence[str]], read_at: datetime) -> None:
    """Delete these families, but for any that a job has named since they were read."""
    newer = session.execute(select(Job.id, Job.facts).where(Job.submitted_at >= read_at))
    needed = {other for job_id, facts in newer for other in named_by(job_id, facts)}
    ids = [job_id for family in families if needed.isdisjoint(family) for job_id in family]
    for start in range(0, len(ids), ROWS_AT_ONCE):
        some = ids[start : start + ROWS_AT_ONCE]
        session.execute(delete(LogTail).where(LogTail.job_id.in_(some)))
        session.execute(delete(Job).where(Job.id.in_(some)))


def code_in_use(session: Session, owner_id: str, before: datetime) -> list[str]:
    """The code snapshots that the owner's jobs name, and that may have been sent and last run before this time."""
    digest = Job.facts["snapshot"].as_string()
    sent_earlier = or_(Job.submitted_at < before, Job.status["started_at"].as_string().is_(None))
    query = select(digest).where(Job.owner_id == owner_id, digest.is_not(None), sent_earlier).distinct()
    return list(session.scalars(query))
