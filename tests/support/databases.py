"""A hub's databases, on SQLite or PostgreSQL, and the ways in which they fail."""

import sqlite3
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import NullPool, create_engine, inspect, make_url

from sandbox.process import run
from sandbox.services.postgres import temporary_postgres

BACKENDS = ("sqlite", "postgresql")


class SqliteFiles:
    """The hub's file and ours, on one small volume, as under z2jh."""

    says_when_full, says_when_away = "disk is full", "database is locked"

    def __init__(self, volume):
        self._volume = volume
        self.url = f"sqlite:///{volume}/jupyterhub.sqlite"

    @contextmanager
    def full(self):
        with tempfile.TemporaryFile(dir=self._volume, buffering=0) as filler:
            # Under the locks, since a journal that goes afterwards would leave room.
            with self.away(), suppress(OSError):
                while filler.write(bytes(1 << 20)):
                    pass
            yield

    @contextmanager
    def away(self):
        with ExitStack() as locks:
            for file in self._volume.glob("*.sqlite"):
                database = sqlite3.connect(file, timeout=60, isolation_level=None)
                locks.enter_context(closing(database)).execute("BEGIN EXCLUSIVE")
            yield

    def lose_the_hubs(self) -> None:
        for file in self._volume.glob("jupyterhub.sqlite*"):
            file.unlink()


class PostgresDatabase:
    """One database with the hub's tables and ours."""

    says_when_full, says_when_away = "read-only transaction", "not currently accepting connections"

    def __init__(self, url):
        self.url, self._name = url, make_url(url).database

    def full(self):
        """A managed PostgreSQL turns read-only when it is full."""
        return self._altered("SET default_transaction_read_only = on", "RESET default_transaction_read_only")

    def away(self):
        return self._altered("ALLOW_CONNECTIONS false", "ALLOW_CONNECTIONS true")

    def lose_the_hubs(self) -> None:
        with self._connect(self._name) as database:
            theirs = (name for name in inspect(database).get_table_names() if not name.startswith("devpod_"))
            database.exec_driver_sql(f"DROP TABLE {', '.join(theirs)} CASCADE")

    @contextmanager
    def _altered(self, change, undoing):
        try:
            self._alter(change)
            yield
        finally:
            self._alter(undoing)

    def _alter(self, change):
        """It drops the open connections, as a failover does."""
        with self._connect("postgres") as server:
            server.exec_driver_sql(f"ALTER DATABASE {self._name} {change}")
            server.exec_driver_sql(
                f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{self._name}'"
            )

    def _connect(self, name):
        url = make_url(self.url).set(database=name)
        return create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool).connect()


@contextmanager
def breakable_database(backend):
    if backend == "postgresql":
        with temporary_postgres() as server:
            yield PostgresDatabase(server.new_database())
        return
    with tempfile.TemporaryDirectory(prefix="devpod-") as volume:
        run("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", volume)
        try:
            yield SqliteFiles(Path(volume))
        finally:
            run("umount", "--lazy", volume)
