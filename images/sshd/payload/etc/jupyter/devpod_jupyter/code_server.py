"""VS Code in the browser, at /code/: the image's code-server, behind Jupyter's login.

It listens on a Unix socket, so nothing outside the pod can reach it. The bytes are relayed here, because an image's own
Jupyter may lack jupyter-server-proxy.
"""

import asyncio
import contextlib
import html
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from jupyter_server.base.handlers import JupyterHandler
from tornado.iostream import StreamClosedError
from tornado.web import HTTPError, authenticated

from .marks import RUN

SOCKET = RUN / "code-server.sock"
LOG = RUN / "code-server.log"
START_SECONDS = 120
CHUNK_BYTES = 256 * 1024
HOP_HEADERS = {"Connection", "Content-Length", "Expect", "Keep-Alive", "Transfer-Encoding"}
NOT_INSTALLED = (
    "This pod's image has no code-server, which VS Code in the browser needs. Start the pod with an image that has it, "
    "or install it into ~/.local/bin and reload this page. VS Code on your own machine needs nothing in the image: "
    "run `devpodctl open vscode`."
)
PAGE = """<!DOCTYPE html><meta charset="utf-8"><title>VS Code cannot open</title>
<body style="font: 16px/1.5 sans-serif; max-width: 46em; margin: 4em auto; padding: 0 1em">
<h1>VS Code cannot open</h1><p style="white-space: pre-wrap; overflow-wrap: anywhere">{}</p>"""


class CannotStart(Exception):
    """Why there is no code-server to connect to, in words for the user."""


class CodeServer:
    """Starts code-server when it is first asked for, and again if it has ended. It outlives a restart of Jupyter."""

    def __init__(self):
        self._starting = asyncio.Lock()
        self._process = None

    async def connect(self):
        async with self._starting:
            started_at = None
            while True:
                with contextlib.suppress(FileNotFoundError, ConnectionError):
                    if started_at is None or await _has_routes():
                        return await asyncio.open_unix_connection(SOCKET)
                has_ended = not self._process or self._process.poll() is not None
                if started_at is None:
                    started_at = time.monotonic()
                    if has_ended:
                        self._process = _start()
                elif has_ended:
                    said = LOG.read_text(errors="replace")[-2000:]
                    raise CannotStart(
                        f"code-server ended as it started. Reload to try again. It said:\n\n{said}"
                    )
                elif time.monotonic() - started_at > START_SECONDS:
                    raise CannotStart(f"code-server is still starting. Reload to wait longer, or read {LOG}.")
                await asyncio.sleep(0.1)


async def _has_routes():
    """Whether code-server is ready. It listens before it has any routes, and answers 404 meanwhile."""
    reader, writer = await asyncio.open_unix_connection(SOCKET)
    with contextlib.closing(writer):
        writer.write(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
        status = await reader.readline()
    return bool(status) and b" 404 " not in status


def _start():
    home = Path.home()
    program = shutil.which("code-server", path=f"{os.environ['PATH']}:{home}/.local/bin")
    if not program:
        raise CannotStart(NOT_INSTALLED)
    options = {
        "auth": "none",
        "socket": SOCKET,
        "socket-mode": "600",
        # In place of the user's own, whose address and certificate are for running it by hand.
        "config": RUN / "code-server.yaml",
        # It would be in the home, where each of the user's pods would take it from the others.
        "session-socket": RUN / "code-server-session.sock",
        # conda-forge's script would choose a folder of the image. agent/init/editor_extension.py names this one too.
        "extensions-dir": home / ".local/share/code-server/extensions",
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    try:
        with LOG.open("w") as log:
            return subprocess.Popen(
                [program, *arguments, "--disable-telemetry", "--disable-update-check", home],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=home,
                start_new_session=True,
            )
    except OSError as error:
        raise CannotStart(f"{program} cannot be run: {error.strerror}.") from error


class CodeHandler(JupyterHandler):
    """Passes one request of the pod's owner, or one WebSocket, on to code-server."""

    def initialize(self, server):
        self._server = server

    def check_xsrf_cookie(self):
        """Check nothing, since VS Code cannot send Jupyter's token. `_is_from_another_site` takes its place."""

    def _is_from_another_site(self):
        # Other users' subdomains are "same-site", so their pages' requests carry this user's cookies.
        headers = self.request.headers
        is_link = self.request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        is_foreign = headers.get("Sec-Fetch-Site") in ("same-site", "cross-site") and not is_link
        return is_foreign or not self.check_origin()

    @authenticated
    async def get(self, _path):
        if self._is_from_another_site():
            raise HTTPError(403)
        target = self.request.uri.removeprefix(f"{self.base_url}code")
        if not target.startswith("/"):
            self.redirect(f"{self.base_url}code/{target}")
            return
        try:
            reader, writer = await self._server.connect()
        except CannotStart as problem:
            self.set_status(424)
            self.finish(PAGE.format(html.escape(str(problem))))
            return
        with contextlib.closing(writer):
            writer.write(self._head(target) + self.request.body)
            try:
                head = await reader.readuntil(b"\r\n\r\n")
            except (OSError, asyncio.IncompleteReadError) as error:
                raise HTTPError(502, "code-server gave no answer. Reload the page.") from error
            with contextlib.closing(self.detach()) as browser:
                await _relay(head, reader, writer, browser)

    head = post = put = patch = delete = options = get

    def _head(self, target):
        request = self.request
        headers = [(name, value) for name, value in request.headers.get_all() if name not in HOP_HEADERS]
        headers.append(("Connection", "Upgrade" if "Upgrade" in request.headers else "close"))
        headers.append(("Content-Length", len(request.body)))
        lines = [
            f"{request.method} {target} {request.version}",
            *(f"{name}: {value}" for name, value in headers),
        ]
        return "\r\n".join([*lines, "", ""]).encode("latin-1")


async def _relay(head, reader, writer, browser):
    """Pass code-server's answer to the browser, and a WebSocket's bytes both ways.

    Nothing else is read any further: the proxy's next request on this connection may be anyone's.
    """
    is_websocket = head.split()[1] == b"101"
    status, *headers = head.rstrip().split(b"\r\n")
    headers = [line for line in headers if not line.lower().startswith((b"connection:", b"keep-alive:"))]
    headers.append(b"Connection: Upgrade" if is_websocket else b"Connection: close")
    headers.append(b"Content-Security-Policy: frame-ancestors 'self'")

    async def upload():
        with contextlib.closing(writer), contextlib.suppress(OSError, StreamClosedError):
            while True:
                writer.write(await browser.read_bytes(CHUNK_BYTES, partial=True))
                await writer.drain()

    uploading = asyncio.ensure_future(upload()) if is_websocket else None
    with contextlib.suppress(OSError, StreamClosedError):
        await browser.write(b"\r\n".join([status, *headers, b"", b""]))
        while chunk := await reader.read(CHUNK_BYTES):
            await browser.write(chunk)
    if uploading:
        uploading.cancel()


def load(server):
    route = re.escape(server.base_url) + "code(/.*|)"
    server.web_app.add_handlers(".*", [(route, CodeHandler, {"server": CodeServer()})])
