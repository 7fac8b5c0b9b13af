"""Finding, opening, migrating and using the database without blocking the hub's event loop."""

import asyncio
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError, PendingRollbackError
from sqlalchemy.orm import Session

from devpod_spawner.core.errors import Outage

P = ParamSpec("P")
T = TypeVar("T")

VERSION_TABLE = "devpod_alembic_version"
MIGRATIONS = str(Path(__file__).parent / "migrations")
MEMORY = "memory"
"""The key in `Session.info` of a dict that outlives the session."""
_READ_ONLY_TRANSACTION = "25006"
_UNAVAILABLE = "database_unavailable"

log = logging.getLogger("JupyterHub.devpod")


class DatabaseError(Exception):
    """The database cannot be opened."""


class Database:
    """Our database, whose transactions run one at a time on a thread of their own."""

    def __init__(self, url: URL, **engine_options: Any) -> None:
        self._where = url.render_as_string(hide_password=True).partition("?")[0]
        try:
            self.engine = create_engine(
                url, **{"pool_pre_ping": True, "hide_parameters": True, **engine_options}
            )
        except ImportError as error:
            raise DatabaseError(
                f"{self._where} needs a driver ({error}). Install devpod-spawner[postgres]."
            ) from None
        if url.get_backend_name() == "sqlite":
            event.listen(self.engine, "connect", _prepare_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        self._info: dict[str, dict[str, Any]] = {MEMORY: {}}
        # One thread, so that transactions never interleave.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="devpod-db")

    def migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", MIGRATIONS.replace("%", "%%"))
        try:
            if self.engine.dialect.name == "sqlite":
                Path(self.engine.url.database or "").touch(mode=0o600)
            with self.engine.begin() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            raise DatabaseError(
                f"{self._where} was written by a newer devpod-spawner ({error}). Run that version, or restore a backup."
            ) from None
        except (DBAPIError, OSError) as error:
            raise DatabaseError(f"{self._where} cannot be opened: {getattr(error, 'orig', error)}") from None

    async def run(self, work: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do `work` in one transaction."""

        def transact() -> T:
            with Session(self.engine, expire_on_commit=False, info=self._info) as session, session.begin():
                return work(session, *args, **kwargs)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, transact)
        except DBAPIError as error:
            if not is_outage(error):
                raise
            log.error("%s failed: %s", self._where, error.orig)
            raise unavailable() from error

    def close(self) -> None:
        self._thread.shutdown()
        self.engine.dispose()


def is_outage(error: object) -> bool:
    """Whether an error means a database is away. A managed PostgreSQL turns read-only when full or in failover."""
    if isinstance(error, OperationalError | PendingRollbackError):
        return True
    return isinstance(error, DBAPIError) and (
        error.connection_invalidated or getattr(error.orig, "pgcode", None) == _READ_ONLY_TRANSACTION
    )


def outage_behind(error: BaseException | None) -> BaseException | None:
    """The outage of either database that is this error, or that led to it."""
    while error and not (is_outage(error) or (isinstance(error, Outage) and error.reason == _UNAVAILABLE)):
        error = error.__cause__ or error.__context__
    return error


def unavailable() -> Outage:
    return Outage(
        _UNAVAILABLE,
        "The hub cannot use its database just now. Try again shortly, and tell your administrator if it lasts.",
    )


def _prepare_sqlite(connection: Any, _: object) -> None:
    # The driver's own transactions leave out CREATE TABLE, so a crash could leave half a migration.
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")


def _begin_sqlite(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN")


def database_url(own: str, hubs: str) -> URL:
    setting, text = ("DevPod.db_url", own) if own else ("JupyterHub.db_url", hubs)
    advice = "Set DevPod.db_url to a PostgreSQL database, or to a SQLite file on a volume."
    try:
        url = make_url(text if "://" in text else f"sqlite:///{text}")
    except (ArgumentError, ValueError):
        raise DatabaseError(f"{setting} is not a database URL. {advice}") from None
    if url.get_backend_name() == "postgresql":
        # The hub's images carry psycopg2, which SQLAlchemy 2.1 no longer assumes.
        return url.set(drivername="postgresql+psycopg2") if url.drivername == "postgresql" else url
    if url.get_backend_name() != "sqlite":
        raise DatabaseError(f"{setting} names {url.get_backend_name()}, which is not supported. {advice}")
    if not url.database or ":memory:" in url.database or url.query.get("mode") == "memory":
        raise DatabaseError(f"{setting} is in memory, so a restart would lose who owns which disk. {advice}")
    path = Path(url.database).absolute()
    path = path if own else path.with_name("devpod.sqlite")
    if "KUBERNETES_SERVICE_HOST" in os.environ and not any(map(os.path.ismount, path.parents[:-1])):
        raise DatabaseError(f"{setting} puts {path} outside any volume, so a restart would wipe it. {advice}")
    return URL.create("sqlite", database=str(path))
