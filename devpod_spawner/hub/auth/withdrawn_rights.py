"""Keeping admin rights, groups, shares and services' tokens withdrawn when the hub's database is restored."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from jupyterhub import orm, roles
from sqlalchemy import inspect

from devpod_spawner.control.context import log
from devpod_spawner.control.lasting_notes import LastingNotes
from devpod_spawner.core import names
from devpod_spawner.hub.running_hub import RunningHub, hub_user_key
from devpod_spawner.hub.upstream.database import on_flush

SECRET = "devpod-withdrawn-rights"


class _Right(NamedTuple):
    """Something that the hub's database grants, and its pages or API can take away."""

    what: str
    withdraw: Callable[[], object]
    is_in_the_config: bool = False
    """Whether the operator has given it again at this start."""


class WithdrawnRights:
    """Compares the rights in the hub's database after each change, and notes in Kubernetes those that have gone."""

    def __init__(self, hub: RunningHub) -> None:
        self._app, self._db = hub.app, hub.app.db
        self._notes = LastingNotes(hub.services.cluster.api, SECRET)
        self._wake_the_loop = hub.services.cluster.notify
        self._may_have_changed = self._has_enforced = False
        self._held = set(dict(self._rights()))
        on_flush(self._db, self._on_flush)

    def _on_flush(self) -> None:
        db = self._db
        if any(map(_grants_something, (*db.new, *db.deleted))) or any(map(_grants_differently, db.dirty)):
            self._may_have_changed = True
            self._wake_the_loop()

    def note_changes(self) -> None:
        held = set(dict(self._rights())) if self._may_have_changed else self._held
        gone, given = dict.fromkeys(self._held - held, ""), dict.fromkeys(held - self._held)
        self._held, self._may_have_changed = held, False
        self._notes.put(gone | given)

    async def enforce_once(self) -> None:
        if self._has_enforced:
            return
        await self._notes.read()
        self.note_changes()  # what was given while Kubernetes did not answer is newer than any note
        withdrawn = await self._notes.read()
        for key, right in [each for each in self._rights() if each[0] in withdrawn]:
            if right.is_in_the_config:
                self._notes.put({key: None})
            else:
                log.warning("Taking away %s, which was withdrawn since this database's backup", right.what)
                right.withdraw()
        self._db.commit()
        self._has_enforced = True

    def _rights(self) -> Iterator[tuple[str, _Right]]:
        yield from self._of_users()
        yield from self._shares()
        for token in self._db.query(orm.APIToken).filter(orm.APIToken.service_id.is_not(None)):
            right = _Right(
                f"a token of the service {token.service.name}",
                partial(self._db.delete, token),
                any(each.startswith(token.prefix) for each in self._app.service_tokens),
            )
            yield names.digest("token", token.hashed), right

    def _of_users(self) -> Iterator[tuple[str, _Right]]:
        users = self._db.query(orm.User.id, orm.User.created, orm.User.name)
        admin_roles = (role for role in self._app.load_roles if role.get("name") == "admin")
        admins = set(self._app.authenticator.admin_users).union(*(r.get("users", ()) for r in admin_roles))
        for user in users.filter(orm.User.admin):
            is_listed = user.name in admins
            right = _Right(f"the admin rights of {user.name}", partial(self._demote, user.id), is_listed)
            yield names.digest("admin", hub_user_key(user)), right
        for user in users.add_columns(orm.Group.name.label("group")).join(orm.User.groups):
            listed = self._app.load_groups.get(user.group, ())
            right = _Right(
                f"the place of {user.name} in {user.group}",
                partial(self._remove_member, user.id, user.group),
                user.name in (listed.get("users", ()) if isinstance(listed, dict) else listed),
            )
            yield names.digest("group", user.group, hub_user_key(user)), right

    def _shares(self) -> Iterator[tuple[str, _Right]]:
        for share in self._db.query(orm.Share):
            holder = share.user or share.group
            for scope in share.scopes:
                right = _Right(f"{scope} from {holder.name}", partial(self._narrow, share, scope))
                yield names.digest("share", holder.kind, holder.name, scope), right
        for code in self._db.query(orm.ShareCode):
            right = _Right(f"an invitation from {code.owner.name}", partial(self._db.delete, code))
            yield names.digest("code", code.hashed), right

    def _demote(self, user_id: int) -> None:
        user = self._db.get(orm.User, user_id)
        user.admin = False
        roles.assign_default_roles(self._db, entity=user)

    def _remove_member(self, user_id: int, group: str) -> None:
        self._db.get(orm.User, user_id).groups.remove(orm.Group.find(self._db, group))

    def _narrow(self, share: Any, scope: str) -> None:
        share.scopes = [each for each in share.scopes if each != scope]
        if not share.scopes:
            self._db.delete(share)


def _grants_something(row: Any) -> bool:
    if isinstance(row, orm.APIToken):
        return bool(row.service_id)
    return isinstance(row, orm.User | orm.Group | orm.Service | orm.Share | orm.ShareCode)


def _grants_differently(row: Any) -> bool:
    """Whether a changed row changes a right. Users and tokens are written all the time, for their last activity."""
    if isinstance(row, orm.User):
        return any(inspect(row).attrs[name].history.has_changes() for name in ("admin", "groups"))
    return isinstance(row, orm.Group | orm.Share)
