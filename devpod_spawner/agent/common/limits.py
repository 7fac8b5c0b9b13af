"""Bounds on connections, such that strangers who stall cannot keep the owner out."""

import contextlib
import socket
import threading
from collections import Counter
from collections.abc import Iterator
from http import HTTPStatus

from devpod_spawner.agent.common.sockets import hang_up
from devpod_spawner.agent.common.tickets import Refusal


class PendingConnections:
    """Bounds the connections that have not authenticated yet.

    A new one is never turned away: at the limit, the busiest address loses its oldest.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._addresses: dict[socket.socket, str] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def tracking(self, connection: socket.socket, address: str) -> Iterator[None]:
        with self._lock:
            if len(self._addresses) >= self._size:
                [(busiest, _)] = Counter(self._addresses.values()).most_common(1)
                oldest = next(held for held, source in self._addresses.items() if source == busiest)
                del self._addresses[oldest]
                hang_up(oldest)
            self._addresses[connection] = address
        try:
            yield
        finally:
            with self._lock:
                self._addresses.pop(connection, None)


class Slots:
    """Bounds the requests that have shown a ticket. One too many is refused."""

    def __init__(self, size: int, of_what: str) -> None:
        self.taken = 0
        self._size = size
        self._full = f"This pod already has {size} {of_what}. Close one, then try again."
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def taking_one(self) -> Iterator[None]:
        with self._lock:
            if self.taken >= self._size:
                raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, self._full)
            self.taken += 1
        try:
            yield
        finally:
            with self._lock:
                self.taken -= 1
