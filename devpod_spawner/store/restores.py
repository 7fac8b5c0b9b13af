"""Putting a backup's databases in place. `devpodctl admin restore` runs this module where they can be reached.

Its input is a line of JSON, with the arguments of `restore_databases`, and then the backup. So no password is in argv.
"""

import io
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, NullPool, column, create_engine, insert, inspect, make_url, table
from sqlalchemy.exc import SQLAlchemyError

from devpod_spawner.store.database import MIGRATIONS, VERSION_TABLE
from devpod_spawner.store.models import AuditEntry, UtcTime

_OTHER_SESSIONS = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
    AND usename = current_user AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""
_OTHER_OWNER = (
    "SELECT tableowner FROM pg_tables WHERE schemaname = current_schema() AND tableowner <> current_user"
)
_TELLING_TABLES = {"hub": ("spawners", "JupyterHub"), "devpod": (VERSION_TABLE, "devpod-spawner")}
# Only the columns that every release has.
_AUDIT = table(
    AuditEntry.__tablename__, column("at", UtcTime), *map(column, ("actor", "action", "reason", "detail"))
)


class NotRestored(Exception):
    """The databases are as they were."""


def restore_databases(
    archive: ZipFile, places: Mapping[str, str], password: str | None, entry: Mapping[str, str]
) -> list[str]:
    """Replace each database, once all have been read in whole, and add `entry` to the audit log.

    `places` has a SQLite file's path or a PostgreSQL URL for each. Returns the folders that hold the old files.
    """
    now, kept = datetime.now(UTC), list[str]()
    with ExitStack() as stack:
        for name, place in places.items():
            with archive.open(name) as file:
                connection = stack.enter_context(
                    _postgresql(file, name, place, password)
                    if "://" in place
                    else _sqlite(file, Path(place), f"before-{now:%Y%m%d-%H%M%S.%f}", kept)
                )
            _check_release(connection)
            if inspect(connection).has_table(_AUDIT.name):
                connection.execute(insert(_AUDIT).values(at=now, action="restore", **entry))
    return sorted(set(kept))


def _check_release(connection: Connection) -> None:
    """Refuse a backup that the hub, whose code this is, could not open."""
    found = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}).get_current_heads()
    if set(found) - {each.revision for each in ScriptDirectory(MIGRATIONS).walk_revisions()}:
        raise NotRestored("The backup is from a newer release. Upgrade the hub, or use an earlier backup.")


@contextmanager
def _postgresql(file: IO[bytes], name: str, address: str, password: str | None) -> Iterator[Connection]:
    """Replace the schema's tables in one transaction. Those of a later release go too."""
    url = make_url(address).set(drivername="postgresql+psycopg2")
    with create_engine(
        url.set(password=url.password or password), poolclass=NullPool, hide_parameters=True
    ).begin() as connection:
        if connection.exec_driver_sql(_OTHER_SESSIONS).scalar():
            raise NotRestored(
                f"Something is connected to {url.database} as its user. If it is a hub, stop it."
            )
        tables, (telling, program) = inspect(connection).get_table_names(), _TELLING_TABLES[name]
        if tables and telling not in tables:
            raise NotRestored(
                f"{url.database} has tables, but not {program}'s. Name its own, or an empty one."
            )
        # The hub would have no right to the new tables, and its sessions were not counted.
        if owner := connection.exec_driver_sql(_OTHER_OWNER).scalar():
            raise NotRestored(f"{owner} owns tables in {url.database}. Restore as the hub's own user.")
        for each in map(connection.dialect.identifier_preparer.quote, tables):
            connection.exec_driver_sql(f"DROP TABLE {each} CASCADE")
        for statement, rows in map(json.loads, file):
            connection.exec_driver_sql(statement, {"rows": rows})
        yield connection


@contextmanager
def _sqlite(file: IO[bytes], path: Path, old_name: str, kept: list[str]) -> Iterator[Connection]:
    """Write the copy beside the file, and at the end move the old one and its journal into a folder."""
    if _is_open(path):
        raise NotRestored(f"A program has {path} open. If it is the hub, stop it.")
    if not path.parent.is_dir():
        raise NotRestored(f"There is no folder {path.parent}. Say where the hub's database is: --database.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".restoring-") as folder:
        (new := Path(folder, path.name)).touch(mode=0o600)
        with new.open("wb") as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            os.fsync(copy.fileno())
        with create_engine(URL.create("sqlite", database=str(new)), poolclass=NullPool).begin() as connection:
            if (finding := connection.exec_driver_sql("PRAGMA quick_check").scalar()) != "ok":
                raise NotRestored(f"The backup's {path.name} is damaged ({finding}). Use an earlier backup.")
            yield connection
        old = path.with_name(old_name)
        for each in (path.with_name(path.name + end) for end in ("", "-journal", "-wal", "-shm")):
            if each.exists():
                old.mkdir(mode=0o700, exist_ok=True)
                each.rename(old / each.name)
                kept.append(str(old))
        new.rename(path)


def _is_open(path: Path) -> bool:
    """Whether a process here has the file open. An idle hub holds no lock that would tell."""
    wanted = os.path.realpath(path)
    for folder in Path("/proc").glob("[0-9]*/fd"):
        with suppress(OSError):
            if any(os.path.realpath(link) == wanted for link in folder.iterdir()):
                return True
    return False


if __name__ == "__main__":
    try:
        arguments = json.loads(sys.stdin.buffer.readline())
        print(json.dumps(restore_databases(ZipFile(io.BytesIO(sys.stdin.buffer.read())), **arguments)))
    except (NotRestored, BadZipFile, SQLAlchemyError, OSError, ValueError) as error:
        sys.exit(str(getattr(error, "orig", error)).strip())
