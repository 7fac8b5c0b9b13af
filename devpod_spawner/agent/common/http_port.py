"""The HTTP server of the sidecar and the files pod: one request to a connection, in a thread of its own."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from urllib.parse import parse_qsl

import h11

from devpod_spawner.agent.common.limits import PendingConnections
from devpod_spawner.agent.common.report import log
from devpod_spawner.agent.common.tickets import Refusal

MOST_HANDSHAKES = 256
MOST_HEAD_BYTES = 32 * 1024
FORM = "application/x-www-form-urlencoded"
HEAD_SECONDS = 10
BODY_SILENCE_SECONDS = 120
LINGER_SECONDS = 2
RETRY_SECONDS = 5
CHUNK_BYTES = 128 * 1024


class Exchange:
    """A request whose head has been read, and its answer."""

    def __init__(self, client: socket.socket, protocol: h11.Connection, request: h11.Request) -> None:
        self.client = client
        self.method = request.method.decode()
        self.headers = [(name.decode(), value.decode("latin-1")) for name, value in request.headers]
        self.target = request.target.decode("latin-1")
        path, _, query = self.target.partition("?")
        # The proxy keeps its prefix.
        self.operation = path.rpartition("/-/")[2].split("/") if "/-/" in path else []
        self.query = dict(parse_qsl(query))
        self.added_headers: Mapping[str, str] = {}
        """For every answer, a refusal too."""
        self._protocol = protocol
        self._unread = b""
        self._form_ticket = ""

    def header(self, name: str) -> str:
        return ",".join(value for given, value in self.headers if given == name)

    @property
    def ticket(self) -> str:
        return self.header("x-devpod-ticket") or self._form_ticket

    def read_form_ticket(self) -> None:
        """Take the ticket from a form. A browser's download can have no header, and an address gets into logs."""
        if self.method == "POST" and self.header("content-type") == FORM and not self.ticket:
            body = b""
            while len(body) <= MOST_HEAD_BYTES and (chunk := self.read(MOST_HEAD_BYTES)):
                body += chunk
            self._form_ticket = dict(parse_qsl(body.decode("latin-1"))).get("ticket", "")

    @property
    def is_from_outside(self) -> bool:
        return bool(self.header("x-forwarded-for"))

    def number(self, name: str, default: int | None = None) -> int:
        text = self.query.get(name, str(default))
        if not (text.isascii() and text.isdigit() and len(text) < 19):
            raise Refusal(HTTPStatus.BAD_REQUEST, f"The parameter {name} must be a whole number, 0 or more.")
        return int(text)

    def read(self, size: int) -> bytes:
        """Up to `size` bytes of the body. One that is cut short raises ConnectionError."""
        if self._protocol.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while not self._unread and self._protocol.their_state is h11.SEND_BODY:
            try:
                event = self._protocol.next_event()
            except h11.RemoteProtocolError as error:
                raise ConnectionResetError(str(error)) from error
            if isinstance(event, h11.Data):
                self._unread = bytes(event.data)
            elif event is h11.NEED_DATA:
                self.client.settimeout(BODY_SILENCE_SECONDS)
                self._protocol.receive_data(self.client.recv(CHUNK_BYTES))
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def write(self, data: bytes) -> None:
        self._send(h11.Data(data))

    def answer(self, status: HTTPStatus, line: str, more_headers: Mapping[str, str] | None = None) -> None:
        body = f"{line}\n".encode(errors="replace")
        headers = {"Content-Type": "text/plain; charset=utf-8", "Content-Length": str(len(body))}
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            headers["Retry-After"] = str(RETRY_SECONDS)
        with self.streaming({**headers, **(more_headers or {})}, status):
            if self.method != "HEAD":
                self.write(body)

    @contextlib.contextmanager
    def streaming(self, headers: Mapping[str, str], status: HTTPStatus = HTTPStatus.OK) -> Iterator[None]:
        """Send the head, and end the body afterwards. An error leaves it unended, which is how the client can tell."""
        fixed = {"Connection": "close", "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        listed = list(
            {"Content-Type": "application/octet-stream", **fixed, **self.added_headers, **headers}.items()
        )
        self._send(h11.Response(status_code=int(status), reason=status.phrase, headers=listed))
        yield
        self._send(h11.EndOfMessage())

    @property
    def is_answered(self) -> bool:
        return self._protocol.our_state is not h11.SEND_RESPONSE

    def _send(self, event: h11.Event) -> None:
        self.client.sendall(self._protocol.send(event) or b"")


class HttpPort:
    """Reads each connection's request, passes it to `route`, and answers any Refusal."""

    def __init__(self, route: Callable[[Exchange], None], *, takes_form_tickets: bool = False) -> None:
        """`takes_form_tickets` uses up the body of every form, so it is not for a port that passes requests on."""
        self._route, self._takes_form_tickets = route, takes_form_tickets
        self._handshakes = PendingConnections(MOST_HANDSHAKES)

    def serve(self, client: socket.socket, address: str) -> None:
        with self._handshakes.tracking(client, address):
            if (exchange := _read_head(client)) is None:
                return
            if self._takes_form_tickets:
                exchange.read_form_ticket()
        try:
            self._route(exchange)
        except Refusal as refusal:
            log(f"refused a request from {address}: {refusal}")
            if not exchange.is_answered:
                exchange.answer(refusal.status, str(refusal))
                with self._handshakes.tracking(client, address):
                    _linger(client)


def _read_head(client: socket.socket) -> Exchange | None:
    protocol = h11.Connection(h11.SERVER, max_incomplete_event_size=MOST_HEAD_BYTES)
    deadline = time.monotonic() + HEAD_SECONDS
    try:
        while (event := protocol.next_event()) is h11.NEED_DATA:
            client.settimeout(max(0.001, deadline - time.monotonic()))
            protocol.receive_data(client.recv(MOST_HEAD_BYTES))
    except h11.RemoteProtocolError:
        client.sendall(
            b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\nThis is not HTTP, or its headers are too long.\n"
        )
        _linger(client)
        return None
    client.settimeout(None)
    return Exchange(client, protocol, event) if isinstance(event, h11.Request) else None


def _linger(client: socket.socket) -> None:
    """Read and drop what a client still sends, since closing would reset the connection before it has the answer."""
    client.shutdown(socket.SHUT_WR)
    client.settimeout(LINGER_SECONDS)
    deadline = time.monotonic() + LINGER_SECONDS
    while time.monotonic() < deadline and client.recv(MOST_HEAD_BYTES):
        pass
