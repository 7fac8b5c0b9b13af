"""Accepting connections, each in a thread of its own."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

from devpod_spawner.agent.common.report import log

# A peer that has taken nothing for this long is gone, and would hold its place for ever.
DEAD_PEER_MILLISECONDS = 15 * 60 * 1000

Handler = Callable[[socket.socket, str], None]


def serve_in_background(listener: socket.socket, handler: Handler) -> None:
    threading.Thread(target=_accept_forever, args=(listener, handler), daemon=True).start()


def _accept_forever(listener: socket.socket, handler: Handler) -> None:
    while True:
        try:
            connection, address = listener.accept()
            threading.Thread(target=_serve, args=(handler, connection, address[0]), daemon=True).start()
        except (OSError, RuntimeError) as error:
            log(f"a connection was dropped: {error}")
            time.sleep(0.1)  # out of threads or descriptors, most likely


def _serve(handler: Handler, connection: socket.socket, address: str) -> None:
    with connection, contextlib.suppress(OSError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, DEAD_PEER_MILLISECONDS)
        handler(connection, address)
