"""Idle clocks, exemptions and recent GPU use, kept for a hub that restarts."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from datetime import timedelta

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from devpod_spawner.core.idle.policy import IdleClock
from devpod_spawner.core.usage.utilisation import Utilisation
from devpod_spawner.store.models import Activity

Saved = tuple[IdleClock, Utilisation]


def load(session: Session) -> dict[str, Saved]:
    """The saved clocks, with no warning under way: users could not answer one while the hub was down."""
    return {row.key: _saved(row) for row in session.scalars(select(Activity))}


def _saved(row: Activity) -> Saved:
    idle_time, use = timedelta(seconds=row.idle_seconds), Utilisation(**row.utilisation)
    return (
        IdleClock(idle_time, row.sampled_at, row.kept_at, row.exempt_until, charged=idle_time),
        replace(use, percents=tuple(use.percents)),
    )


def save(session: Session, by_key: Mapping[str, Saved]) -> None:
    forget(session, by_key.keys())
    rows = [
        {
            "key": key,
            "idle_seconds": clock.idle_time.total_seconds(),
            "sampled_at": clock.sampled_at,
            "kept_at": clock.kept_at,
            "exempt_until": clock.exempt_until,
            "utilisation": {field.name: getattr(use, field.name) for field in fields(use)},
        }
        for key, (clock, use) in by_key.items()
    ]
    session.connection().execute(insert(Activity), rows)


def forget(session: Session, keys: Collection[str]) -> None:
    session.connection().execute(delete(Activity).where(Activity.key.in_(keys)))
