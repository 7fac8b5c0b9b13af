"""Keeping the hub's pages on the hub's own host, where users have subdomains.

The proxy sends /hub/ of every host to the hub. Whoever signed in on a user's subdomain would leave a cookie there
that the user's pages can act with. A pod from before the subdomains sends its own user there, too.
`extra_handlers` lose to the hub's own routes, so the rule goes into its router.
"""

import re
from typing import Any
from urllib.parse import urlsplit

from tornado.httputil import HTTPServerRequest
from tornado.routing import Matcher, Rule
from tornado.web import Application, RequestHandler

# These set no cookie. The doctor tries the echo on the subdomain itself, and the proxy asks for error pages.
_FOR_ANY_HOST = re.compile(r"api(?!/oauth2/authorize)(/|$)|devpod/echo(/|$)|error/|health$")


def keep_pages_on_the_hubs_host(application: Application, hub_prefix: str) -> None:
    if origin := application.settings.get("subdomain_host", "").rstrip("/"):
        rule = Rule(_PageOnASubdomain(origin, hub_prefix), _ToTheHub, {"origin": origin})
        application.wildcard_router.rules.insert(0, rule)


class _PageOnASubdomain(Matcher):
    def __init__(self, origin: str, hub_prefix: str) -> None:
        self._suffix, self._prefix = f".{urlsplit(origin).hostname}", hub_prefix

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        is_the_hubs = request.host_name.endswith(self._suffix) and request.path.startswith(self._prefix)
        return {} if is_the_hubs and not _FOR_ANY_HOST.match(request.path, len(self._prefix)) else None


class _ToTheHub(RequestHandler):
    def initialize(self, origin: str) -> None:
        self._origin = origin

    def check_xsrf_cookie(self) -> None:
        """Nothing is done with a form that is sent here."""

    def prepare(self) -> None:
        self.redirect(f"{self._origin}{self.request.uri}", status=303)
