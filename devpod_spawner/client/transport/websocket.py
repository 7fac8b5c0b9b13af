"""A WebSocket client (RFC 6455) for a stream of bytes, on a blocking socket."""

import base64
import hashlib
import os
import queue
import threading
from collections.abc import Iterator
from contextlib import suppress

from ..errors import DevPodError, Unreachable, cause_of
from .connection import Connection, Response
from .masking import mask
from .network import connect

MAX_FRAME_BYTES = 1024 * 1024
# Load balancers commonly drop a connection after 60 s of silence, and some after 30.
PING_SECONDS = 20.0
_ACCEPT_SALT = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_BINARY, _CLOSE, _PING, _PONG = 0x2, 0x8, 0x9, 0xA


class WebSocket:
    """An open WebSocket. One thread may iterate over `received` while another calls `send`."""

    def __init__(
        self,
        url: str,
        headers: dict[str, str],
        ca_file: str | None,
        timeout: float,
        opened: Connection | None = None,
    ) -> None:
        self._connection = opened or connect(url, ca_file, timeout)
        try:
            _upgrade(self._connection, url, headers)
        except BaseException:
            self._connection.close()
            raise
        self._connection.socket.settimeout(None)
        self._sending = threading.Lock()
        self._pings: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def limit_waits(self, seconds: float) -> None:
        """Set a time-out, for a short exchange. A session has none, since it may be silent for days."""
        self._connection.socket.settimeout(seconds)

    def close(self) -> None:
        with suppress(OSError):
            self.send_close()
        self._connection.close()

    def send(self, data: bytes | memoryview) -> None:
        self._send_frame(_BINARY, data)

    def send_close(self) -> None:
        self._send_frame(_CLOSE, (1000).to_bytes(2, "big"))

    def received(self) -> Iterator[bytes]:
        """Yield the bytes that arrive until the peer closes. Raises OSError if the connection is lost."""
        while True:
            first, second = self._read(2)
            opcode, size = first & 0x0F, second & 0x7F
            if first & 0x70 or second & 0x80 or (opcode >= _CLOSE and size > 125):
                raise ConnectionError("the peer broke the WebSocket protocol")
            if size >= 126:
                size = int.from_bytes(self._read(2 if size == 126 else 8), "big")
            if opcode < _CLOSE:
                for start in range(0, size, MAX_FRAME_BYTES):
                    yield self._read(min(size - start, MAX_FRAME_BYTES))
                continue
            payload = self._read(size)
            if opcode == _CLOSE:
                return
            if opcode == _PING:
                # Answered from another thread: waiting here for a blocked upload would stall the download.
                self._pings.put(payload)

    def _read(self, size: int) -> bytes:
        data = self._connection.reader.read(size)
        if len(data) < size:
            raise ConnectionError("the connection closed")
        return data

    def _send_frame(self, opcode: int, payload: bytes | memoryview) -> None:
        size, key = len(payload), os.urandom(4)
        if size < 126:
            length = bytes([0x80 | size])
        elif size < 65536:
            length = b"\xfe" + size.to_bytes(2, "big")
        else:
            length = b"\xff" + size.to_bytes(8, "big")
        frame = b"".join([bytes([0x80 | opcode]), length, key, mask(payload, key)])
        with self._sending:
            self._connection.sendall(frame)

    def _keep_alive(self) -> None:
        with suppress(OSError):
            while True:
                try:
                    self._send_frame(_PONG, self._pings.get(timeout=PING_SECONDS))
                except queue.Empty:
                    self._send_frame(_PING, b"")


def _upgrade(connection: Connection, url: str, headers: dict[str, str]) -> None:
    nonce = base64.b64encode(os.urandom(16))
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": nonce.decode(),
    }
    try:
        response = connection.request("GET", url, upgrade | headers)
    except OSError as error:
        raise Unreachable(f"The pod's SSH server did not answer: {cause_of(error)}.") from error
    if response.status != 101:
        raise _refusal(response)
    expected = base64.b64encode(hashlib.sha1(nonce + _ACCEPT_SALT, usedforsecurity=False).digest()).decode()
    if response.headers.get("sec-websocket-accept") != expected:
        raise DevPodError("Something on the way to the pod garbled the WebSocket handshake.", "bad_answer")


def _refusal(response: Response) -> DevPodError:
    detail = response.explanation()
    if response.status in (401, 403):
        return DevPodError(f"The pod refused the connection ({response.status}). {detail}".strip(), "refused")
    detail = detail or "If this lasts, a proxy on the way may not pass WebSockets."
    return Unreachable(f"The pod's SSH server did not take the connection ({response.status}). {detail}")
