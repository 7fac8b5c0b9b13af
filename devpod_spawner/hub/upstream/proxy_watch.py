"""configurable-http-proxy keeps its routes in memory, and the hub compares them only every five minutes."""

import asyncio
import time
from typing import Any

from aiohttp import ClientResponseError
from jupyterhub.proxy import ConfigurableHTTPProxy
from tornado.httpclient import HTTPClientError

from devpod_spawner.control.context import log

_SECONDS_BETWEEN_LOOKS = 2
_TIMEOUT_SECONDS = 30


async def outlast_proxy_restarts(app: Any) -> None:
    """A route of our own, which leads where the hub's does, tells when the proxy has lost them all."""
    if not isinstance(proxy := app.proxy, ConfigurableHTTPProxy):
        return
    _retry_lost_connections(proxy)
    spec = f"{app.domain if app.subdomain_host else ''}{app.hub_prefix}devpod/-/"
    proxy.extra_routes[spec] = app.hub.host
    await asyncio.shield(app._start_future)
    is_due = False
    while True:
        try:
            if is_due or not await _has_route(proxy, spec):
                # Ours goes first, so that one more restart meanwhile is noticed too.
                is_due = True
                await proxy.add_route(spec, app.hub.host, {"extra": True})
                await proxy.check_routes(app.users, app._service_map)
                is_due = False
        except Exception as error:
            log.warning("The proxy's routes will be checked later: %s", error)
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


async def _has_route(proxy: Any, spec: str) -> bool:
    try:
        await proxy.api_request(proxy._routespec_to_chp_path(spec))
    except (HTTPClientError, ClientResponseError) as error:  # the second from JupyterHub 6
        if (error.code if isinstance(error, HTTPClientError) else error.status) != 404:
            raise
        return False
    return True


def _retry_lost_connections(proxy: Any) -> None:
    """The hub does so only with pycurl, and stops a new server whose route it could not add."""
    theirs = proxy.api_request

    async def api_request(*args: Any, **kwargs: Any) -> Any:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            try:
                return await theirs(*args, **kwargs)
            except OSError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.2)

    proxy.api_request = api_request
