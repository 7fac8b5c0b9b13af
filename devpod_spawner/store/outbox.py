"""Notices that have yet to leave the hub. Each is added in the transaction that stores what it tells of."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from datetime import datetime

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from devpod_spawner.core.users.outbox import Outgoing, Target
from devpod_spawner.store.models import OutboxRow

UNADDRESSED = ""
_ROWS_AT_ONCE = 200


def add(session: Session, notices: Iterable[Outgoing], at: datetime, target: str = UNADDRESSED) -> None:
    session.add_all(OutboxRow(at=at, target=target, **asdict(each)) for each in notices)


def outgoing(row: OutboxRow) -> Outgoing:
    return Outgoing(row.owner, row.occasion, row.title, row.body, row.page, row.is_asked_for)


def destinations(session: Session) -> list[tuple[str, str]]:
    """Each owner and target for which something waits."""
    return [
        (row.owner, row.target)
        for row in session.execute(select(OutboxRow.owner, OutboxRow.target).distinct())
    ]


def oldest(session: Session, owner: str, target: str) -> list[OutboxRow]:
    query = select(OutboxRow).where(OutboxRow.owner == owner, OutboxRow.target == target)
    return list(session.scalars(query.order_by(OutboxRow.id).limit(_ROWS_AT_ONCE)))


def counts(session: Session, owner: str) -> dict[str, int]:
    query = select(OutboxRow.target, func.count()).where(OutboxRow.owner == owner).group_by(OutboxRow.target)
    return {row[0]: row[1] for row in session.execute(query)}


def address(session: Session, owner: str, targets: Mapping[str, Target]) -> None:
    """Replace each of an owner's new notices with a copy for each target that wants it."""
    for row in oldest(session, owner, UNADDRESSED):
        notice = outgoing(row)
        for name, target in targets.items():
            if notice.is_for(target):
                add(session, [notice], row.at, name)
        session.delete(row)


def remove(session: Session, row_ids: Collection[int]) -> None:
    session.execute(delete(OutboxRow).where(OutboxRow.id.in_(row_ids)))


def clear(session: Session, owner: str, target: str, before: datetime | None = None) -> int:
    """Drop what waits for a target, or only what is older than `before`, and return how much that was."""
    theirs = (
        OutboxRow.owner == owner,
        OutboxRow.target == target,
        *([OutboxRow.at < before] if before else []),
    )
    return session.connection().execute(delete(OutboxRow).where(*theirs)).rowcount
