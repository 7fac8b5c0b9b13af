"""Users' public SSH keys."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.access import AccessRecord
from devpod_spawner.core.users.ssh_keys import MOST_KEYS, PublicKey
from devpod_spawner.store import access
from devpod_spawner.store.models import Key


def of_owner(session: Session, owner_id: str) -> list[Key]:
    """An owner's keys. Added ones come first, so they are never those that a full ticket leaves out."""
    query = select(Key).where(Key.owner_id == owner_id).order_by(Key.source, Key.added_at, Key.id)
    return list(session.scalars(query))


def add(session: Session, owner_id: str, key: PublicKey, title: str, now: datetime) -> Key:
    if known := session.get(Key, (owner_id, key.id)):
        return known
    if sum(each.source == "added" for each in of_owner(session, owner_id)) >= MOST_KEYS:
        raise Refusal("too_many_keys", f"You have {MOST_KEYS} keys, which is the limit. Remove one first.")
    session.add(row := _row(owner_id, key, "added", title, now))
    access.changed_owners(session).add(owner_id)
    return row


def remove(session: Session, owner_id: str, key_id: str, now: datetime) -> None:
    key = session.get(Key, (owner_id, key_id))
    if key is None:
        raise Refusal("no_such_key", "You have no such key. `devpodctl keys` lists yours.")
    if key.source == "github":
        raise Refusal("key_from_github", "This key comes from your GitHub account. Remove it there.")
    _revoke(session, owner_id, [key], now)


def remove_all(session: Session, owner_id: str, now: datetime) -> int:
    _revoke(session, owner_id, keys := of_owner(session, owner_id), now)
    return len(keys)


def replace_github_keys(session: Session, owner_id: str, keys: Sequence[PublicKey], now: datetime) -> bool:
    """Make these the owner's keys from GitHub, and return whether anything changed."""
    new, known = {key.id: key for key in keys}, of_owner(session, owner_id)
    gone = [each for each in known if new.pop(each.id, None) is None and each.source == "github"]
    _revoke(session, owner_id, gone, now)
    session.add_all(_row(owner_id, key, "github", "From GitHub", now) for key in new.values())
    return bool(new or gone)


def _revoke(session: Session, owner_id: str, keys: Sequence[Key], now: datetime) -> None:
    """Delete keys, and note that in the access record, so that a restored database does not bring them back."""
    for key in keys:
        session.delete(key)
    if keys:
        access.note(session, owner_id, AccessRecord(removed_keys={key.id: now for key in keys}))


def _row(owner_id: str, key: PublicKey, source: str, title: str, now: datetime) -> Key:
    return Key(
        owner_id=owner_id,
        id=key.id,
        source=source,
        title=title,
        text=key.text,
        fingerprint=key.fingerprint,
        added_at=now,
    )
