"""What we add to the hub's proxy: routes straight to our programs in pods, and outlasting the proxy's restarts."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from aiohttp import ClientResponseError
from jupyterhub.proxy import ConfigurableHTTPProxy, Proxy
from jupyterhub.utils import url_path_join
from tornado.httpclient import HTTPClientError

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import log
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core.manifests.sidecar import AGENT_PORT, agent_url
from devpod_spawner.core.objects import Obj, has_ended, name_of
from devpod_spawner.hub.upstream.private import wait_until_started

_FOLDER = "devpod-ssh"
_POLL_SECONDS = 2
_RETRY_SECONDS = 30


class _PodRoutes:
    def __init__(self) -> None:
        self.added: dict[str, tuple[str, str | None]] = {}
        """The pod's name and the target, by route."""
        self.for_guests: dict[str, str] = {}
        """The target of each shared port's route."""
        self.are_adopted = False
        self.changing, self.adding_again = asyncio.Lock(), asyncio.Lock()
        self.removals = Tasks("Removing the route to")


class ProxyMixin(Proxy):
    """Comes before the operator's `proxy_class`.

    A pod's route is made with its first ticket and goes with the pod, so that no session or file crosses the hub.
    It is also kept in `extra_routes`, since the hub deletes the routes that it does not know.
    """

    @cached_property
    def _pod_routes(self) -> _PodRoutes:
        return _PodRoutes()

    async def route_to_pod(self, user: Any, pod: Obj) -> str:
        """Make sure that the pod has its route, and return the route's path."""
        path = str(url_path_join(user.settings["base_url"], _FOLDER, name_of(pod), "/"))
        # On the user's own host where there is one: code in a pod can take over the sidecar's port.
        spec = (user.domain if user.settings.get("subdomain_host") else "") + path
        async with self._pod_routes.changing:
            if self._pod_routes.added.get(spec) != (name_of(pod), target := agent_url(pod)):
                self.extra_routes[spec] = target
                await super().add_route(spec, target, {"extra": True})  # ahead of those that a check adds
                self._pod_routes.added[spec] = (name_of(pod), target)
        return path

    async def drop_stale_pod_routes(self, cluster: Cluster) -> None:
        async with self._pod_routes.changing:
            async for spec, (name, target) in yielding(list(self._pod_routes.added.items())):
                pod = cluster.pod(name)
                if pod is None or has_ended(pod) or agent_url(pod) != target:
                    with self._pod_routes.removals.own_failure(name):
                        self.extra_routes.pop(spec, None)
                        await self.delete_route(spec)
                        del self._pod_routes.added[spec]

    async def route_guests(self, wanted: Callable[[], Mapping[str, str]]) -> None:
        """Make the routes of shared ports those that are wanted once it is this call's turn."""
        async with self._pod_routes.changing:
            routes, present = wanted(), self._pod_routes.for_guests
            for spec, target in routes.items() - present.items():
                self.extra_routes[spec] = target
                await super().add_route(spec, target, {"extra": True})
                present[spec] = target
            for spec in present.keys() - routes.keys():
                self.extra_routes.pop(spec, None)
                await self.delete_route(spec)
                del present[spec]

    async def check_routes(self, *args: Any, **kwargs: Any) -> None:
        """The hub's check. The first adopts the pods' routes of the last hub, which it would delete."""
        if not self._pod_routes.are_adopted:
            for spec, route in (await self.get_all_routes()).items():
                if (ours := re.search(rf"/{_FOLDER}/([^/]+)/$", spec)) and route["data"].get("extra"):
                    self.extra_routes.setdefault(spec, route["target"])
                    self._pod_routes.added.setdefault(spec, (ours[1], route["target"]))
                elif route["target"].endswith(f":{AGENT_PORT}") and spec not in self.extra_routes:
                    self.extra_routes[spec] = self._pod_routes.for_guests[spec] = route["target"]
            self._pod_routes.are_adopted = True
        await super().check_routes(*args, **kwargs)

    async def add_route(self, routespec: str, target: str, data: Any) -> None:
        """Add a route. Extra ones go one at a time, since each check adds them all again at once."""
        if data != {"extra": True}:
            await super().add_route(routespec, target, data)
            return
        async with self._pod_routes.adding_again:
            if present := self.extra_routes.get(routespec):  # its pod may have gone or moved meanwhile
                await super().add_route(routespec, present, data)

    async def api_request(self, *args: Any, **kwargs: Any) -> Any:
        """Call configurable-http-proxy, again if the connection is lost."""
        # JupyterHub 5 does so only with pycurl, and stops a new server whose route it could not add.
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                return await super().api_request(*args, **kwargs)
            except OSError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.2)

    async def restore_routes_after_restarts(self) -> None:
        """Check all routes whenever configurable-http-proxy has lost a marker route, and so all the others.

        It keeps them in memory, and the hub compares them only every `last_activity_interval`.
        """
        if not isinstance(self, ConfigurableHTTPProxy):
            return
        app, is_due = self.app, False
        marker = f"{app.domain if app.subdomain_host else ''}{app.hub_prefix}devpod/-/"
        self.extra_routes[marker] = app.hub.host
        await wait_until_started(app)
        while True:
            try:
                if is_due or not await self._has_route(marker):
                    # The marker goes first, so that one more restart meanwhile is noticed too.
                    is_due = True
                    await self.add_route(marker, app.hub.host, {"extra": True})
                    await self.check_routes(app.users, app.tornado_settings["services"])
                    is_due = False
            except Exception as error:
                log.warning("The proxy's routes will be checked later: %s", error)
            await asyncio.sleep(_POLL_SECONDS)

    async def _has_route(self, spec: str) -> bool:
        """Ask for this one alone. `Proxy.get_route` would read them all."""
        try:
            await self.api_request(f"/{spec.strip('/')}")
        except (HTTPClientError, ClientResponseError) as error:  # the second from JupyterHub 6
            if (error.code if isinstance(error, HTTPClientError) else error.status) != 404:
                raise
            return False
        return True
