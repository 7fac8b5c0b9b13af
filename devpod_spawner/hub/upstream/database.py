"""Listeners on the hub's one database session. The hub has no hooks for these events."""

import asyncio
from collections.abc import Callable

from sqlalchemy import Connection, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session

from devpod_spawner.store.database import is_outage


def roll_back_after_outages(db: Session) -> None:
    """Roll back a transaction that has failed, or the session refuses all use until a request has failed on it."""
    loop = asyncio.get_running_loop()

    def roll_back() -> None:
        if not db.is_active:
            db.rollback()

    # Not at once: the failing commit is still under way.
    event.listen(db, "after_soft_rollback", lambda *_: db.is_active or loop.call_soon(roll_back))

    def roll_back_if_unusable(connection: Connection, was_lost: bool) -> None:
        # The hub's ping replaces a lost connection, and goes on.
        if connection.in_transaction() and (connection.invalidated or not was_lost):
            db.rollback()

    def after_an_error(context: ExceptionContext) -> None:
        if context.connection and is_outage(context.sqlalchemy_exception):
            loop.call_soon(roll_back_if_unusable, context.connection, context.is_disconnect)

    # There, any statement that fails spoils its transaction.
    if (engine := db.get_bind()).dialect.name == "postgresql":
        event.listen(engine, "handle_error", after_an_error)


def on_row_deleted(db: Session, listener: Callable[[object], None]) -> None:
    """Report each deleted row, since many of the hub's pages and routes revoke tokens."""
    event.listen(db, "persistent_to_deleted", lambda _, row: listener(row))


def on_flush(db: Session, listener: Callable[[], None]) -> None:
    """Report each write, since many of the hub's pages and routes change rights."""
    event.listen(db, "after_flush", lambda *_: listener())
