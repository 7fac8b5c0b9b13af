"""`devpodctl proxy`: the ProxyCommand, which joins ssh's pipes to a pod's WebSocket."""

import io
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..config import Config, find_login
from ..errors import DevPodError, Unreachable, cause_of
from ..names import pod_of
from ..text import printable, say
from ..transport.hub import Hub
from ..transport.websocket import MAX_FRAME_BYTES, WebSocket
from . import disconnects
from .tickets import get_ticket

USAGE = "Usage: devpodctl proxy [--hub URL] [--config-dir FOLDER] [--ca-file FILE] HOST"
# A new pod's route, or a restarted sidecar, takes a moment to answer.
_ROUTE_SECONDS = 15.0
_GOODBYE_SECONDS = 2.0
# After a logout, sshd may close a moment before ssh does.
_LOGOUT_SECONDS = 0.2
_HUB_SECONDS = 3.0
_BULK_BYTES = 32 * 1024
_STDIN, _STDOUT = 0, 1


def run(arguments: list[str]) -> int:
    words = arguments[1:]
    options = dict(zip(words[:-1:2], words[1::2], strict=False))
    if (
        len(words) % 2 == 0
        or words[-1].startswith("-")
        or options.keys() - {"--hub", "--config-dir", "--ca-file"}
    ):
        say(USAGE)
        return 2
    if "--config-dir" in options:
        os.environ["DEVPOD_CONFIG_DIR"] = options["--config-dir"]
    try:
        login = find_login(options.get("--hub"))
        login.ca_file = options.get("--ca-file", login.ca_file)
        # Windows runs the command with no shell, so the quotes around the host arrive too.
        pod = pod_of(words[-1].strip("'"))
        relay(_open(Hub(login), pod), lambda: disconnects.why_closed(Hub(login, _HUB_SECONDS), pod))
    except DevPodError as error:
        _say_beside_ssh(f"devpodctl: {error.message}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _open(hub: Hub, pod: str) -> WebSocket:
    auto_start, deadline = Config().auto_start, None
    hub.keep_connection()  # the WebSocket is then spared the round trips of TCP, a proxy and TLS
    while True:
        url, ticket = get_ticket(hub, pod, auto_start=auto_start, report=say)
        auto_start = False  # a pod that fails between ticket and handshake is not started again
        deadline = deadline or time.monotonic() + _ROUTE_SECONDS
        headers = {"X-Devpod-Ticket": ticket}
        if kept := hub.take_connection(url):
            with suppress(Unreachable):  # something on the way may take only one request on each
                return WebSocket(url, headers, hub.login.ca_file, hub.timeout, kept)
        try:
            return WebSocket(url, headers, hub.login.ca_file, hub.timeout)
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def relay(websocket: WebSocket, why_closed: Callable[[], str | None]) -> None:
    """Copy between ssh's pipes and the WebSocket. An end that ssh did not ask for is explained while ssh waits."""
    hung_up, downloaded = threading.Event(), threading.Event()
    threading.Thread(target=_upload, args=(websocket, hung_up, downloaded), daemon=True).start()
    lost = None
    try:
        _download(websocket)
    except OSError as error:
        lost = f"The connection to the pod was lost: {cause_of(error)}."
    downloaded.set()
    if not hung_up.wait(_LOGOUT_SECONDS) and (cause := why_closed() or lost):
        raise Unreachable(cause)


def _say_beside_ssh(message: str) -> None:
    """Print a message to a terminal that ssh may have in raw mode, where a line feed needs a return too."""
    if sys.stderr.isatty():
        print("", *map(printable, message.split("\n")), "", sep="\r\n", end="", file=sys.stderr, flush=True)
    else:
        say(message)


def _download(websocket: WebSocket) -> None:
    widened = False
    for data in websocket.received():
        if not widened and len(data) >= _BULK_BYTES:
            widened = True
            _widen(_STDOUT)
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(_STDOUT, rest) :]
        except OSError:  # ssh has gone
            return


def _upload(websocket: WebSocket, hung_up: threading.Event, downloaded: threading.Event) -> None:
    # os.read would have the kernel map and clear fresh memory for every frame.
    stdin, space = io.FileIO(_STDIN, closefd=False), memoryview(bytearray(_BULK_BYTES))
    with suppress(OSError):  # the download notices a lost connection, and says so
        while size := stdin.readinto(space):
            websocket.send(space[:size])
            if size == len(space) == _BULK_BYTES:
                space = memoryview(bytearray(MAX_FRAME_BYTES))
                _widen(_STDIN)
        hung_up.set()
        websocket.send_close()
    if not downloaded.wait(_GOODBYE_SECONDS) or hung_up.is_set():
        os._exit(0 if hung_up.is_set() else 1)


def _widen(pipe: int) -> None:
    """Enlarge a pipe, for larger frames. Linux rations large pipes, so quiet sessions keep small ones."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MAX_FRAME_BYTES)
