"""Old jobs' rows go, and no job that stays is left with a gap."""

from datetime import timedelta
from types import SimpleNamespace

from sqlalchemy import select

from devpod_spawner.control.context import now
from devpod_spawner.control.jobs.retention import prune_jobs
from devpod_spawner.core.jobs.logs import Tail
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.store import jobs, old_jobs
from devpod_spawner.store.models import Job, Owner
from tests.core.values import settings


def job(job_id, days_ago, *, ended=None, state="succeeded", **facts):
    submitted_at = now() - timedelta(days=days_ago)
    end = submitted_at if ended is None else now() - timedelta(days=ended)
    status = JobStatus() if state == "queued" else JobStatus(started_at=submitted_at, finished_at=end)
    return Job(
        id=job_id,
        owner_id="ada",
        kind="job",
        state=state,
        search_text="",
        facts=facts,
        status=status.model_dump(mode="json", exclude_defaults=True),
        submitted_at=submitted_at,
    )


async def store(db, *rows):
    await db.run(lambda session: session.merge(Owner(id="ada", name="ada")))
    await db.run(jobs.insert, *rows)


async def ids(db):
    return set(await db.run(lambda session: session.scalars(select(Job.id)).all()))


async def test_only_families_that_all_ended_over_400_days_ago_go(db, monkeypatch):
    monkeypatch.setattr(old_jobs, "ROWS_AT_ONCE", 3)
    going = [
        *(job(name, 401) for name in ("alone", "alone-prepare", "sweep", "sweep-0", "sweep-1", "sweep-2")),
        job("again", 401, rerun_of="sweep", kept_trials=["sweep-0"]),
        job("orphan", 401, after=["lost"]),
    ]
    staying = [
        job("young", 399),
        *(job("long", 405, ended=399), job("long-prepare", 405)),
        job("waits", 500, state="queued"),
        *(job("slow", 405, ended=399), job("slow-0", 405), job("slow-0-prepare", 405)),
        *(job("first", 900), job("second", 600, output_id="first"), job("third", 1, rerun_of="second")),
        *(job("part", 500), job("part-0", 500), job("part-1", 500), job("rest", 1, kept_trials=["part-0"])),
        *(job("pipe", 500, step_ids=["one"]), job("one", 500), job("two", 500, pipeline="pipe")),
        job("reuser", 1, step_ids=["one"]),
        *(job("up", 500), job("any", 500), job("named", 500)),
        job("down", 1, after=["up"], after_any=["any"], upstream={"train": "named"}),
    ]
    await store(db, *going, *staying)
    await db.run(jobs.save_tail, "alone", 1, 0, Tail(2, b"ok"), now())
    await prune_jobs(SimpleNamespace(db=db, settings=settings()))
    assert await ids(db) == {each.id for each in staying}


async def test_a_job_that_is_rerun_during_the_pruning_stays(db):
    read_at = now()
    await store(db, job("old", 500), job("other", 500), job("new", 0, rerun_of="old"))
    await db.run(old_jobs.remove, [["old"], ["other"]], read_at)
    assert await ids(db) == {"old", "new"}


async def test_old_code_is_in_use_while_a_row_names_it(db):
    await store(
        db,
        job("kept", 500, snapshot="a"),
        job("rerun", 0, state="queued", snapshot="b"),
        job("ran", 1, snapshot="c"),  # its start has renewed the snapshot's own time
        job("codeless", 500),
    )
    assert sorted(await db.run(old_jobs.code_in_use, "ada", now() - timedelta(days=400))) == ["a", "b"]
    assert await db.run(old_jobs.code_in_use, "grace", now()) == []
