"""The waiting pods whose turn has come, until their owners are told how the start went."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from devpod_spawner.store.models import UntoldStart


def note(session: Session, owner: str, pod: str) -> None:
    session.merge(UntoldStart(owner=owner, pod=pod))


def forget(session: Session, owner: str, pod: str) -> None:
    session.execute(delete(UntoldStart).where(UntoldStart.owner == owner, UntoldStart.pod == pod))


def everything(session: Session) -> set[tuple[str, str]]:
    return {(row.owner, row.pod) for row in session.scalars(select(UntoldStart))}
