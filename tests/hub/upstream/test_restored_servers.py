"""What the hub's start and its update of activity cost with many servers."""

from datetime import datetime
from unittest.mock import AsyncMock

import pytest
from jupyterhub import orm
from jupyterhub.app import JupyterHub
from jupyterhub.proxy import Proxy
from sqlalchemy import event

from devpod_spawner.hub.upstream.last_activity import update_activity_in_slices
from devpod_spawner.hub.upstream.spawner import PatchedKubeSpawner

SERVERS = 100


class Running(PatchedKubeSpawner):
    async def poll(self):
        return None

    async def get_url(self):
        self.skip_check_of_jupyter()
        return self.server.url

    def start_polling(self):
        pass


@pytest.fixture
def hub(monkeypatch):
    for needs_a_cluster in ("load_config", "shared_client"):
        monkeypatch.setattr(f"kubespawner.spawner.{needs_a_cluster}", lambda *_, **__: None)
    app = JupyterHub()
    with orm.new_session_factory()() as db:
        users = (orm.User(name=f"user{number}") for number in range(SERVERS))
        db.add_all(orm.Spawner(user=user, name="", server=orm.Server(ip="127.0.0.1")) for user in users)
        db.commit()
        db.expunge_all()
        app.db, app.queries, app.tornado_settings = db, [], {"services": {}}
        app.tornado_settings.update(spawner_class=Running, config=app.config, authenticator=app.authenticator)
        event.listen(db.get_bind(), "before_cursor_execute", lambda *call: app.queries.append(call[2]))
        yield app


async def test_a_starting_hub_makes_no_query_for_each_server(hub):
    await hub.init_spawners()
    assert sum(user.spawner.ready for user in hub.users.values()) == SERVERS
    assert len(hub.queries) < SERVERS / 2


async def test_activity_is_stored_with_no_query_for_each_server_and_never_goes_back(hub):
    await hub.init_spawners()
    later = hub.users["user0"].orm_user.last_activity = datetime.fromisoformat("2031-01-01")
    data = {"server_name": "", "last_activity": "2030-01-01T02:00:00.000+02:00"}
    routes = {number: {"data": data | {"user": f"user{number}"}} for number in range(SERVERS + 1)}
    hub.proxy = AsyncMock(Proxy, **{"get_all_routes.return_value": routes | {"/": {"data": {"hub": True}}}})
    update_activity_in_slices(hub)
    hub.queries.clear()
    await hub.update_last_activity()
    assert len(hub.queries) < SERVERS / 2
    hub.db.rollback()
    assert set(hub.db.query(orm.Spawner.last_activity)) == {(datetime.fromisoformat("2030-01-01"),)}
    assert set(hub.db.query(orm.User.last_activity)) == {(datetime.fromisoformat("2030-01-01"),), (later,)}
    hub.proxy.check_routes.assert_awaited_once()
