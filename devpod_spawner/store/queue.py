"""Dev pods that wait, and the queue's reservations."""

from collections.abc import Collection, Iterable

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from devpod_spawner.store.models import Reservation, WaitingPod


def load(session: Session) -> tuple[list[WaitingPod], list[Reservation]]:
    pods = session.scalars(select(WaitingPod).order_by(WaitingPod.queued_at))
    return list(pods), list(session.scalars(select(Reservation)))


def save(session: Session, rows: Iterable[WaitingPod | Reservation]) -> None:
    for row in rows:
        session.merge(row)


def save_reservations(session: Session, reservations: Collection[Reservation]) -> None:
    """Replace these rows in bulk. Merging would read each first, and one plan may move hundreds."""
    session.execute(delete(Reservation).where(Reservation.id.in_([each.id for each in reservations])))
    rows = [
        {"id": each.id, "start": each.start, "nodes": each.nodes, "moved": each.moved}
        for each in reservations
    ]
    session.connection().execute(insert(Reservation), rows)


def remove(session: Session, ids: Collection[str]) -> None:
    session.execute(delete(WaitingPod).where(WaitingPod.id.in_(ids)))
    session.execute(delete(Reservation).where(Reservation.id.in_(ids)))
