"""A job's states are kept and logged once each, and only if they were stored."""

import logging

import pytest

from devpod_spawner.core.api.results.operations import JobEvent
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.store import job_events, jobs
from devpod_spawner.store.models import Owner
from tests.store.test_active_jobs import NOON, row


async def test_each_change_of_state_is_one_event_and_one_line_in_the_log(db, caplog):
    def undone(session):
        jobs.save_all(session, "cancelled", {"j1": JobStatus()})
        raise KeyError

    caplog.set_level(logging.INFO, "JupyterHub.devpod")
    await db.run(lambda session: session.add(Owner(id="ada", name="ada")))
    await db.run(jobs.insert, row("j1"), row("j2", state="running"))
    await db.run(jobs.save_all, "running", {"j1": JobStatus(), "j2": JobStatus(message="Stopping")})
    with pytest.raises(KeyError):
        await db.run(undone)
    for _ in range(2):
        await db.run(job_events.add, "j1", [JobEvent(at=NOON, reason="FailedMount", node="a")])
        await db.run(jobs.save_all, "failed", {"j1": JobStatus(reason="exit_code")})
    assert [(each.state, each.reason) for each in await db.run(job_events.read, "j1")] == [
        ("queued", None),
        ("running", None),
        (None, "FailedMount"),
        ("failed", "exit_code"),
    ]
    assert [line for line in caplog.messages if line.startswith("Job ")] == [
        "Job j1 is queued",
        "Job j2 is running",
        "Job j1 is running",
        "Job j1 is failed (exit_code)",
    ]
