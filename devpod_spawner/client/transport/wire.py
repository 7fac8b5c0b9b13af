"""One HTTP/1.1 exchange on a connection that may then become a tunnel or a WebSocket.

http.client takes longer to import than the rest of the ProxyCommand takes to run.
"""

from __future__ import annotations

import io
import socket
from contextlib import suppress
from urllib.parse import quote, urlsplit

from ... import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from .tls import TlsStream

_BUFFER_BYTES = 64 * 1024
_MAX_HEADERS = 200


class Connection:
    def __init__(self, opened: socket.socket) -> None:
        self.socket = opened
        self.sender: socket.socket | TlsStream = opened
        self.reader: io.BufferedIOBase = io.BufferedReader(opened.makefile("rb", 0), _BUFFER_BYTES)

    def start_tls(self, host: str, ca_file: str | None) -> None:
        from .tls import TlsStream

        self.reader.close()
        self.sender = TlsStream(self.sender, host, ca_file)
        self.reader = io.BufferedReader(self.sender, _BUFFER_BYTES)

    def ask(
        self, method: str, url: str, headers: dict[str, str], body: Iterable[bytes] = (), size: int = 0
    ) -> Response:
        parts = urlsplit(url)
        target = quote(parts.path or "/", safe="/%@~+") + (f"?{parts.query}" if parts.query else "")
        headers = {"Host": parts.netloc, "User-Agent": f"devpodctl/{__version__}", **headers}
        if method not in ("GET", "HEAD"):
            headers["Content-Length"] = str(size)
        return self.request(method, target, headers, body)

    def request(
        self, method: str, target: str, headers: dict[str, str], body: Iterable[bytes] = ()
    ) -> Response:
        lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        if not all(line.isascii() and line.isprintable() for line in lines):
            raise ConnectionError("the request holds characters that HTTP cannot carry")
        pieces = iter(body)
        with suppress(ConnectionError):  # a server that refuses an upload hangs up, but says why first
            self.sender.sendall("\r\n".join([*lines, "", ""]).encode() + next(pieces, b""))
            for piece in pieces:
                self.sender.sendall(piece)
        response = Response(self.reader)
        while response.status in (100, 102, 103):
            response = Response(self.reader)
        return response

    def close(self) -> None:
        self.reader.close()
        self.socket.close()


class Response:
    """Anything malformed or cut short raises ConnectionError."""

    def __init__(self, reader: io.BufferedIOBase) -> None:
        self._reader = reader
        version, _, rest = self._line().partition(" ")
        if not version.startswith("HTTP/1."):
            raise ConnectionError("the answer was not HTTP")
        self.status = _number(rest[:3], 10)
        self.headers: dict[str, str] = {}
        for _count in range(_MAX_HEADERS):
            name, colon, value = self._line().partition(":")
            if not colon:
                return
            self.headers[name.lower()] = value.strip()
        raise ConnectionError("the answer had too many headers")

    @property
    def leaves_connection_open(self) -> bool:
        """After `pieces`, which would leave the trailer of a chunked body unread."""
        is_sized = "content-length" in self.headers and "transfer-encoding" not in self.headers
        return is_sized and "close" not in self.headers.get("connection", "").lower()

    def pieces(self) -> Iterator[bytes]:
        """The body, as it arrives."""
        if self.status in (204, 304):
            return
        if "chunked" in self.headers.get("transfer-encoding", "").lower():
            while size := _number(self._line().partition(";")[0], 16):
                yield from self._exactly(size)
                self._line()
        elif "content-length" in self.headers:
            yield from self._exactly(_number(self.headers["content-length"], 10))
        else:
            yield from iter(self._reader.read1, b"")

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

    def _exactly(self, size: int) -> Iterator[bytes]:
        while size:
            piece = self._reader.read1(min(size, _BUFFER_BYTES))
            if not piece:
                raise ConnectionError("the connection closed early")
            size -= len(piece)
            yield piece

    def _line(self) -> str:
        line = self._reader.readline(_BUFFER_BYTES)
        if not line.endswith(b"\n"):
            raise ConnectionError("the connection closed early")
        return line.decode("latin-1").strip()


def _number(text: str, base: int) -> int:
    try:
        if (number := int(text, base)) >= 0:
            return number
    except ValueError:
        pass
    raise ConnectionError("the answer was not HTTP")
