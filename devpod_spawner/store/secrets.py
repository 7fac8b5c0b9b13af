"""The names of users' secrets."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from devpod_spawner.store.models import Secret


def of_owner(session: Session, owner_id: str) -> list[Secret]:
    return list(
        session.scalars(select(Secret).where(Secret.owner_id == owner_id).order_by(Secret.kind, Secret.name))
    )


def note(session: Session, owner_id: str, kind: str, name: str, now: datetime) -> Secret:
    return session.merge(Secret(owner_id=owner_id, kind=kind, name=name, updated_at=now))


def forget(session: Session, owner_id: str, kind: str, name: str) -> None:
    session.execute(
        delete(Secret).where(Secret.owner_id == owner_id, Secret.kind == kind, Secret.name == name)
    )


def match(session: Session, owner_id: str, kind: str, names: Collection[str], as_of: datetime) -> None:
    """List exactly these, which Kubernetes has. A name that was noted since `as_of` may be about to get its value."""
    listed = {secret.name: secret for secret in of_owner(session, owner_id) if secret.kind == kind}
    for name in set(names) - listed.keys():
        note(session, owner_id, kind, name, as_of)
    for name, secret in listed.items():
        if name not in names and secret.updated_at < as_of:
            session.delete(secret)
