"""Which owner a hub user or a GitHub account is."""

import secrets
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from devpod_spawner.core import names
from devpod_spawner.store.access import changed_owners, record_of
from devpod_spawner.store.models import Owner, Pod


def with_hub_user(session: Session, hub_user: str, name: str) -> Owner | None:
    """The owner that this hub user is already tied to. It follows a rename."""
    owner = session.scalar(select(Owner).where(Owner.hub_user == hub_user))
    if owner is None or owner.name == name:
        return owner
    if not record_of(owner).is_deleted:
        return link_hub_user(session, owner.id, hub_user, name)
    # A key has whole seconds, so a user who was made and deleted within one shares it with the next.
    owner.hub_user = None
    changed_owners(session).add(owner.id)
    session.flush()
    return None


def for_new_hub_user(
    session: Session, hub_user: str, name: str, existing: Collection[str], *, names_are_pinned: bool
) -> Owner:
    """Find or make the owner of a new hub user. `existing` are the keys of all hub users.

    With GitHub sign-in a name is pinned to one account, so a new hub user of that name is its owner.
    """
    owner = with_hub_user(session, hub_user, name)
    if owner is None and names_are_pinned:
        owner = github_owner_named(session, name)
    owner = owner or _lost_owner_named(session, name, existing)
    if owner is None:
        session.add(owner := Owner(id=f"u{secrets.token_hex(6)}", name=name))
        session.flush()
    return link_hub_user(session, owner.id, hub_user, name)


def _lost_owner_named(session: Session, name: str, existing: Collection[str]) -> Owner | None:
    """An owner whose hub user is gone though nobody deleted it: the hub's database was lost or restored."""
    for owner in session.scalars(select(Owner).where(Owner.name == name, Owner.hub_user.is_not(None))):
        if owner.hub_user not in existing and not record_of(owner).is_deleted:
            return owner
    return None


def link_hub_user(session: Session, owner_id: str, hub_user: str, name: str) -> Owner:
    owner = session.get_one(Owner, owner_id)
    owner.hub_user, owner.name = hub_user, name
    changed_owners(session).add(owner_id)
    return owner


def hub_name_of_account(session: Session, github_id: int, login: str) -> str:
    """A GitHub account's name here. It keeps its first for good, so nothing granted to a name changes hands."""
    if known := with_account(session, github_id):
        return known.name
    name = login
    while github_owner_named(session, name):
        name = f"{name}_{github_id}"
    return name


def with_account(session: Session, github_id: int) -> Owner | None:
    return session.scalar(select(Owner).where(Owner.github_id == github_id))


def link_account(
    session: Session, github_id: int, name: str, hub_user: str | None, existing: Collection[str]
) -> Owner:
    """Find or make a GitHub account's owner. `hub_user` is the user of that name, if there already is one."""
    owner = with_account(session, github_id)
    if owner is None and hub_user:
        owner = session.scalar(select(Owner).where(Owner.hub_user == hub_user, Owner.github_id.is_(None)))
    owner = owner or _lost_owner_named(session, name, existing)
    if owner is None:
        owner = Owner(id=names.github_owner(github_id), name=name)
        session.add(owner)
    owner.github_id = github_id
    changed_owners(session).add(owner.id)
    return owner


def github_owner_named(session: Session, name: str) -> Owner | None:
    return session.scalar(select(Owner).where(Owner.name == name, Owner.github_id.is_not(None)))


class Listed(NamedTuple):
    """An owner's ids and name, which are cheaper to read than the whole row."""

    id: str
    name: str
    hub_user: str | None
    github_id: int | None


_LISTED = select(Owner.id, Owner.name, Owner.hub_user, Owner.github_id)


def everyone(session: Session) -> list[Listed]:
    return list(map(Listed._make, session.connection().execute(_LISTED)))


def named(session: Session, name: str) -> list[Listed]:
    """The owners of this name. Deleted ones keep their last name, so there may be several."""
    return list(map(Listed._make, session.connection().execute(_LISTED.where(Owner.name == name))))


def github_id_of(session: Session, owner_id: str) -> int | None:
    return session.scalar(select(Owner.github_id).where(Owner.id == owner_id))


def forget_pods(session: Session, owner_id: str) -> None:
    session.execute(delete(Pod).where(Pod.owner_id == owner_id))
