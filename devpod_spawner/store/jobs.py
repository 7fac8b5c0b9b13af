"""Jobs that wait, run and have run."""

import re
import time
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Text, and_, cast, delete, func, or_, select, update
from sqlalchemy.orm import Session

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import ListJobs
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.jobs.logs import Tail
from devpod_spawner.core.jobs.record import JobFacts, JobStatus
from devpod_spawner.store import job_events
from devpod_spawner.store.database import MEMORY
from devpod_spawner.store.models import Job, LogTail

ACTIVE = ("queued", "starting", "running")
IS_PREPARATION = Job.id.endswith(names.preparation(""))

_ROWS_AT_ONCE = 500
_ALL_THAT_CHANGES = (Job.state, Job.cancel_message, cast(Job.status, Text), cast(Job.facts, Text))
# In case someone else has written, all are read again after a time that grows with their number.
_TRUSTED_SECONDS_FOR_A_JOB, _LONGEST_TRUST_SECONDS = 0.01, 60


def written_jobs(session: Session) -> set[str]:
    """The jobs that `ActiveJobs` must read again. Every write to a job adds its id."""
    written: set[str] = session.info[MEMORY].setdefault("written_jobs", set())
    return written


def with_key(session: Session, owner_id: str, key: str | None) -> Job | None:
    query = select(Job).where(Job.owner_id == owner_id, Job.idempotency_key == key)
    return session.scalar(query) if key else None


def add(session: Session, job: Job, parts: Sequence[Job], most_active: int) -> Job:
    """Store a job with its trials or steps, or return the job that already has its idempotency key."""
    if earlier := with_key(session, job.owner_id, job.idempotency_key):
        return earlier
    theirs = (Job.owner_id == job.owner_id, Job.kind == "job", Job.state.in_(ACTIVE), ~IS_PREPARATION)
    count = session.scalar(select(func.count()).where(*theirs)) or 0
    runnable = [each for each in (job, *parts) if each.kind == "job"]
    if count + len(runnable) > most_active:
        raise Refusal(
            "too_many_jobs",
            f"You have {count} jobs waiting or running, and the limit is {most_active}. "
            "Cancel some, or wait for them to end.",
        )
    _check_folders(session, [each for each in runnable if each.facts.get("output_id")])
    insert(session, job, *parts)
    return job


def insert(session: Session, *jobs: Job) -> None:
    """Store jobs with no checks, as for those that the hub makes itself or finds running."""
    for job in jobs:
        job.events = job_events.with_state(session, job.id, None, job.state)
    session.add_all(jobs)
    written_jobs(session).update(each.id for each in jobs)


def _check_folders(session: Session, jobs: Sequence[Job]) -> None:
    """Refuse jobs that go on in a folder which another uses, or has used since they were planned."""
    taken = {job.facts["output_id"]: job for job in jobs}
    for top in {each.partition("-")[0] for each in taken}:
        for other in in_folder(session, jobs[0].owner_id, top):
            job = taken.get(_output_id(other))
            if job and (other.state in ACTIVE or _attempts(other) > job.facts.get("earlier_attempts", 0)):
                raise Refusal(
                    "folder_in_use",
                    f"The job {other.id} is {other.state} in {other.facts['output_dir']}, and two cannot write "
                    "there at once. Wait for its end or cancel it, then try again.",
                )


def in_folder(session: Session, owner_id: str, top: str) -> list[Job]:
    """The jobs that write to the folder of this job or sweep, or to a trial's folder in it."""
    output_id = Job.facts["output_id"].as_string()
    there = or_(Job.id == top, Job.sweep_id == top, output_id == top, output_id.startswith(f"{top}-"))
    return list(
        session.scalars(
            select(Job).where(Job.owner_id == owner_id, Job.kind == "job", ~IS_PREPARATION, there)
        )
    )


def later_pipelines(session: Session, pipeline: Job) -> list[Job]:
    """Its owner's reruns of pipelines since, which may have taken over its steps."""
    later = (
        Job.owner_id == pipeline.owner_id,
        Job.kind == "pipeline",
        Job.submitted_at > pipeline.submitted_at,
    )
    return list(session.scalars(select(Job).where(*later, Job.facts["rerun_of"].as_string().is_not(None))))


def attempts_by_folder(session: Session, job: Job) -> dict[str, int]:
    """How many attempts have run in this job's folder, and in each other of the same sweep."""
    found: dict[str, int] = {}
    for each in in_folder(session, job.owner_id, _output_id(job).partition("-")[0]):
        found[_output_id(each)] = max(found.get(_output_id(each), 0), _attempts(each))
    return found


def _output_id(job: Job) -> str:
    return str(job.facts.get("output_id") or job.id)


def _attempts(job: Job) -> int:
    return int(job.facts.get("earlier_attempts", 0)) + len(job.status.get("attempts", ()))


def get(session: Session, job_id: str, owner_id: str | None = None) -> Job:
    """The job with this id. Another owner's is as unknown as one that never was."""
    job = session.get(Job, job_id) if re.fullmatch(r"[a-z0-9-]+", job_id) else None
    if job is None or owner_id not in (None, job.owner_id):
        raise Refusal("no_such_job", f"You have no job {quoted(job_id)}. `devpodctl jobs` lists yours.")
    return job


def find(session: Session, typed: str, owner_id: str) -> Job:
    """An owner's job by its id, by its name, for the newest so named, or by the start of its id."""
    with suppress(Refusal):
        return get(session, typed, owner_id)
    theirs = (
        select(Job).where(Job.owner_id == owner_id, ~Job.id.contains("-")).order_by(Job.submitted_at.desc())
    )
    if named := session.scalar(
        theirs.where(Job.facts["name"].as_string() == typed.replace("\0", " ")).limit(1)
    ):
        return named
    if not (start := re.fullmatch(r"([a-z0-9]{3,})(-[0-9]+)?", typed)):
        return get(session, typed, owner_id)
    ids = [job.id for job in session.scalars(theirs.where(Job.id.startswith(start[1])).limit(5))]
    if len(ids) > 1:
        raise Refusal(
            "ambiguous_job", f"Several ids begin with {start[1]}: {', '.join(ids)}. Give more of it."
        )
    return get(session, ids[0] + (start[2] or "") if ids else typed, owner_id)


def among(session: Session, job_ids: Collection[str]) -> list[Job]:
    return list(session.scalars(select(Job).where(Job.id.in_(job_ids))))


def of_owner(session: Session, owner_id: str, wanted: ListJobs) -> list[Job]:
    query = select(Job).where(Job.owner_id == owner_id, ~IS_PREPARATION, _matches(wanted.search or ""))
    purpose = Job.facts[("interactive", "purpose")].as_string()
    query = query.where(purpose.is_not(None) if wanted.interactive else purpose.is_(None))
    if wanted.state:
        query = query.where(Job.state.in_(ACTIVE if wanted.state == "active" else [wanted.state]))
    if wanted.gpu_type:
        name = wanted.gpu_type.lower()
        query = query.where(Job.gpu_type.is_(None) if name == "cpu" else Job.gpu_type == name)
    return list(session.scalars(query.order_by(Job.submitted_at.desc()).limit(wanted.limit)))


def _matches(search: str) -> ColumnElement[bool]:
    """The jobs that have all these words, in any order. A trial is listed only where a word is its id."""
    words = search.lower().split()
    found = and_(Job.sweep_id.is_(None), *(Job.search_text.contains(w, autoescape=True) for w in words))
    ids = filter(None, (re.fullmatch(r"([a-z0-9]{3,})(-[0-9]+)", word) for word in words))
    return or_(found, *(Job.id.like(f"{each[1]}%{each[2]}") for each in ids))


def trials(session: Session, sweep_id: str) -> list[Job]:
    return list(session.scalars(select(Job).where(Job.sweep_id == sweep_id).order_by(Job.position)))


def trials_with_the_kept(session: Session, sweep: Job) -> list[Job]:
    """A sweep's trials, and those of its earlier runs that it did not repeat."""
    found = [*trials(session, sweep.id), *among(session, sweep.facts.get("kept_trials", []))]
    return sorted(found, key=attrgetter("position"))


def trial_counts(session: Session, sweep_id: str) -> dict[str, int]:
    query = select(Job.state, func.count()).where(Job.sweep_id == sweep_id).group_by(Job.state)
    return {row[0]: row[1] for row in session.execute(query)}


def count_cancelled(session: Session, sweep_id: str, message: str) -> int:
    """How many of a sweep's trials were cancelled with this message."""
    those = (Job.sweep_id == sweep_id, Job.state == "cancelled", Job.cancel_message == message)
    return session.scalar(select(func.count()).where(*those)) or 0


def active(session: Session) -> list[Job]:
    """The jobs that wait or run, oldest first."""
    return list(
        session.scalars(select(Job).where(Job.state.in_(ACTIVE)).order_by(Job.submitted_at, Job.position))
    )


def save_facts(session: Session, job_id: str, facts: JobFacts) -> None:
    stated = facts.model_dump(mode="json", exclude_defaults=True)
    session.execute(update(Job).where(Job.id == job_id).values(facts=stated))
    written_jobs(session).add(job_id)


def save_choice(session: Session, job_id: str, gpu_type: str | None, facts: JobFacts) -> None:
    """Store the GPU type that the queue has chosen for a job, with all that follows from it."""
    session.execute(update(Job).where(Job.id == job_id).values(gpu_type=gpu_type))
    save_facts(session, job_id, facts)


def request_and_template(session: Session, job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
    request, template = session.execute(
        select(Job.request, Job.template).where(Job.id == (job.sweep_id or job.id))
    ).one()
    return request or {}, template or {}


def save_all(session: Session, state: str, statuses: Mapping[str, JobStatus]) -> None:
    dropped = {} if state in ACTIVE else {"template": None}
    changing = select(Job.id, Job.events).where(Job.id.in_(statuses), Job.state != state)
    events = {
        job_id: {"events": job_events.with_state(session, job_id, before, state, statuses[job_id].reason)}
        for job_id, before in session.execute(changing)
    }
    rows = [
        {
            **events.get(job_id, {}),
            "id": job_id,
            "state": state,
            "status": status.model_dump(mode="json", exclude_defaults=True),
            **dropped,
        }
        for job_id, status in statuses.items()
    ]
    session.execute(update(Job), rows)
    written_jobs(session).update(statuses)


def request_cancel(session: Session, job_ids: Collection[str], message: str) -> None:
    """Mark these jobs, and the steps and trials of any pipeline or sweep among them, as asked to end."""
    pipelines = session.scalars(select(Job).where(Job.id.in_(job_ids), Job.kind == "pipeline"))
    steps = [step["job"] for each in pipelines for step in each.status["steps"] if not step["reused"]]
    job_ids = [*job_ids, *steps]
    named = or_(Job.id.in_(job_ids), Job.sweep_id.in_(job_ids))
    unasked = (Job.state.in_(ACTIVE), Job.cancel_message.is_(None))
    written_jobs(session).update(session.scalars(select(Job.id).where(named, *unasked)))
    session.execute(update(Job).where(named, *unasked).values(cancel_message=message))


def save_tail(session: Session, job_id: str, attempt: int, rank: int, tail: Tail, now: datetime) -> None:
    compressed = zlib.compress(tail.data)
    session.merge(
        LogTail(
            job_id=job_id, attempt=attempt, rank=rank, size=tail.size, compressed=compressed, saved_at=now
        )
    )


def tails(session: Session, job_id: str, attempt: int, ranks: Collection[int]) -> dict[int, Tail]:
    query = select(LogTail).where(
        LogTail.job_id == job_id, LogTail.attempt == attempt, LogTail.rank.in_(ranks)
    )
    return {row.rank: Tail(row.size, zlib.decompress(row.compressed)) for row in session.scalars(query)}


def prune_tails(session: Session, before: datetime) -> None:
    session.execute(delete(LogTail).where(LogTail.saved_at < before))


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
                session.expunge(job)  # or a commit that fails would empty it, for good
                known[job.id] = _Known((job.submitted_at, job.position), marks[job.id], job)
        if not known.keys() <= self._known.keys():
            known = {each.job.id: each for each in sorted(known.values(), key=attrgetter("place"))}
        self._known = known
