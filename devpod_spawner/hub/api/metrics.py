"""Serving our metrics: in the hub's own `/metrics`, and apart from those the ones that name users."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jupyterhub.apihandlers.base import APIHandler
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY
from tornado.web import HTTPError

from devpod_spawner.control.services import Services
from devpod_spawner.control.usage.gauges import HubCollector, owners_metrics
from devpod_spawner.hub.throttled import Throttled

_TO_SEE_OWNERS = ("read:metrics", "list:users")


@contextmanager
def in_the_hubs_metrics(services: Services) -> Iterator[None]:
    collector = HubCollector(services.context, services.idle, services.queue, services.network)
    REGISTRY.register(collector)
    try:
        yield
    finally:
        REGISTRY.unregister(collector)


class OwnerMetrics(Throttled, APIHandler):
    """It takes a token even where `authenticate_prometheus` is off."""

    def initialize(self, plugin: Any) -> None:
        self._plugin = plugin

    async def get(self) -> None:
        if not all(scope in self.expanded_scopes for scope in _TO_SEE_OWNERS):
            raise HTTPError(403, f"These metrics name users, and need {' and '.join(_TO_SEE_OWNERS)}.")
        services = self._plugin.services
        self.set_header("Content-Type", CONTENT_TYPE_LATEST)
        self.write(await owners_metrics(services.context, services.idle))
