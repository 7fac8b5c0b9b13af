import importlib
import pkgutil
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, make_url, text

from devpod_spawner import store
from devpod_spawner.core.errors import Refusal
from devpod_spawner.store import owners
from devpod_spawner.store.database import VERSION_TABLE, Database, DatabaseError
from devpod_spawner.store.models import Base


def execute(db, *statements):
    with db.engine.begin() as connection:
        for statement in statements:
            connection.execute(text(statement))


def test_the_migrations_make_exactly_the_models(db):
    for module in pkgutil.iter_modules(store.__path__, f"{store.__name__}."):
        importlib.import_module(module.name)
    with db.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, Base.metadata) == []
    assert all(table.startswith("devpod_") for table in inspect(db.engine).get_table_names())


async def test_a_second_start_keeps_our_rows_and_the_hubs(db, url):
    await db.run(owners.link_account, 1, "ada", None, ())
    execute(
        db, "CREATE TABLE alembic_version (version_num TEXT)", "INSERT INTO alembic_version VALUES ('hubs')"
    )
    with closing(Database(url)) as again:
        again.migrate()
        assert [owner.name for owner in await again.run(owners.everyone)] == ["ada"]
        assert (
            await again.run(lambda session: session.scalar(text("SELECT * FROM alembic_version"))) == "hubs"
        )


def test_a_newer_versions_database_is_refused(db):
    execute(db, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(DatabaseError, match="written by a newer devpod-spawner"):
        db.migrate()


def test_a_migration_that_fails_leaves_nothing_half_made(url):
    with closing(Database(url)) as db:
        execute(db, "CREATE TABLE devpod_pods (in_the_way TEXT)")
        with pytest.raises(DatabaseError, match="devpod_pods"):
            db.migrate()
        assert inspect(db.engine).get_table_names() == ["devpod_pods"]


async def test_work_that_fails_is_undone(db):
    def half(session):
        owners.link_account(session, 1, "ada", None, ())
        session.flush()
        raise Refusal("conflict", "No.")

    with pytest.raises(Refusal):
        await db.run(half)
    assert await db.run(owners.everyone) == []


async def test_a_database_that_is_away_is_named_without_its_password(tmp_path, caplog):
    with closing(Database(make_url(f"postgresql+psycopg2://ada:hunter2@/db?host={tmp_path}"))) as db:
        with pytest.raises(DatabaseError, match="cannot be opened") as at_start:
            db.migrate()
        with pytest.raises(Refusal, match="cannot use its database just now"):
            await db.run(owners.everyone)
    assert "hunter2" not in f"{at_start.value} {caplog.text}"


async def test_postgresql_dropping_the_connection_is_not_noticed(postgres_url):
    with closing(Database(make_url(postgres_url))) as db, closing(Database(make_url(postgres_url))) as other:
        db.migrate()
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        execute(other, f"SELECT pg_terminate_backend(pid, 5000) FROM {others}")
        assert await db.run(owners.everyone) == []


def test_a_sqlite_file_is_private_and_a_damaged_one_is_left_as_it_is(tmp_path):
    file = tmp_path / "a.sqlite"
    with closing(Database(make_url(f"sqlite:///{file}"))) as db:
        db.migrate()
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_text("not a database, " * 100)
    with (
        closing(Database(make_url(f"sqlite:///{file}"))) as db,
        pytest.raises(DatabaseError, match=r"a\.sqlite"),
    ):
        db.migrate()
    assert file.read_text() == "not a database, " * 100


async def test_a_postgresql_that_has_turned_read_only_is_unavailable_and_no_bug(postgres_url):
    def write(session):
        session.execute(text("SET TRANSACTION READ ONLY"))
        session.execute(text("CREATE TABLE anything (id int)"))

    with closing(Database(make_url(postgres_url))) as db, pytest.raises(Refusal) as refusal:
        await db.run(write)
    assert refusal.value.reason == "database_unavailable"
