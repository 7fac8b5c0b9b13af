"""What is remembered of dev pods and their disks between runs."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from devpod_spawner.store.models import Disk, Owner, Pod

_FOR_ONE_START = ("duration", "at", "priority", "profiling")
# The other options name an image, or a profile that may.
_NEED_NO_PROOF = ("gpu", "nodes", "cpu", "memory", "disk", "persist")


def of_owner(session: Session, owner_id: str) -> dict[str, Pod]:
    return {pod.server: pod for pod in session.scalars(select(Pod).where(Pod.owner_id == owner_id))}


def last_choice(session: Session, owner_id: str, server: str, *, or_any: bool = False) -> dict[str, Any]:
    return choice_among(of_owner(session, owner_id), server, or_any=or_any)


def choice_among(pods: Mapping[str, Pod], server: str, *, or_any: bool = False) -> dict[str, Any]:
    """A pod's last options. With `or_any`, one that never ran takes the user's latest choice for another."""
    chosen = [pod for pod in pods.values() if pod.options and (or_any or pod.server == server)]
    best = max(chosen, key=lambda pod: (pod.server == server, pod.chosen_at), default=None)
    if best is None or best.reason is None:
        return dict(best.options or {}) if best else {}
    # It has ended. An image that never started would fail every later start and job that names none.
    proven = {name: value for name, value in (best.started_with or {}).items() if name not in _NEED_NO_PROOF}
    return proven | {name: value for name, value in (best.options or {}).items() if name in _NEED_NO_PROOF}


def note_start(session: Session, owner_id: str, server: str, request: dict[str, Any], now: datetime) -> None:
    """Remember a request that was accepted, whether the pod starts or waits."""
    session.merge(
        Pod(
            owner_id=owner_id,
            server=server,
            options={name: value for name, value in request.items() if name not in _FOR_ONE_START},
            request=request,
            chosen_at=now,
            failed=False,
            reason=None,
            message=None,
        )
    )


def note_running(session: Session, owner_id: str, server: str) -> None:
    """Remember that a pod has started: its image has proved to work, and any booking is used up."""
    if pod := session.get(Pod, (owner_id, server)):
        pod.started_with = pod.options
        pod.request = pod.request and {name: value for name, value in pod.request.items() if name != "at"}


def note_lease(session: Session, owner_id: str, server: str, duration: str) -> None:
    if (pod := session.get(Pod, (owner_id, server))) and pod.request is not None:
        pod.request = pod.request | {"duration": duration}


def last_runs(session: Session) -> dict[tuple[str, str], tuple[datetime | None, bool]]:
    """When the last start of each pod was noted, and whether its end was, by owner and server."""
    rows = session.execute(select(Pod.owner_id, Pod.server, Pod.chosen_at, Pod.reason))
    return {(owner_id, server): (at, reason is not None) for owner_id, server, at, reason in rows}


def note_ending(
    session: Session,
    owner_id: str,
    server: str,
    reason: str,
    message: str,
    *,
    failed: bool,
    overwrite: bool = True,
) -> bool:
    """Record why a pod ended, and return whether that is news."""
    if session.get(Owner, owner_id) is None:  # they came after the backup that this was restored from
        return False
    pod = session.get(Pod, (owner_id, server)) or Pod(owner_id=owner_id, server=server)
    if is_news := overwrite or pod.reason is None:
        pod.reason, pod.message, pod.failed = reason, message, failed
        session.add(pod)
    return is_news


def add_to_ending(session: Session, owner_id: str, server: str, sentence: str) -> None:
    """Add to the message of a pod's stop, unless the pod has been started again."""
    if (pod := session.get(Pod, (owner_id, server))) and pod.reason and not pod.failed:
        pod.message = f"{pod.message} {sentence}"


def forget(session: Session, owner_id: str, server: str) -> None:
    session.execute(delete(Pod).where(Pod.owner_id == owner_id, Pod.server == server))


def known_disks(session: Session, owner_id: str) -> dict[str, str]:
    """The disk that each remembered claim was."""
    return {disk.claim: disk.name for disk in session.scalars(select(Disk).where(Disk.owner_id == owner_id))}


def note_disks(session: Session, owner_id: str, claims: Mapping[str, str], gone: Collection[str]) -> None:
    session.execute(delete(Disk).where(Disk.owner_id == owner_id, Disk.claim.in_(gone)))
    for claim, name in claims.items():
        session.merge(Disk(owner_id=owner_id, claim=claim, name=name))
