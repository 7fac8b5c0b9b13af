"""A reverse proxy before a registry, which can be as slow or as busy as a public one, repository by repository.

`PUT /faults/REPOSITORY` with a `Fault` as JSON sets how it behaves, and `GET /sent/REPOSITORY` says how many
bytes it has passed on.
"""

import http.client
import json
import re
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_REPOSITORY = re.compile(r"/v2/(.+)/(manifests|blobs)/")
_CHUNK = 64 * 1024
_ERROR_CODES = {429: "TOOMANYREQUESTS", 503: "UNAVAILABLE"}


@dataclass(frozen=True)
class Fault:
    """How the front treats the requests for one repository. The default is to pass them on."""

    status: int | None = None
    """Answer with this, such as 429 or 503."""
    reset: bool = False
    """Reset the connection."""
    bytes_per_second: int | None = None


class Front(ThreadingHTTPServer):
    """The reverse proxy, which serves in the background from the moment that it is made."""

    def __init__(self, address: tuple[str, int], registry: tuple[str, int]) -> None:
        super().__init__(address, _Handler)
        self.registry = registry
        self.faults: dict[str, Fault] = {}
        self.sent: Counter[str] = Counter()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Front

    def do_PUT(self) -> None:
        fault = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.faults[self.path.removeprefix("/faults/")] = Fault(**fault)
        self._answer(200, {})

    def do_GET(self) -> None:
        if self.path.startswith("/sent/"):
            self._answer(200, self.server.sent[self.path.removeprefix("/sent/")])
            return
        repository = found[1] if (found := _REPOSITORY.match(self.path)) else ""
        fault = self.server.faults.get(repository, Fault())
        if fault.reset:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif fault.status:
            code, phrase = _ERROR_CODES.get(fault.status, "UNKNOWN"), HTTPStatus(fault.status).phrase
            self._answer(fault.status, {"errors": [{"code": code, "message": phrase}]})
        else:
            with suppress(ConnectionError):  # a node gives up the pull of a deleted pod
                self._pass_on(repository)

    do_HEAD = do_GET

    def _pass_on(self, repository: str) -> None:
        with closing(http.client.HTTPConnection(*self.server.registry)) as registry:
            registry.request(self.command, self.path, headers=dict(self.headers))
            response = registry.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            due = time.monotonic()
            while chunk := response.read(_CHUNK):
                # Read anew, so that a download speeds up once its fault is lifted.
                if rate := self.server.faults.get(repository, Fault()).bytes_per_second:
                    # By the clock, or each pause's overshoot would lower the rate.
                    due += len(chunk) / rate
                    time.sleep(max(0, due - time.monotonic()))
                else:
                    due = time.monotonic()
                self.server.sent[repository] += len(chunk)
                self.wfile.write(chunk)

    def _answer(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
