"""Proxy routes that lead straight to our programs in pods, so that no session or file crosses the hub."""

import asyncio
import re
from typing import Any

from jupyterhub.utils import url_path_join

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core.manifests.sidecar import agent_url
from devpod_spawner.core.objects import Obj, has_ended, name_of
from devpod_spawner.hub.upstream.route_checks import pace_extra_routes

_FOLDER = "devpod-ssh"


class PodRoutes:
    """A route is made with a pod's first ticket and goes with the pod.

    The hub re-adds what is in `extra_routes` and deletes other routes, so both places are kept up.
    """

    def __init__(self, proxy: Any, cluster: Cluster) -> None:
        self._proxy, self._cluster = proxy, cluster
        self._add_at_once = pace_extra_routes(proxy)
        self._added: dict[str, tuple[str, str | None]] = {}
        self._changing = asyncio.Lock()
        self._removals = Tasks("Removing the route to")

    def adopt_at_the_first_check(self) -> None:
        """A proxy that has outlived the last hub has that hub's routes, which this one would delete."""
        check_routes = self._proxy.check_routes

        async def adopt_and_check(*args: Any, **kwargs: Any) -> None:
            for spec, route in (await self._proxy.get_all_routes()).items():
                if (ours := re.search(rf"/{_FOLDER}/([^/]+)/$", spec)) and route["data"].get("extra"):
                    self._proxy.extra_routes.setdefault(spec, route["target"])
                    self._added.setdefault(spec, (ours[1], route["target"]))
            self._proxy.check_routes = check_routes
            await check_routes(*args, **kwargs)

        self._proxy.check_routes = adopt_and_check

    async def ensure(self, user: Any, pod: Obj) -> str:
        """Returns the route's path."""
        path = str(url_path_join(user.settings["base_url"], _FOLDER, name_of(pod), "/"))
        # On the user's own host where there is one: code in a pod can take over the sidecar's port.
        spec = (user.domain if user.settings.get("subdomain_host") else "") + path
        async with self._changing:
            if self._added.get(spec) != (name_of(pod), target := agent_url(pod)):
                self._proxy.extra_routes[spec] = target
                await self._add_at_once(spec, target, {"extra": True})
                self._added[spec] = (name_of(pod), target)
        return path

    async def drop_the_stale(self) -> None:
        async with self._changing:
            async for spec, (name, target) in yielding(list(self._added.items())):
                pod = self._cluster.pod(name)
                if pod is None or has_ended(pod) or agent_url(pod) != target:
                    with self._removals.own_failure(name):
                        self._proxy.extra_routes.pop(spec, None)
                        await self._proxy.delete_route(spec)
                        del self._added[spec]
