"""What was taken away stays so in a restored database, and a refresh asks again who may come in."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from jupyterhub import orm, roles
from oauthenticator.generic import GenericOAuthenticator

from devpod_spawner.cluster.api import Missing
from devpod_spawner.control import lasting_notes
from devpod_spawner.control.lasting_notes import LastingNotes
from devpod_spawner.hub.auth.withdrawn_rights import WithdrawnRights
from devpod_spawner.hub.authenticator_mixin import still_allowed


class OneSecret:
    data = None

    async def read(self, kind, name):
        return self.data and {"data": self.data}

    async def create(self, kind, secret):
        self.data = secret["data"]

    async def patch(self, kind, name, changes):
        if self.data is None:
            raise Missing("not_found", "There is no such Secret.")
        self.data = {key: value for key, value in (self.data | changes["data"]).items() if value}


async def all_is_written():
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


@contextmanager
def started(path, api, admin_users=(), load_groups=None):
    with closing(orm.new_session_factory(f"sqlite:///{path}")()) as db:
        config = {"load_roles": [], "load_groups": load_groups or {}, "service_tokens": {}}
        app = SimpleNamespace(db=db, authenticator=SimpleNamespace(admin_users=admin_users), **config)
        services = SimpleNamespace(cluster=SimpleNamespace(api=api, notify=lambda: None))
        rights = WithdrawnRights(SimpleNamespace(app=app, services=services))
        yield db, rights


@pytest.fixture
async def restored(tmp_path):
    """A backup in which Ada and Bob have the same rights. Both lost them since, and Bob got his again."""
    api, live, backup = OneSecret(), tmp_path / "live.sqlite", tmp_path / "backup.sqlite"
    with started(live, api) as (db, rights):
        ada, bob, eve = (orm.User(name=name) for name in ("ada", "bob", "eve"))
        team, server = orm.Group(name="team"), orm.Spawner(name="", user=eve)
        db.add_all([ada, bob, eve, team, server, orm.Role(name="admin"), orm.Role(name="user")])
        db.commit()

        async def change(user, *, has_rights):
            user.admin = has_rights
            roles.assign_default_roles(db, entity=user)
            (team.users.append if has_rights else team.users.remove)(user)
            (orm.Share.grant if has_rights else orm.Share.revoke)(db, server, user)
            rights.note_changes()
            await all_is_written()

        for user in (ada, bob):
            await change(user, has_rights=True)
        with closing(sqlite3.connect(live)) as file:
            backup.write_bytes(file.serialize())
        for user in (ada, bob):
            await change(user, has_rights=False)
        await change(bob, has_rights=True)
    return backup, api


def rights_of(db, name):
    user = orm.User.find(db, name)
    is_admin = user.admin or "admin" in [role.name for role in user.roles]
    return is_admin, len(user.groups), db.query(orm.Share).filter_by(user_id=user.id).count()


async def test_only_what_is_still_withdrawn_is_taken_away_again(restored):
    with started(*restored) as (db, rights):
        await rights.enforce_once()
        assert (rights_of(db, "ada"), rights_of(db, "bob")) == ((False, 0, 0), (True, 1, 1))


async def test_what_the_config_gives_stays(restored):
    with started(*restored, admin_users={"ada"}, load_groups={"team": {"users": ["ada"]}}) as (db, rights):
        await rights.enforce_once()
        await all_is_written()
        assert rights_of(db, "ada") == (True, 1, 0)


async def test_the_oldest_notes_make_room(monkeypatch):
    monkeypatch.setattr(lasting_notes, "MOST_NOTES", 2)
    notes = LastingNotes(api := OneSecret(), "notes")
    for key in "abc":
        notes.put({key: f"about {key}"})
        await all_is_written()
    assert await LastingNotes(api, "notes").read() == {"b": "about b", "c": "about c"}


@pytest.mark.parametrize(("groups", "is_allowed"), [(["lab"], True), (["alumni"], False)])
async def test_another_oauthenticator_refuses_at_a_refresh_whom_it_would_at_a_sign_in(groups, is_allowed):
    authenticator = GenericOAuthenticator(manage_groups=True, allowed_groups={"lab"})
    refreshed = {"name": "ada", "admin": None, "groups": groups, "auth_state": {}}
    assert await still_allowed(authenticator, "ada", refreshed) == is_allowed
    assert await still_allowed(authenticator, "ada", True)
