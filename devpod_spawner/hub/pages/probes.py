"""What `devpodctl doctor` sends through an ingress, with no pod or login, to learn its limits."""

import asyncio
from contextlib import suppress
from typing import cast

from tornado.http1connection import HTTP1Connection
from tornado.iostream import StreamClosedError
from tornado.web import HTTPError, stream_request_body
from tornado.websocket import WebSocketHandler

from devpod_spawner.core.units import MIB
from devpod_spawner.hub.throttled import Throttled

_LARGEST_BODY = 2 * MIB
_LONGEST_SECONDS = 70
_LONGEST_ECHO, _ECHO_SECONDS = 256, 20
# The hub's own proxy sets none of these, and names one address in X-Forwarded-For.
_SET_BY_FRONTS = ("X-Real-Ip", "X-Scheme", "Forwarded", "Via")


@stream_request_body
class BodySink(Throttled):
    """Throws a body away, and says whether it came through more than the hub's proxy."""

    async def prepare(self) -> None:
        connection = cast(HTTP1Connection, self.request.connection)
        connection.set_max_body_size(_LARGEST_BODY)
        connection.set_body_timeout(_LONGEST_SECONDS)
        await super().prepare()

    def check_xsrf_cookie(self) -> None:
        """Nothing is done with what is sent here."""

    def data_received(self, chunk: bytes) -> None:
        pass

    def put(self) -> None:
        headers = self.request.headers
        has_front = "," in headers.get("X-Forwarded-For", "") or any(
            name in headers for name in _SET_BY_FRONTS
        )
        self.finish({"front": has_front})


class Echo(Throttled, WebSocketHandler):
    """A WebSocket that echoes one short message."""

    @property
    def max_message_size(self) -> int:
        return _LONGEST_ECHO

    def open(self, *args: str, **kwargs: str) -> None:
        asyncio.get_running_loop().call_later(_ECHO_SECONDS, self.close)

    def on_message(self, message: str | bytes) -> None:
        if self.ws_connection:
            self.write_message(message, binary=isinstance(message, bytes))
            self.close()


class QuietStream(Throttled):
    """Sends a line, keeps silent for `seconds`, and sends another."""

    def initialize(self) -> None:
        self._client_left = asyncio.Event()

    def on_connection_close(self) -> None:
        self._client_left.set()

    async def get(self) -> None:
        seconds = self.get_query_argument("seconds", "0")
        if seconds not in map(str, range(_LONGEST_SECONDS + 1)):
            raise HTTPError(400, f"seconds must be a whole number up to {_LONGEST_SECONDS}.")
        self.set_header("Content-Type", "text/plain")
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Accel-Buffering", "no")
        self.write("begin\n")
        with suppress(StreamClosedError, TimeoutError):
            await self.flush()
            await asyncio.wait_for(self._client_left.wait(), int(seconds))
        self.write("end\n")
