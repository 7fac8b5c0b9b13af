"""What earlier releases stored opens, whole."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData

from devpod_spawner import store
from devpod_spawner.control.job_rows import job_view, status_of
from devpod_spawner.core.storage.use import Use
from devpod_spawner.core.users.access import AccessRecord
from devpod_spawner.store import disks, jobs, pods
from devpod_spawner.store.access import record_of
from devpod_spawner.store.database import Database
from devpod_spawner.store.models import Owner, PendingSnapshot

FACTS = {"name": None, "owner": "ada", "gpus": 2, "nodes": 1, "launcher": "plain", "image": "torch:1"}
ATTEMPT = {"attempt": 1, "reason": "exit_code", "message": None, "exit_code": 1, "failed_rank": 0}
RAN = {"started_at": "2026-03-01T12:00:00Z", "finished_at": "2026-03-01T12:30:00Z", "started_ranks": [0]}
ROWS = {
    "devpod_owners": {"id": "gh1", "name": "ada"},
    "devpod_pods": {"owner_id": "gh1", "server": "", "options": {"gpu": "h100:2"}, "failed": False},
    "devpod_disks": {"owner_id": "gh1", "claim": "claim-ada", "name": "workspace"},
    "devpod_jobs": {
        "id": "bcdfghjkm",
        "owner_id": "gh1",
        "kind": "job",
        "position": 0,
        "search_text": "",
        "state": "queued",
        "gpu_type": "h100",
        "facts": FACTS | {"command": ["true"], "retries": 1, "output_dir": None, "time_limit": "PT2H"},
        "status": {"launches": 1, "attempts": [ATTEMPT | RAN]},
        "submitted_at": datetime(2026, 3, 1, 12, tzinfo=UTC).replace(tzinfo=None),
    },
}


@pytest.mark.parametrize("revision", ["0001", "0005"])
async def test_an_older_database_keeps_its_pods_disks_and_waiting_jobs(url, revision):
    with closing(Database(url)) as db:
        config, tables = Config(), MetaData()
        config.set_main_option("script_location", str(Path(store.__file__).parent / "migrations"))
        with db.engine.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, revision)
            tables.reflect(connection)
            for table, row in ROWS.items():
                connection.execute(tables.tables[table].insert(), row)
        db.migrate()
        (job,) = await db.run(jobs.active)
        assert await db.run(pods.last_choice, "gh1", "") == {"gpu": "h100:2"}
        owner = await db.run(lambda session: record_of(session.get_one(Owner, "gh1")))
        assert owner == AccessRecord(has_plain_folder_names=True)
        assert await db.run(pods.known_disks, "gh1") == {"claim-ada": "workspace"}

        use = Use(3 * 2**40, 4 * 2**40, 4 * 2**40, datetime(2026, 3, 2, tzinfo=UTC))
        pending = PendingSnapshot(
            pod_uid="p", claim="claim-ada", owner="gh1", disk="workspace", runner={"a": [1]}
        )
        await db.run(disks.save_uses, {"uid": use}, [])
        await db.run(disks.add_pending, [pending])
        assert await db.run(disks.uses) == {"uid": use}
        assert [each.runner for each in await db.run(disks.pending)] == [{"a": [1]}]
    view = job_view(job)
    assert (view.time_limit_seconds, view.preemptible, view.attempt) == (7200, False, 1)
    assert status_of(job).already_ran == timedelta(minutes=30)
