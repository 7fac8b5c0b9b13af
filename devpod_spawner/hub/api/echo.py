"""A WebSocket that echoes one short message, so that `devpodctl doctor` can try one with no pod or login."""

from tornado.ioloop import IOLoop
from tornado.websocket import WebSocketHandler

from devpod_spawner.hub.throttled import Throttled

_LONGEST_MESSAGE = 256
_LIFE_SECONDS = 20


class Echo(Throttled, WebSocketHandler):
    @property
    def max_message_size(self) -> int:
        return _LONGEST_MESSAGE

    def open(self, *args: str, **kwargs: str) -> None:
        IOLoop.current().call_later(_LIFE_SECONDS, self.close)

    def on_message(self, message: str | bytes) -> None:
        if self.ws_connection:
            self.write_message(message, binary=isinstance(message, bytes))
            self.close()
