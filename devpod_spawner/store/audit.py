"""What admins have done."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from devpod_spawner.core.api.requests.admin import ReadAudit
from devpod_spawner.store.models import AuditEntry


def add(session: Session, entries: Sequence[Mapping[str, Any]]) -> None:
    session.add_all(AuditEntry(**entry) for entry in entries)


def latest(session: Session, wanted: ReadAudit, owners: Collection[str] | None) -> list[AuditEntry]:
    """The latest entries, newest first. With `owners`, only what was done to them."""
    query = select(AuditEntry).order_by(AuditEntry.id.desc()).limit(wanted.limit)
    if owners is not None:
        query = query.where(AuditEntry.owner_id.in_(owners))
    if wanted.user:
        query = query.where(AuditEntry.user == wanted.user)
    if wanted.action:
        query = query.where(AuditEntry.action == wanted.action)
    if wanted.before:
        query = query.where(AuditEntry.id < wanted.before)
    return list(session.scalars(query))


def last_actor(session: Session, action: str, target: str) -> str | None:
    query = select(AuditEntry.actor).where(AuditEntry.action == action, AuditEntry.target == target)
    return session.scalar(query.order_by(AuditEntry.id.desc()).limit(1))


def prune(session: Session, before: datetime) -> None:
    session.execute(delete(AuditEntry).where(AuditEntry.at < before))
