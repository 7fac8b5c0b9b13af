"""Owners' access records, and their copies for Kubernetes."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from devpod_spawner.core.users.access import AccessRecord, AddedKey, OwnerCopy
from devpod_spawner.core.users.ssh_keys import parse_public_key
from devpod_spawner.store.database import MEMORY
from devpod_spawner.store.models import Key, Owner


def changed_owners(session: Session) -> set[str]:
    """The owners whose copies must be written again. Every write to an owner or their added keys adds the id."""
    changed: set[str] = session.info[MEMORY].setdefault("changed_owners", set())
    return changed


def record_of(owner: Owner) -> AccessRecord:
    return AccessRecord.model_validate(owner.access or {})


def records(session: Session) -> dict[str, AccessRecord]:
    rows = session.execute(select(Owner.id, Owner.access).where(Owner.access.is_not(None)))
    return {owner: AccessRecord.model_validate(access) for owner, access in rows}


def note(session: Session, owner_id: str, news: AccessRecord) -> AccessRecord:
    """Add these facts to the owner's record, and return it."""
    owner = session.get_one(Owner, owner_id)
    record = record_of(owner).merged_with(news)
    owner.access = record.model_dump(mode="json", exclude_defaults=True)
    changed_owners(session).add(owner_id)
    return record


def take_changed(session: Session) -> dict[str, OwnerCopy]:
    changed = changed_owners(session)
    found = _copies(session, changed) if changed else {}
    session.commit()  # first, since it can fail, and the caller would then never get them
    changed.clear()
    return found


def _copies(session: Session, only: Collection[str] | None) -> dict[str, OwnerCopy]:
    owners, keys = select(Owner), select(Key).where(Key.source == "added").order_by(Key.added_at, Key.id)
    if only is not None:
        owners, keys = owners.where(Owner.id.in_(only)), keys.where(Key.owner_id.in_(only))
    added = defaultdict(list)
    for key in session.scalars(keys):
        added[key.owner_id].append(AddedKey(text=key.text, title=key.title, added_at=key.added_at))
    return {
        owner.id: OwnerCopy(
            name=owner.name,
            hub_user=owner.hub_user,
            github_id=owner.github_id,
            keys=added[owner.id],
            access=record_of(owner),
        )
        for owner in session.scalars(owners)
    }


def merge(session: Session, copies: Mapping[str, OwnerCopy]) -> list[str]:
    """Take in what the copies know and the database does not. Returns the names of the owners it had lost."""
    ours, lost = _copies(session, None), []
    for owner_id, copy in copies.items():
        if copy == ours.get(owner_id):
            continue
        if (owner := session.get(Owner, owner_id)) is None:
            session.add(owner := Owner(id=owner_id, name=copy.name))
            lost.append(copy.name)
        for column in (Owner.hub_user, Owner.github_id):
            value = getattr(copy, column.key)
            is_free = value and not session.scalar(select(Owner.id).where(column == value))
            if is_free and getattr(owner, column.key) is None:
                setattr(owner, column.key, value)
        session.flush()
        _merge_keys(session, owner_id, copy, note(session, owner_id, copy.access))
    changed_owners(session).update(ours.keys() - copies.keys())
    return lost


def _merge_keys(session: Session, owner_id: str, copy: OwnerCopy, record: AccessRecord) -> None:
    for added in copy.keys:
        key = parse_public_key(added.text)
        known = session.get(Key, (owner_id, key.id))
        if known is None or known.added_at < added.added_at:
            fields = {"source": "added", "fingerprint": key.fingerprint, **added.model_dump()}
            session.merge(Key(owner_id=owner_id, id=key.id, **fields))
    for row in session.scalars(select(Key).where(Key.owner_id == owner_id)).all():
        if row.id in record.removed_keys and record.removed_keys[row.id] >= row.added_at:
            session.delete(row)
