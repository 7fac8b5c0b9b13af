"""Databases go into a backup and come back, on SQLite and PostgreSQL."""

import io
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from zipfile import ZipFile

import pytest
from jupyterhub import orm
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from devpod_spawner.store.backups import add_database
from devpod_spawner.store.models import Job, LedgerClock, LogTail, Notice, Owner
from devpod_spawner.store.restores import NotRestored, restore_databases

NOON = datetime(2027, 1, 4, 12, 0, 0, 123456, UTC)
AWKWARD = "100% \"(a,b)\" 'c' \\ %(rows)s :x\n{é}"
ENTRY = {"actor": "the operator", "reason": "A test", "detail": "Of noon"}


@pytest.fixture
def filled(db):
    """Our tables and JupyterHub's, with values of every type."""
    orm.Base.metadata.create_all(db.engine)
    with Session(db.engine) as session, session.begin():
        session.add_all(Owner(id=f"u{n}", name=AWKWARD if n % 2 else "") for n in range(1200))
        session.add(
            user := orm.User(name="ada", encrypted_auth_state=bytes(range(256)), state={"a": AWKWARD})
        )
        session.add(orm.Spawner(user=user, name="", oauth_client=orm.OAuthClient(identifier="c")))
        session.flush()
        blank = {"kind": "job", "state": "failed", "search_text": "", "status": {}, "submitted_at": NOON}
        session.add(Job(id="job", owner_id="u1", facts={AWKWARD: [None, 0.1]}, **blank))
        session.flush()
        session.add(LogTail(job_id="job", attempt=1, rank=0, size=2**40, compressed=b"\0\xff", saved_at=NOON))
        session.add(LedgerClock(id=1, seen_at=NOON))
        session.add_all(Notice(at=NOON, owner="u1", kind="admin", message="") for _ in range(3))
    change(db, "DELETE FROM devpod_notices WHERE id = 3")  # whose id must not be used again
    return db


def change(db, *statements):
    with db.engine.begin() as connection:
        for statement in statements:
            connection.execute(text(statement))
    db.engine.dispose()


def backed_up(db):
    with ZipFile(file := io.BytesIO(), "w") as archive:
        place = add_database(archive, "hub", db.engine)
    db.engine.dispose()
    return ZipFile(file), {"hub": place or db.engine.url.render_as_string()}


@pytest.fixture
def dump(request, url):
    """All of the database but the audit log's rows, in the words of its own tools."""

    def read():
        if url.get_backend_name() == "sqlite":
            with closing(sqlite3.connect(url.database)) as connection:
                return [line for line in connection.iterdump() if 'INSERT INTO "devpod_audit"' not in line]
        command = (request.getfixturevalue("postgres").programs / "pg_dump", "--restrict-key=k")
        address = url.set(drivername="postgresql").render_as_string()
        return subprocess.check_output((*command, "--exclude-table-data=devpod_audit*", address), text=True)

    return read


def test_all_comes_back_as_it_was_and_a_later_releases_tables_go(filled, dump):
    before, (archive, places) = dump(), backed_up(filled)
    change(
        filled, "CREATE TABLE devpod_later (a TEXT REFERENCES devpod_owners)", "DELETE FROM devpod_notices"
    )
    kept = restore_databases(archive, places, None, ENTRY)
    assert dump() == before
    with filled.engine.connect() as connection:
        assert connection.execute(text("SELECT action, reason FROM devpod_audit")).all() == [
            ("restore", "A test")
        ]
    if filled.engine.name == "sqlite":
        with closing(sqlite3.connect(f"{kept[0]}/a.sqlite")) as old:
            assert old.execute("SELECT count(*) FROM devpod_later").fetchone() == (0,)


def test_a_newer_releases_backup_is_refused(filled, dump):
    change(filled, "UPDATE devpod_alembic_version SET version_num = 'later'")
    archive, places = backed_up(filled)
    change(filled, "DELETE FROM devpod_notices")
    before = dump()
    with pytest.raises(NotRestored, match="newer release"):
        restore_databases(archive, places, None, ENTRY)
    assert dump() == before


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("ALTER TABLE spawners RENAME TO experiments", "not JupyterHub's"),
        ("ALTER TABLE users OWNER TO pg_monitor", "pg_monitor owns tables"),
    ],
    ids=["another program's", "another user's"],
)
def test_a_database_that_is_not_the_hubs_own_is_left_whole(filled, dump, statement, why):
    archive, places = backed_up(filled)
    change(filled, statement)
    before = dump()
    with pytest.raises(NotRestored, match=why):
        restore_databases(archive, places, None, ENTRY)
    assert dump() == before


def test_nothing_changes_under_a_running_hub_or_with_a_damaged_second_database(filled, dump, tmp_path):
    archive, places = backed_up(filled)
    change(filled, "DELETE FROM devpod_notices")
    before = dump()
    with ZipFile(file := io.BytesIO(), "w") as damaged:
        damaged.writestr("hub", archive.read("hub"))
        damaged.writestr("devpod", "no database" * 100)
    with pytest.raises(DBAPIError, match="not a database"):
        restore_databases(ZipFile(file), places | {"devpod": str(tmp_path / "ours.sqlite")}, None, ENTRY)
    with filled.engine.connect(), pytest.raises(NotRestored, match="hub, stop it"):
        restore_databases(archive, places, None, ENTRY)
    assert dump() == before
    assert {each.name for each in tmp_path.iterdir()} <= {"a.sqlite"}
