"""Refusing oversized bodies and the rest of a flood before any handler runs, and giving reads precedence.

Tornado holds a whole body, of up to 100 MiB, before a handler or its login check sees the request, and the hub
has no hook for that. So we put a router before the hub's, and wrap `log_request` to learn when a request ends.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable
from http import HTTPStatus
from typing import Any, cast

from pydantic_core import to_json
from tornado.http1connection import HTTP1Connection
from tornado.httputil import (
    HTTPHeaders,
    HTTPMessageDelegate,
    HTTPServerRequest,
    RequestStartLine,
    ResponseStartLine,
)
from tornado.routing import AnyMatches, Router, Rule
from tornado.web import Application, RequestHandler

from devpod_spawner.cluster import pacing
from devpod_spawner.core.api import results
from devpod_spawner.core.api.request_limits import RETRY_SECONDS, RequestSettings, Throttle
from devpod_spawner.core.errors import Refusal, TooManyRequests
from devpod_spawner.core.units import MIB, amount
from devpod_spawner.hub.errors import status_of
from devpod_spawner.hub.upstream.own_origin import keep_pages_on_the_hubs_host

THROTTLE_KEY = "devpod_throttle"
LARGEST_BODY = MIB
MOST_HELD = 64 * MIB
BODY_SECONDS = 60
# Short, since the proxy stalls a client that is still sending until the hub hangs up.
LINGER_SECONDS = 1


def credential_of(request: HTTPServerRequest) -> int:
    """A key that is the same for requests that are surely from one caller, and of no use for signing in."""
    secrets = request.headers.get("Authorization"), request.headers.get("Cookie")
    return hash((*secrets, request.remote_ip))


def answer_to(refusal: Refusal) -> tuple[HTTPStatus, dict[str, str], bytes]:
    status = HTTPStatus(status_of(refusal))
    headers = {
        "Content-Type": "application/json",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        headers["Retry-After"] = str(RETRY_SECONDS)
    return status, headers, to_json(results.Error(message=refusal.message, reason=refusal.reason, field=None))


def put_gate_before(application: Application, hub_prefix: str, settings: RequestSettings) -> None:
    keep_pages_on_the_hubs_host(application, hub_prefix)
    application.add_handlers(".*", [Rule(AnyMatches(), _Gate(application, hub_prefix, settings))])
    log_request = application.log_request

    def note_the_end(handler: RequestHandler) -> None:
        pacing.request_ended(id(handler.request))
        log_request(handler)

    cast(Any, application).log_request = note_the_end


class _Gate(Router):
    def __init__(self, application: Application, hub_prefix: str, settings: RequestSettings) -> None:
        self._routes = application.wildcard_router
        self._throttle: Throttle = application.settings[THROTTLE_KEY]
        self._ours = (f"{hub_prefix}devpod/", f"{hub_prefix}api/devpod/")
        self._largest_other = amount("memory", settings.max_other_body)
        self._bodies = _UnfinishedBodies(max(MOST_HELD, self._largest_other))

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> HTTPMessageDelegate | None:
        handler = self._routes.find_handler(request)
        # An operator's handler that streams its body holds none of it, and sets its own limit.
        if not handler or getattr(handler, "stream_request_body", False):
            return handler
        if not request.path.startswith(self._ours):
            return _Incoming(request, handler, self._bodies, self._largest_other, None)
        bar = self._throttle.bar_on(credential_of(request), time.monotonic())
        return _Incoming(request, handler, self._bodies, LARGEST_BODY, bar)


class _UnfinishedBodies:
    """Limits the bodies being received. A new one is never refused: the oldest goes, which is one that stalls."""

    def __init__(self, most: int) -> None:
        self._most, self._total = most, 0
        self._sizes: dict[_Incoming, int] = {}

    def grow(self, incoming: "_Incoming", size: int) -> None:
        self._sizes[incoming] = self._sizes.get(incoming, 0) + size
        self._total += size
        while self._total > self._most:
            message = "The hub is receiving too much at once, and this request was the slowest. Try again."
            next(iter(self._sizes)).refuse(TooManyRequests(message))

    def forget(self, incoming: "_Incoming") -> None:
        self._total -= self._sizes.pop(incoming, 0)


class _Incoming(HTTPMessageDelegate):
    """One request on its way to its handler."""

    def __init__(
        self,
        request: HTTPServerRequest,
        handler: HTTPMessageDelegate,
        bodies: _UnfinishedBodies,
        largest: int,
        bar: Refusal | None,
    ) -> None:
        self._request, self._connection = request, cast(HTTP1Connection, request.connection)
        self._handler: HTTPMessageDelegate | None = handler
        self._bodies, self._largest, self._bar = bodies, largest, bar
        self._received = 0
        self._hang_up: asyncio.TimerHandle | None = None

    def headers_received(
        self, start_line: RequestStartLine | ResponseStartLine, headers: HTTPHeaders
    ) -> Awaitable[None] | None:
        self._connection.set_max_body_size(sys.maxsize)  # or Tornado answers first, with a bare 400
        self._connection.set_body_timeout(BODY_SECONDS)
        if refusal := self._bar or self._beyond_the_limit(_declared_size(headers)):
            headers.pop("Expect", None)  # or Tornado asks for the body, after the answer
            self._handler = None
            self._answer(refusal)
        return self._handler.headers_received(start_line, headers) if self._handler else None

    def data_received(self, chunk: bytes) -> Awaitable[None] | None:
        if self._handler:
            self._received += len(chunk)
            if refusal := self._beyond_the_limit(self._received):
                self.refuse(refusal)
            else:
                self._bodies.grow(self, len(chunk))
        return self._handler.data_received(chunk) if self._handler else None

    def finish(self) -> None:
        self._end()
        if self._handler:
            if self._request.method == "GET":  # a write mostly waits for long work
                pacing.request_began(id(self._request))
            self._handler.finish()
        else:
            self._connection.finish()

    def on_connection_close(self) -> None:
        self._end()
        if self._handler:
            self._handler.on_connection_close()

    def refuse(self, refusal: Refusal) -> None:
        self.on_connection_close()  # which makes the handler drop what it has
        self._handler = None
        self._answer(refusal)

    def _beyond_the_limit(self, size: int) -> Refusal | None:
        if size <= self._largest:
            return None
        return Refusal(
            "too_large",
            f"A request may be {self._largest / MIB:g} MiB at most. Put large input in a file on your disks.",
        )

    def _answer(self, refusal: Refusal) -> None:
        """Send the refusal, and throw away what still comes for a while. Hanging up would lose the answer."""
        status, headers, body = answer_to(refusal)
        is_head = self._request.method == "HEAD"
        self._connection.write_headers(
            ResponseStartLine("HTTP/1.1", status.value, status.phrase),
            HTTPHeaders(headers | ({} if is_head else {"Content-Length": str(len(body))})),
            None if is_head else body,
        )
        self._hang_up = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._connection.close)

    def _end(self) -> None:
        self._bodies.forget(self)
        if self._hang_up:
            self._hang_up.cancel()


def _declared_size(headers: HTTPHeaders) -> int:
    """The Content-Length, or 0 for one that is no number, which Tornado refuses."""
    length = headers.get("Content-Length", "")
    return int(length[:30]) if length.isascii() and length.isdigit() else 0
