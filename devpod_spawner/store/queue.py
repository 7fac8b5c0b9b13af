"""Dev pods that wait, and the queue's reservations."""

from collections.abc import Collection, Iterable

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from devpod_spawner.core.queue.kept_slots import KeptSlots
from devpod_spawner.store.models import LastPlan, Reservation, WaitingPod


def load(session: Session) -> tuple[list[WaitingPod], list[Reservation], KeptSlots]:
    pods = session.scalars(select(WaitingPod).order_by(WaitingPod.queued_at))
    return (
        list(pods),
        list(session.scalars(select(Reservation))),
        session.scalar(select(LastPlan.slots)) or {},
    )


def save(session: Session, rows: Iterable[WaitingPod | Reservation]) -> None:
    for row in rows:
        session.merge(row)


def save_reservations(session: Session, reservations: Collection[Reservation]) -> None:
    """Replace these rows in bulk. Merging would read each first, and one plan may move hundreds."""
    session.execute(delete(Reservation).where(Reservation.id.in_([each.id for each in reservations])))
    session.connection().execute(insert(Reservation), [_values(each) for each in reservations])


def save_slots(session: Session, slots: KeptSlots) -> None:
    session.execute(delete(LastPlan))
    session.execute(insert(LastPlan).values(id=1, slots=slots))


def changed(row: Reservation | None, key: str, **changes: object) -> Reservation:
    """A copy of a request's row, or a new one, with these changes."""
    return Reservation(**(_values(row or Reservation(id=key, nodes="", moved=0)) | changes))


def _values(row: Reservation) -> dict[str, object]:
    return {name: getattr(row, name) for name in ("id", "start", "nodes", "moved", "promised")}


def remove(session: Session, ids: Collection[str]) -> None:
    session.execute(delete(WaitingPod).where(WaitingPod.id.in_(ids)))
    session.execute(delete(Reservation).where(Reservation.id.in_(ids)))
