"""The hub has one database session. After a failed write it refuses all use, until it is rolled back."""

import asyncio

from sqlalchemy import event
from sqlalchemy.orm import Session


def roll_back_failed_writes(db: Session) -> None:
    """The hub itself does so only once a request has failed on it."""
    loop = asyncio.get_running_loop()

    def roll_back() -> None:
        if not db.is_active:
            db.rollback()

    # Not at once: the failing commit is still under way.
    event.listen(db, "after_soft_rollback", lambda *_: db.is_active or loop.call_soon(roll_back))
