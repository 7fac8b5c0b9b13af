"""Listeners on the hub's one database session. The hub has no hooks for these events."""

import asyncio
from collections.abc import Callable

from sqlalchemy import event
from sqlalchemy.orm import Session


def roll_back_failed_writes(db: Session) -> None:
    """Roll back after each failed write, or the session refuses all use until a request has failed on it."""
    loop = asyncio.get_running_loop()

    def roll_back() -> None:
        if not db.is_active:
            db.rollback()

    # Not at once: the failing commit is still under way.
    event.listen(db, "after_soft_rollback", lambda *_: db.is_active or loop.call_soon(roll_back))


def on_row_deleted(db: Session, listener: Callable[[object], None]) -> None:
    """Report each deleted row, since many of the hub's pages and routes revoke tokens."""
    event.listen(db, "persistent_to_deleted", lambda _, row: listener(row))


def on_flush(db: Session, listener: Callable[[], None]) -> None:
    """Report each write, since many of the hub's pages and routes change rights."""
    event.listen(db, "after_flush", lambda *_: listener())
