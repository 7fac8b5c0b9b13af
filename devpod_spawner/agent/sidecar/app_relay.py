"""Passing one request on to an app in the pod, and its answer back, both as they come."""

import contextlib
import socket
import threading
from http import HTTPStatus

import h11

from devpod_spawner.agent.common.http_port import Exchange
from devpod_spawner.agent.common.sockets import hang_up
from devpod_spawner.agent.common.tickets import Refusal

CHUNK_BYTES = 32 * 1024
CONNECT_SECONDS = 10
FOR_ONE_HOP = ("connection", "keep-alive", "expect", "upgrade")


def connect_to_app(port: int) -> socket.socket:
    for address in ("127.0.0.1", "::1"):
        with contextlib.suppress(OSError):
            app = socket.create_connection((address, port), CONNECT_SECONDS)
            app.settimeout(None)
            app.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return app
    message = f"Nothing listens on port {port} of the pod. Ask its owner to start the app, then reload."
    raise Refusal(HTTPStatus.BAD_GATEWAY, message)


def relay_to_app(
    exchange: Exchange, app: socket.socket, target: str, headers: list[tuple[str, str]], prefix: str
) -> None:
    """Relay until the answer ends, or for a WebSocket until either side hangs up."""
    is_websocket = exchange.header("upgrade").lower() == "websocket"
    hop = [("connection", "upgrade"), ("upgrade", "websocket")] if is_websocket else [("connection", "close")]
    passed_on = [(name, value) for name, value in headers if name not in FOR_ONE_HOP]
    encoded = [(name.encode(), value.encode("latin-1")) for name, value in passed_on + hop]
    protocol, is_upgraded = h11.Connection(h11.CLIENT), threading.Event()
    try:
        request = h11.Request(method=exchange.method, target=target, headers=encoded)
    except h11.LocalProtocolError as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"This request cannot be passed on: {error}.") from None
    app.sendall(protocol.send(request) or b"")
    upload = threading.Thread(target=_upload, args=(exchange, app, is_upgraded), daemon=True)
    upload.start()
    try:
        response = _read_response(protocol, app)
        if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            is_upgraded.set()
        exchange.client.sendall(_head(response, prefix) + protocol.trailing_data[0])
        while chunk := app.recv(CHUNK_BYTES):
            exchange.client.sendall(chunk)
    except h11.RemoteProtocolError:
        exchange.answer(HTTPStatus.BAD_GATEWAY, "The app hung up, or does not speak plain HTTP.")
    finally:
        hang_up(app)
        with contextlib.suppress(OSError):
            exchange.client.shutdown(socket.SHUT_WR)
        # Closing while the client still sends would reset the connection, and lose the answer.
        upload.join(CONNECT_SECONDS)
        hang_up(exchange.client)
        upload.join()


def _upload(exchange: Exchange, app: socket.socket, is_upgraded: threading.Event) -> None:
    def send(data: bytes) -> None:
        with contextlib.suppress(OSError):  # an app may answer, and hang up, before it has read it all
            app.sendall(data)

    is_chunked = bool(exchange.header("transfer-encoding"))
    with contextlib.suppress(OSError):
        while chunk := exchange.read(CHUNK_BYTES):
            send(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        if is_chunked:
            send(b"0\r\n\r\n")
        exchange.client.settimeout(None)
        # Reading on also tells when the guest has left an answer that never ends.
        while chunk := exchange.client.recv(CHUNK_BYTES):
            if is_upgraded.is_set():
                send(chunk)
    hang_up(app)


def _read_response(protocol: h11.Connection, app: socket.socket) -> h11.Response | h11.InformationalResponse:
    while True:
        event = protocol.next_event()
        if event is h11.NEED_DATA:
            protocol.receive_data(app.recv(CHUNK_BYTES))
        elif isinstance(event, h11.Response) or (
            isinstance(event, h11.InformationalResponse)
            and event.status_code == HTTPStatus.SWITCHING_PROTOCOLS
        ):
            return event


def _head(response: h11.Response | h11.InformationalResponse, prefix: str) -> bytes:
    """The answer's head. Its body keeps the app's own framing."""
    connection = b"upgrade" if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS else b"close"
    lines = [b"HTTP/1.1 %d %b" % (response.status_code, response.reason), b"connection: " + connection]
    for name, value in response.headers:
        is_apps_root = (
            name == b"location" and value[:1] == b"/" and not value.startswith((b"//", prefix.encode()))
        )
        if name not in (b"connection", b"keep-alive"):
            lines.append(b"%b: %b" % (name, prefix.encode() + value[1:] if is_apps_root else value))
    return b"\r\n".join([*lines, b"", b""])
