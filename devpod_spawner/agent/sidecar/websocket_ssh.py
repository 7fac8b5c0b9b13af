"""SSH over WebSocket, for holders of a ticket."""

import re
import socket
import threading
import time
from http import HTTPStatus

from websockets.datastructures import Headers
from websockets.http11 import Request, Response
from websockets.server import ServerProtocol

from devpod_spawner.agent.common.http_port import Exchange
from devpod_spawner.agent.common.limits import Slots
from devpod_spawner.agent.common.tickets import Refusal, TicketChecker
from devpod_spawner.agent.sidecar.relay import Relay
from devpod_spawner.agent.sidecar.remote_sshd import RemoteSshd

MOST_CONNECTIONS = 128
SSHD_BUFFER_BYTES = 1024 * 1024
LAST_WORDS_SECONDS = 2
HANDSHAKE_HEADER = re.compile(r"connection$|upgrade$|sec-websocket-")


class WebSocketSsh:
    """Checks a request's ticket, accepts its WebSocket, and relays it to a new sshd."""

    def __init__(self, tickets: TicketChecker) -> None:
        self._tickets = tickets
        self._slots = Slots(MOST_CONNECTIONS, "SSH connections")

    def serve(self, exchange: Exchange) -> None:
        ticket = self._tickets.check(exchange.ticket, "ssh", time.time())
        handshake = [(name, value) for name, value in exchange.headers if HANDSHAKE_HEADER.match(name)]
        response = ServerProtocol().accept(Request("/", Headers(handshake)))
        if response.status_code != HTTPStatus.SWITCHING_PROTOCOLS:
            raise Refusal(HTTPStatus(response.status_code), "This address takes only WebSockets.")
        with self._slots.taking_one():
            _relay(exchange.client, response, ticket.fingerprints)

    def let_finish(self) -> None:
        """Give the connections a moment to pass on what their sshd said last, such as why the pod stops."""
        deadline = time.monotonic() + LAST_WORDS_SECONDS
        while self._slots.taken and time.monotonic() < deadline:
            time.sleep(0.02)


def _relay(client: socket.socket, response: Response, fingerprints: list[str]) -> None:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SSHD_BUFFER_BYTES)
            try:
                sshd = RemoteSshd(theirs, fingerprints, wait=True)
            except OSError as error:
                raise Refusal(
                    HTTPStatus.SERVICE_UNAVAILABLE,
                    "The pod's container is starting, or is out of memory or processes. Try again shortly.",
                ) from error
        threading.Thread(target=sshd.wait_for_exit, args=(client,), daemon=True).start()
        client.sendall(response.serialize())
        relay = Relay(client, ours)
        upload = threading.Thread(target=relay.from_client, daemon=True)
        upload.start()
        relay.to_client()
        upload.join()
