"""Answering on Jupyter's port while Jupyter cannot, so that the hub keeps the pod."""

import contextlib
import socket
import threading
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.report import log
from devpod_spawner.agent.common.sockets import listen_everywhere

# Anyone who can reach the proxy can read this, so it says nothing of the user.
PAGE = f"""Jupyter keeps failing in this pod. The pod and everything else in it are still running.

Connect with `devpodctl ssh` and read {paths.JUPYTER_LOG}.
`devpodctl ls` shows the error. A recent `pip install` is the usual cause.
Jupyter is tried again every half minute; this page then reloads by itself.
""".encode()
# The hub takes a 5xx answer for no answer.
HEAD = (
    "HTTP/1.1 424 Failed Dependency\r\nContent-Type: text/plain; charset=utf-8\r\n"
    f"Content-Length: {len(PAGE)}\r\nCache-Control: no-store\r\nRefresh: 15\r\nConnection: close\r\n\r\n"
).encode()


def jupyter_address(environment: Mapping[str, str]) -> tuple[str, int]:
    url = urlsplit(environment.get("JUPYTERHUB_SERVICE_URL", ""))
    return url.hostname or "127.0.0.1", url.port or 8888


@contextlib.contextmanager
def outage_page(environment: Mapping[str, str]) -> Iterator[None]:
    try:
        listener = listen_everywhere(jupyter_address(environment)[1])
    except OSError as error:
        log(f"cannot answer in Jupyter's place: {error}")
        yield
        return
    thread = threading.Thread(target=_serve, args=(listener,), daemon=True)
    thread.start()
    with listener:
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def _serve(listener: socket.socket) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        while True:
            threading.Thread(target=_answer, args=(listener.accept()[0],), daemon=True).start()


def _answer(connection: socket.socket) -> None:
    with connection, contextlib.suppress(OSError):
        connection.settimeout(2)
        request = connection.recv(65536)
        connection.sendall(HEAD if request.startswith(b"HEAD ") else HEAD + PAGE)
        # Closing with a request half read would reset the connection before the answer arrives.
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(65536):
            pass
