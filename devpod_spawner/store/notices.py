"""What users have been told."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session

from devpod_spawner.core.users.notices import Draft
from devpod_spawner.store.models import Notice


def add(session: Session, drafts: Sequence[Draft], now: datetime) -> list[tuple[int, Draft]]:
    """Store the notices that have not been sent before, and return those with their ids."""
    sent = set(session.scalars(select(Notice.once).where(Notice.once.in_(d.once for d in drafts if d.once))))
    rows = [(Notice(at=now, **asdict(draft)), draft) for draft in drafts if draft.once not in sent]
    session.add_all(row for row, _ in rows)
    session.flush()
    return [(row.id, draft) for row, draft in rows]


def newest(session: Session, owner: str, limit: int) -> list[Notice]:
    return list(
        session.scalars(select(Notice).where(Notice.owner == owner).order_by(Notice.id.desc()).limit(limit))
    )


def prune(session: Session, before: datetime, now: datetime) -> None:
    is_over = or_(Notice.matters_until.is_(None), Notice.matters_until < now)
    session.execute(delete(Notice).where(Notice.at < before, is_over))
