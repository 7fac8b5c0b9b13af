"""The resizes that wait or are under way."""

from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from devpod_spawner.store.models import Resize


def load(session: Session) -> dict[tuple[str, str], dict[str, Any]]:
    return {(row.owner, row.server): row.record for row in session.scalars(select(Resize))}


def save(session: Session, owner: str, server: str, record: dict[str, Any]) -> None:
    session.merge(Resize(owner=owner, server=server, record=record))


def remove(session: Session, owner: str, server: str) -> None:
    session.execute(delete(Resize).where(Resize.owner == owner, Resize.server == server))
