"""Putting together the saves and uploads that the lab extension's parts.js sends in parts.

The last part is the body of the page's own request, so Jupyter checks and handles that as it does any other.
The earlier parts wait in memory, where Jupyter would hold the whole body too.
"""

import json
import re
import time

from jupyter_server.base.handlers import APIHandler
from tornado.ioloop import PeriodicCallback
from tornado.web import HTTPError, OutputTransform, authenticated

HEADER = "X-Devpod-Parts"
MOST_BYTES = 512 * 2**20  # as Jupyter's own limit on a body
MOST_BODIES = 1000
KEPT_SECONDS = 300
_bodies = {}


class Body:
    """The beginning of one request's body and then, in case it is lost on the way, the answer."""

    def __init__(self):
        self.data = bytearray()
        self.is_used = False
        self.answer = None
        self.touched = time.monotonic()


class PartsHandler(APIHandler):
    """Takes a part, and tells how far a body has come."""

    @authenticated
    def get(self, name):
        self._tell(_bodies.get(name) or Body())

    @authenticated
    def put(self, name):
        offset, part = self.get_query_argument("offset"), self.request.body
        body = _bodies[name] = _bodies.pop(name, None) or Body()  # now the newest
        body.touched = time.monotonic()
        if len(body.data) + len(part) > MOST_BYTES:
            del _bodies[name]
            raise HTTPError(400, "Jupyter saves at most 512 MiB at once. Use devpodctl cp.")
        if offset == str(len(body.data)) and not body.is_used:
            body.data += part
        _drop_oldest()
        self._tell(body)

    def _tell(self, body):
        self.set_header("Cache-Control", "no-store")
        self.finish(json.dumps({"received": len(body.data), "used": body.is_used, "answer": body.answer}))


class JoinParts(OutputTransform):
    """Puts the earlier parts before a request's own body, and keeps the answer.

    Tornado makes a transform when a request has arrived, just before its handler runs.
    """

    def __init__(self, request):
        self._body = None
        if HEADER not in request.headers:
            return
        name, _, offset = request.headers[HEADER].partition(" ")
        body = _bodies.get(name)
        if body and not body.is_used and offset == str(len(body.data)):
            request.body = bytes(body.data) + request.body
            self._body, body.data, body.is_used = body, bytearray(), True
        else:
            # No JSON, so it is refused. With no body at all, Jupyter would empty the file.
            request.body = b"Parts are missing."

    def transform_first_chunk(self, status_code, headers, chunk, finishing):
        if self._body:
            headers[HEADER] = "joined"
            self._body.answer = {"status": status_code, "text": chunk.decode(errors="replace")}
            self._body.touched = time.monotonic()
        return status_code, headers, chunk


def load(server):
    route = re.escape(server.base_url) + "api/devpod-parts/([0-9a-f]{32})"
    server.web_app.add_handlers(".*", [(route, PartsHandler)])
    server.web_app.transforms.insert(0, JoinParts)  # before any compression
    PeriodicCallback(_drop_stale, 60_000).start()


def _drop_oldest():
    while len(_bodies) > MOST_BODIES or sum(len(body.data) for body in _bodies.values()) > MOST_BYTES:
        del _bodies[next(iter(_bodies))]


def _drop_stale():
    for name, body in list(_bodies.items()):
        if time.monotonic() - body.touched > KEPT_SECONDS:
            del _bodies[name]
