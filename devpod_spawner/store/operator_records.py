"""What admins lay down while the hub runs."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from devpod_spawner.store.models import OperatorRecord


def everything(session: Session) -> list[OperatorRecord]:
    return list(session.scalars(select(OperatorRecord)))


def change(session: Session, kind: str, records: Mapping[str, dict[str, Any] | None]) -> None:
    """Store these records by id. None removes one."""
    session.execute(delete(OperatorRecord).where(OperatorRecord.kind == kind, OperatorRecord.id.in_(records)))
    session.add_all(OperatorRecord(kind=kind, id=key, record=new) for key, new in records.items() if new)
