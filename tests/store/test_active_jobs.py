"""Reading only what was written gives the same jobs as reading all."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, update
from sqlalchemy.exc import OperationalError

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.record import JobFacts, JobStatus
from devpod_spawner.store import access, jobs
from devpod_spawner.store.jobs import ActiveJobs
from devpod_spawner.store.models import Job, Owner

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def row(job_id, seconds=0, **more):
    blank = {
        "owner_id": "ada",
        "kind": "job",
        "state": "queued",
        "search_text": "",
        "facts": {},
        "status": {},
    }
    return Job(id=job_id, submitted_at=NOON + timedelta(seconds=seconds), **blank | more)


def contents(rows):
    return [(job.id, job.state, job.cancel_message, job.status, job.facts) for job in rows]


@pytest.fixture
async def active(db, monkeypatch):
    """It never reads all again by itself."""
    monkeypatch.setattr(jobs, "_TRUSTED_SECONDS_FOR_A_JOB", 3600)
    monkeypatch.setattr(jobs, "_LONGEST_TRUST_SECONDS", 3600)
    await db.run(lambda session: session.add(Owner(id="ada", name="ada")))
    await db.run(jobs.add, row("first"), [], 100)
    reader = ActiveJobs()
    await db.run(reader.read)
    return reader


async def test_every_kind_of_write_shows_in_the_next_read(db, active):
    chance, ids = random.Random(0), ["first"]
    for number, seconds in enumerate(chance.sample(range(1, 1000), 80)):
        job_id, new = chance.choice(ids), f"j{number}"
        match number % 4:
            case 0:
                trials = [
                    row(f"{new}-{n}", seconds, sweep_id=new, position=n) for n in range(1, number % 3 + 1)
                ]
                await db.run(jobs.add, row(new, seconds), trials, 100)
                ids.append(new)
            case 1:
                state = chance.choice(("queued", "running", "failed"))
                await db.run(jobs.save_all, state, {job_id: JobStatus(launches=number)})
            case 2:
                await db.run(jobs.request_cancel, [job_id], new)
            case 3:
                await db.run(jobs.save_facts, job_id, JobFacts.model_construct(name=new))
        assert contents(await db.run(active.read)) == contents(await db.run(jobs.active))


async def test_a_write_that_is_rolled_back_changes_nothing(db, active):
    def fail_late(session):
        jobs.add(session, row("never"), [], 100)
        jobs.save_all(session, "failed", {"first": JobStatus()})
        raise Refusal("conflict", "Too late.")

    before = await db.run(active.read)
    with pytest.raises(Refusal):
        await db.run(fail_late)
    assert await db.run(active.read) == before


async def test_a_connection_that_drops_at_the_end_of_a_read_spoils_nothing_in_memory(db, active):
    def drop(connection):
        connection.connection.rollback()
        raise OperationalError("COMMIT", None, OSError("the server closed the connection"))

    await db.run(jobs.add, row("second", 1), [], 100)
    await db.run(lambda session: access.changed_owners(session).add("ada"))
    event.listen(db.engine, "commit", drop)
    for read in (active.read, access.take_changed):
        with pytest.raises(Refusal, match="cannot use its database"):
            await db.run(read)
    event.remove(db.engine, "commit", drop)
    assert contents(await db.run(active.read)) == contents(await db.run(jobs.active))
    assert list(await db.run(access.take_changed)) == ["ada"]


async def test_a_write_from_outside_shows_once_the_trust_has_run_out(db, active, monkeypatch):
    await db.run(lambda session: session.execute(update(Job).values(state="failed")))
    assert len(await db.run(active.read)) == 1
    monkeypatch.setattr(active, "_trusted_until", 0)
    assert await db.run(active.read) == []
