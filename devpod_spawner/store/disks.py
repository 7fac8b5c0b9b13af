"""How full disks were when last measured, and which snapshots at a stop are pending."""

from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from devpod_spawner.core.storage.use import Use
from devpod_spawner.store.models import DiskUse, PendingSnapshot


def uses(session: Session) -> dict[str, Use]:
    """Each disk's last use, by its claim's uid. Doubtful figures are left out until it is measured again."""
    saved = {
        row.claim_uid: Use(row.used, row.room, row.size, row.measured_at, row.is_warned)
        for row in session.scalars(select(DiskUse))
    }
    return {uid: use for uid, use in saved.items() if use.fits_its_size}


def save_uses(session: Session, by_claim_uid: Mapping[str, Use], gone: Collection[str]) -> None:
    session.connection().execute(delete(DiskUse).where(DiskUse.claim_uid.in_([*gone, *by_claim_uid])))
    if rows := [{"claim_uid": uid, **vars(use)} for uid, use in by_claim_uid.items()]:
        session.connection().execute(insert(DiskUse), rows)


def pending(session: Session) -> list[PendingSnapshot]:
    return list(session.scalars(select(PendingSnapshot)))


def add_pending(session: Session, snapshots: Iterable[PendingSnapshot]) -> None:
    for each in snapshots:
        session.merge(each)


def drop_pending(session: Session, pod_uid: str, claim: str) -> None:
    session.execute(
        delete(PendingSnapshot).where(PendingSnapshot.pod_uid == pod_uid, PendingSnapshot.claim == claim)
    )
