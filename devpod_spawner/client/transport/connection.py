"""HTTP requests, by http.client, on a connection that may then become a tunnel or a WebSocket."""

from __future__ import annotations

import io
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from urllib.parse import quote, urlsplit

from ... import __version__
from .tls import TlsStream

_BUFFER_BYTES = 64 * 1024
_CUT = "the connection closed early"


class Connection:
    """An open connection. http.client takes it for its socket, and so works through any layers of TLS."""

    def __init__(self, opened: socket.socket) -> None:
        self.socket = opened
        self._sender: socket.socket | TlsStream = opened
        self._raw = opened.makefile("rb", 0)
        self.reader: io.BufferedIOBase = _Reader(self._raw, _BUFFER_BYTES)

    def start_tls(self, host: str, ca_file: str | None) -> None:
        self._sender = TlsStream(self._sender, host, ca_file)
        self.reader = _Reader(self._sender, _BUFFER_BYTES)

    def request(
        self, method: str, url: str, headers: dict[str, str], body: Iterable[bytes] = (), size: int = 0
    ) -> Response:
        parts = urlsplit(url)
        target = quote(parts.path or "/", safe="/%@~+") + (f"?{parts.query}" if parts.query else "")
        headers = {"Host": parts.netloc, "User-Agent": f"devpodctl/{__version__}", **headers}
        if method in ("GET", "HEAD"):
            return self.send(method, target, headers)
        return self.send(method, target, headers | {"Content-Length": str(size)}, body)

    def send(
        self, method: str, target: str, headers: dict[str, str], body: Iterable[bytes] | None = None
    ) -> Response:
        """Send a request with just these headers, and read the head of its final answer."""
        writer = HTTPConnection("")
        writer.sock = self
        try:
            with suppress(ConnectionError):  # a server that refuses an upload hangs up, but says why first
                writer.request(method, target, body, headers)
        except (ValueError, HTTPException):  # whose text may quote a token
            raise ConnectionError("the request holds characters that HTTP cannot carry") from None
        while (response := Response(self, method)).status in (102, 103):
            pass
        return response

    def sendall(self, data: bytes) -> None:
        self._sender.sendall(data)

    def makefile(self, _mode: str) -> io.BufferedIOBase:
        return self.reader

    def close(self) -> None:
        self._raw.close()
        self.socket.close()


class _Reader(io.BufferedReader):
    """The buffer that all answers on a connection, and then a WebSocket, are read from."""

    def readline(self, size: int | None = -1, /) -> bytes:
        # http.client would take an answer that is cut among its headers for a whole one with no body.
        if not (line := super().readline(size)).endswith(b"\n"):
            raise ConnectionError(_CUT)
        return line

    def close(self) -> None:
        """Do nothing: each answer closes its reader, but the connection goes on."""

    flush = close


class Response(HTTPResponse):
    """An answer whose head has been read. Anything malformed or cut short raises ConnectionError."""

    def __init__(self, connection: Connection, method: str) -> None:
        super().__init__(connection, method=method)  # type: ignore[arg-type]
        with _as_connection_error():
            self.begin()
            if self.length is None and not self.chunked and "content-length" in self.headers:
                raise HTTPException

    def pieces(self) -> Iterator[bytes]:
        """The body, as it arrives."""
        with _as_connection_error():
            yield from iter(lambda: self.read1(_BUFFER_BYTES), b"")
        if self.length:
            raise ConnectionError(_CUT)

    def body(self, limit: int) -> bytes:
        whole = bytearray()
        for piece in self.pieces():
            whole += piece
            if len(whole) > limit:
                raise ConnectionError("the answer was too large")
        return bytes(whole)

    def explanation(self) -> str:
        """The line of text with which a pod refuses a request. A proxy's HTML page is of no use."""
        if self.headers.get("content-type", "").startswith("text/plain"):
            with suppress(OSError):
                return self.body(4096).decode(errors="replace").strip()
        return ""


@contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except HTTPException as error:
        raise ConnectionError(
            _CUT if isinstance(error, IncompleteRead) else "the answer was not HTTP"
        ) from error
