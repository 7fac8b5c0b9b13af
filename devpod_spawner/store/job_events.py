"""Each job's past states and its pods' events, which are in its row. Each change of state is logged too."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import event, select, update
from sqlalchemy.orm import Session

from devpod_spawner.core.api.encoding import adapter
from devpod_spawner.core.api.results.operations import JobEvent
from devpod_spawner.store.database import log
from devpod_spawner.store.models import Job

_MOST_KEPT = 100
Stored = list[dict[str, Any]]


def read(session: Session, job_id: str) -> list[JobEvent]:
    stored = session.scalar(select(Job.events).where(Job.id == job_id))
    return [adapter(JobEvent).validate_python(each) for each in stored or ()]


def add(session: Session, job_id: str, events: Sequence[JobEvent]) -> None:
    stored = session.scalar(select(Job.events).where(Job.id == job_id))
    session.execute(update(Job).where(Job.id == job_id).values(events=_with(stored, events)))


def with_state(
    session: Session, job_id: str, stored: Stored | None, state: Any, reason: str | None = None
) -> Stored:
    """A job's events with a change of its state, which is logged once the session has stored it."""
    if "changes" not in session.info:
        event.listen(session, "after_commit", _log_changes)
    session.info.setdefault("changes", []).append((job_id, state, reason))
    return _with(stored, [JobEvent(at=datetime.now(UTC), state=state, reason=reason)])


def _log_changes(session: Session) -> None:
    for job_id, state, reason in session.info.pop("changes", ()):
        log.info("Job %s is %s%s", job_id, state, f" ({reason})" if reason else "")


def _with(stored: Stored | None, events: Iterable[JobEvent]) -> Stored:
    new = (adapter(JobEvent).dump_python(each, mode="json", exclude_none=True) for each in events)
    return [*(stored or ()), *(each for each in new if each not in (stored or ()))][-_MOST_KEPT:]
