"""The pod's guests, as the hub has listed them. The pod holds them to that list by itself, with the hub down too."""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, NamedTuple

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.http_port import Exchange
from devpod_spawner.agent.common.sockets import hang_up
from devpod_spawner.agent.common.tickets import Refusal, TicketChecker

MOST_LIST_BYTES = 256 * 1024
# Timers stand still while a node is suspended or its clock is set, and ends are times of day.
LONGEST_WAIT_SECONDS = 5


class PortShare(NamedTuple):
    """One guest's way into one port. `origin` and `host` are empty on a hub with one origin."""

    id: str
    port: int
    until: float
    origin: str
    host: str
    prefix: str
    link: str


class Guests:
    """Takes the list at `-/guests`, passes Jupyter its part, and hangs up on those whose share has ended."""

    def __init__(self, tickets: TicketChecker) -> None:
        self._tickets = tickets
        self._file = paths.TMP / "shared-ports.json"
        self._changed = threading.Condition()
        self._connections: dict[socket.socket, str] = {}
        self.ports: dict[str, PortShare] = {}
        with contextlib.suppress(FileNotFoundError):
            self.ports = _port_shares(json.loads(self._file.read_bytes()))
        self._watcher: threading.Thread | None = None

    def serve(self, exchange: Exchange) -> None:
        self._tickets.check(exchange.ticket, "activity", time.time())
        body = b""
        while len(body) <= MOST_LIST_BYTES and (chunk := exchange.read(MOST_LIST_BYTES)):
            body += chunk
        try:
            listed = json.loads(body)
            ports, jupyterlab = _port_shares(listed["ports"]), dict(listed["jupyterlab"])
        except (ValueError, LookupError, TypeError):
            raise Refusal(HTTPStatus.BAD_REQUEST, "This pod does not know that list's format.") from None
        with self._changed:
            self.ports = ports
            self._hang_up_on_the_ended()
            self._changed.notify()
            try:
                # Jupyter takes the file's being there to mean that it has had a guest.
                if jupyterlab or paths.JUPYTER_GUESTS.exists():
                    replace_file(paths.JUPYTER_GUESTS, json.dumps(jupyterlab))
                replace_file(self._file, json.dumps(listed["ports"]))
            except OSError as error:
                message = f"The list cannot be stored: {error.strerror}."
                raise Refusal(HTTPStatus.INSUFFICIENT_STORAGE, message) from error
        exchange.answer(HTTPStatus.OK, json.dumps({"jupyter_is_guarded": paths.JUPYTER_GUARDED.exists()}))

    def current(self, share_id: str) -> PortShare | None:
        share = self.ports.get(share_id)
        return share if share and time.time() < share.until else None

    @contextlib.contextmanager
    def while_shared(self, share: PortShare, connection: socket.socket) -> Iterator[None]:
        """End the connection when the share ends."""
        with self._changed:
            self._connections[connection] = share.id
            self._hang_up_on_the_ended()
            if not self._watcher:
                self._watcher = threading.Thread(target=self._watch_the_clock, daemon=True)
                self._watcher.start()
        try:
            yield
        finally:
            with self._changed:
                del self._connections[connection]

    def _watch_the_clock(self) -> None:
        with self._changed:
            while True:
                now = time.time()
                self._hang_up_on_the_ended()
                left = [share.until - now for share in self.ports.values() if share.until > now]
                self._changed.wait(min(*left, LONGEST_WAIT_SECONDS) if left else None)

    def _hang_up_on_the_ended(self) -> None:
        for connection, share_id in self._connections.items():
            if not self.current(share_id):
                hang_up(connection)


def _port_shares(listed: Any) -> dict[str, PortShare]:
    # A later hub may send more fields.
    return {each["id"]: PortShare(*(each[name] for name in PortShare._fields)) for each in listed}
