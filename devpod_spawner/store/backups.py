"""Copying a database into a backup while it is in use. `restores.py` puts it back."""

import json
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from zipfile import ZipFile

from sqlalchemy import Connection, Engine, MetaData, Table, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import AddConstraint, BaseDDLElement, CreateIndex, CreateTable

from devpod_spawner.core.errors import Outage, Refusal

_ROWS_AT_ONCE = 500

Statement = tuple[str, list[str]]
"""SQL, and the values that it takes as `rows`."""


def add_database(archive: ZipFile, name: str, engine: Engine) -> str | None:
    """Add a database as it is at one moment. For SQLite, return where its file is."""
    try:
        if engine.dialect.name == "postgresql":
            _add_postgresql(archive, name, engine)
            return None
        if engine.dialect.name == "sqlite" and (path := Path(engine.url.database or "").absolute()).is_file():
            _add_sqlite(archive, name, path)
            return str(path)
    except (DBAPIError, sqlite3.Error) as error:
        said = getattr(error, "orig", error)
        raise Outage("database_unavailable", f"The database could not be copied: {said}") from None
    raise Refusal("not_allowed", "Only SQLite files and PostgreSQL are backed up. Use your database's tools.")


def _add_sqlite(archive: ZipFile, name: str, path: Path) -> None:
    # SQLite makes the copy, since a file that is being written may be torn.
    with (
        tempfile.NamedTemporaryFile() as file,
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as source,
        closing(sqlite3.connect(file.name)) as copy,
    ):
        source.backup(copy)
        archive.write(file.name, name)


def _add_postgresql(archive: ZipFile, name: str, engine: Engine) -> None:
    """Write the statements that make the schema's tables again, one to a line. The hub's image has no pg_dump."""
    with engine.connect() as connection, archive.open(name, "w", force_zip64=True) as file:
        connection.execution_options(isolation_level="REPEATABLE READ")
        connection.exec_driver_sql("SET LOCAL DateStyle = ISO")
        (schema := MetaData()).reflect(connection)
        tables = schema.tables.values()
        last: list[BaseDDLElement] = [CreateIndex(index) for table in tables for index in table.indexes]
        # After the rows, as JupyterHub's tables refer to one another in a circle.
        last += [AddConstraint(key) for table in tables for key in table.foreign_key_constraints]
        for statement in chain(
            *(_table(connection, table) for table in tables),
            ((str(each.compile(connection)), []) for each in last),
        ):
            file.write(json.dumps(statement).encode() + b"\n")


def _table(connection: Connection, table: Table) -> Iterator[Statement]:
    name = connection.dialect.identifier_preparer.format_table(table)
    yield str(CreateTable(table, include_foreign_key_constraints=[]).compile(connection)), []
    # PostgreSQL's own text for a whole row loses nothing of any type.
    rows = connection.exec_driver_sql(
        f"SELECT CAST(whole_row AS text) FROM {name} AS whole_row",
        execution_options={"yield_per": _ROWS_AT_ONCE},
    )
    for some in rows.scalars().partitions():
        yield f"INSERT INTO {name} SELECT * FROM unnest(CAST(%(rows)s AS {name}[]))", list(some)
    if (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(str(name), str(serial.name))
        if last := connection.scalar(select(func.pg_sequence_last_value(sequence))):
            setting = select(func.setval(sequence, last))
            yield str(setting.compile(connection, compile_kwargs={"literal_binds": True})), []
