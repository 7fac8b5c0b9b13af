"""The metrics that name users, which are apart from the hub's own `/metrics`."""

from jupyterhub.apihandlers.base import APIHandler
from prometheus_client import CONTENT_TYPE_LATEST
from tornado.web import HTTPError

from devpod_spawner.control.admin.gauges import owners_metrics
from devpod_spawner.hub.plugin import SETTINGS_KEY
from devpod_spawner.hub.throttled import Throttled

_TO_SEE_OWNERS = ("read:metrics", "list:users")


class OwnerMetrics(Throttled, APIHandler):
    """Serves them. It takes a token even where `authenticate_prometheus` is off."""

    async def get(self) -> None:
        if not all(scope in self.expanded_scopes for scope in _TO_SEE_OWNERS):
            raise HTTPError(403, f"These metrics name users, and need {' and '.join(_TO_SEE_OWNERS)}.")
        services = self.settings[SETTINGS_KEY].services
        self.set_header("Content-Type", CONTENT_TYPE_LATEST)
        self.write(await owners_metrics(services.context, services.idle))
