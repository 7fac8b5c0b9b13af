"""Serves the stand-in over HTTP."""

import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from . import api, control
from .messages import Refusal, Request, Response
from .oauth import OAuth
from .state import State


class Server(socketserver.ThreadingTCPServer):
    """Routes each request to OAuth, the API or the tests' commands."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], state: State) -> None:
        super().__init__(address, _Handler)
        self._state = state
        self._oauth = OAuth(state)
        self._control = control.Control(state)
        self._lock = threading.Lock()

    def answer(self, request: Request) -> Response:
        with self._lock:
            try:
                response = self._route(request)
            except Refusal as refusal:
                return refusal.response
            except (ValueError, TypeError) as error:
                return Response.json({"message": f"Bad request: {error}"}, 400)
            if request.method == "POST":
                self._state.save()
            return response

    def _route(self, request: Request) -> Response:
        if request.path.startswith(control.PREFIX):
            return self._run_command(request)
        self._state.requests[request.path] += 1
        if self._state.has_fault("outage", None):
            raise Refusal(503, "Service Unavailable")
        match request.method, request.path:
            case _, "/login/oauth/authorize":
                return self._oauth.authorize(request)
            case "POST", "/login/oauth/access_token":
                return self._oauth.access_token(request)
            case "GET", "/":
                return Response(
                    200, "A stand-in for GitHub. Sign in from the hub.\n", {"Content-Type": "text/plain"}
                )
            case "GET", path if path.startswith(api.PREFIX):
                return api.ApiCall(self._state, request).answer()
        raise Refusal(404, "Not Found")

    def _run_command(self, request: Request) -> Response:
        name = request.path.removeprefix(control.PREFIX)
        if name.startswith("_") or not hasattr(self._control, name):
            raise Refusal(404, "Not Found")
        # A page on another site cannot make the browser send this type.
        if request.headers.get_content_type() != "application/json":
            raise Refusal(415, "Send JSON.")
        return Response.json(getattr(self._control, name)(**request.fields))


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        target = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, target.path, dict(parse_qsl(target.query)), self.headers, body)
        response = self.server.answer(request)
        content = response.body.encode()
        self.send_response(response.status)
        for name, value in {**response.headers, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        self.log_message("%s %s %s", code, self.command, urlsplit(self.path).path)  # queries hold secrets
