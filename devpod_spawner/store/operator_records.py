"""What admins lay down while the hub runs."""

from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from devpod_spawner.store.models import OperatorRecord


def everything(session: Session) -> list[OperatorRecord]:
    return list(session.scalars(select(OperatorRecord)))


def save(session: Session, kind: str, key: str, record: dict[str, Any]) -> None:
    session.merge(OperatorRecord(kind=kind, id=key, record=record))


def remove(session: Session, kind: str, key: str) -> None:
    session.execute(delete(OperatorRecord).where(OperatorRecord.kind == kind, OperatorRecord.id == key))
