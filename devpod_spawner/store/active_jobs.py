"""The jobs that wait or run, read again and again at little cost."""

import time
from collections.abc import Collection
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import ColumnElement, Text, cast, select
from sqlalchemy.orm import Session

from devpod_spawner.store.jobs import ACTIVE, among, written_jobs
from devpod_spawner.store.models import Job

_ROWS_AT_ONCE = 500
_ALL_THAT_CHANGES = (Job.state, Job.cancel_message, cast(Job.status, Text), cast(Job.facts, Text))
# In case someone else has written, all are read again after a time that grows with their number.
_TRUSTED_SECONDS_FOR_A_JOB, _LONGEST_TRUST_SECONDS = 0.01, 60


class _Known(NamedTuple):
    place: tuple[datetime, int]
    mark: int
    job: Job


class ActiveJobs:
    """A cache of the active jobs' rows, which reads again only those that have changed."""

    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}
        self._trusted_until = 0.0

    def read(self, session: Session) -> list[Job]:
        """The active jobs, oldest first. A row that has not changed is the same object as last time."""
        written = written_jobs(session)
        if time.monotonic() >= self._trusted_until or len(written) > _ROWS_AT_ONCE:
            self._update(session, self._known.keys())
            trust = min(len(self._known) * _TRUSTED_SECONDS_FOR_A_JOB, _LONGEST_TRUST_SECONDS)
            self._trusted_until = time.monotonic() + trust
        elif written:
            self._update(session, written, Job.id.in_(written))
        written.clear()
        return [each.job for each in self._known.values()]

    def _update(self, session: Session, in_doubt: Collection[str], *only: ColumnElement[bool]) -> None:
        query = select(Job.id, *_ALL_THAT_CHANGES).where(Job.state.in_(ACTIVE), *only)
        marks = {row[0]: hash(row) for row in session.connection().execute(query)}
        known = self._known.copy()
        for key in set(in_doubt) - marks.keys():
            known.pop(key, None)
        changed = [key for key, mark in marks.items() if key not in known or known[key].mark != mark]
        for start in range(0, len(changed), _ROWS_AT_ONCE):
            for job in among(session, changed[start : start + _ROWS_AT_ONCE]):
                known[job.id] = _Known((job.submitted_at, job.position), marks[job.id], job)
        if not known.keys() <= self._known.keys():
            known = {each.job.id: each for each in sorted(known.values(), key=attrgetter("place"))}
        self._known = known
