"""Where the hub's handling of a server would cost a pod its start or its life."""

import asyncio
from functools import lru_cache
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

import jupyterhub
from jupyterhub import orm
from jupyterhub.objects import Server
from kubespawner import KubeSpawner
from sqlalchemy.orm import Session, selectinload

_NO_TIMEOUT = 10 * 365 * 86400


@lru_cache(maxsize=1)
def _load_users_with_servers(db: Session) -> list[orm.User]:
    """Read them all at once, and keep them in the session. A starting hub would make five queries for each."""
    has_a_server = orm.User._orm_spawners.any(orm.Spawner.server_id.is_not(None))
    # The first write to a server's row would read its OAuth client.
    servers = selectinload(orm.User._orm_spawners).selectinload(orm.Spawner.oauth_client)
    return list(db.query(orm.User).filter(has_a_server).options(servers))


class _AnsweringServer(Server):
    async def wait_up(self, *args: Any, **kwargs: Any) -> SimpleNamespace:
        return SimpleNamespace(headers={"X-JupyterHub-Version": jupyterhub.__version__})


class PatchedKubeSpawner(KubeSpawner):
    """KubeSpawner with our workarounds for JupyterHub. It is the base of `DevPodSpawner`."""

    start_timeout: int

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._hubs_stop: asyncio.Task[Any] | None = None
        self._notifying = asyncio.Lock()
        if self.orm_spawner and self.orm_spawner.server:
            _load_users_with_servers(self.user.db)
        if self.name:
            # The hub joins the two names with a hyphen, so a-b with c and a with b-c would share an id.
            in_use = self.orm_spawner.server and self.orm_spawner.oauth_client_id
            self.oauth_client_id = in_use or f"jupyterhub-user-{quote(self.user.name)}!{quote(self.name)}"

    def take_over_start_timeout(self) -> int:
        """Hide `start_timeout` from the hub, and return it. The hub would count the wait at a scheduling gate."""
        # The hub reads it just after it has called `start`.
        limit, self.start_timeout = self.start_timeout, _NO_TIMEOUT
        asyncio.get_running_loop().call_soon(setattr, self, "start_timeout", limit)
        return limit

    def skip_check_of_jupyter(self) -> None:
        """Answer for Jupyter when a restarted hub asks it. The hub would stop a silent server, and its training."""
        self.server = _AnsweringServer(orm_server=self.orm_spawner.server)

    def watch_hubs_stop(self) -> None:
        """Keep a stop that the hub could not store from staying pending for ever. A stop begins with a poll."""
        if self.pending == "stop" and not self._hubs_stop and (task := asyncio.current_task()):
            self._hubs_stop = task
            task.add_done_callback(self._after_hubs_stop)

    def _after_hubs_stop(self, _: object) -> None:
        self._hubs_stop = None
        if self.pending == "stop":
            self.user.db.rollback()
            self._stop_pending = False  # `follow_pod` then repeats the stop

    async def poll_and_notify(self) -> int | None:
        """Poll, and see that an ended server stops. The hub listens once, and never if it could not store the start."""
        async with self._notifying:
            if not self._is_the_hubs:
                return 0
            status: int | None = await super().poll_and_notify()
            if status is not None and self._is_the_hubs and self.ready:
                await self.stop_in_the_hub()
            return status

    async def stop_in_the_hub(self) -> None:
        await self.user.settings["proxy"].delete_user(self.user, self.name)
        await self.user.stop(self.name)

    @property
    def _is_the_hubs(self) -> bool:
        # Once it has stopped, the server's name may be another spawner's.
        return self.user.spawners.get(self.name) is self
