"""Listening on TCP ports and Unix sockets, and passing descriptors between containers."""

import array
import contextlib
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from devpod_spawner.agent.common.report import log

PLAIN_PORT = 2222
AGENT_PORT = 2223
# A peer that has taken nothing for this long is gone, and would hold its place for ever.
DEAD_PEER_MILLISECONDS = 15 * 60 * 1000
MESSAGE_BYTES = 64 * 1024


def listen_everywhere(port: int) -> socket.socket:
    if socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=socket.SOMAXCONN
        )
    return socket.create_server(("", port), backlog=socket.SOMAXCONN)


def serve_in_background(listener: socket.socket, handle: Callable[[socket.socket, str], None]) -> None:
    """Call `handle` with each TCP connection and its peer's address, in a thread of its own."""

    def serve(connection: socket.socket, address: tuple[str, int]) -> None:
        with connection, contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, DEAD_PEER_MILLISECONDS)
            handle(connection, address[0])

    def accept() -> None:
        threading.Thread(target=serve, args=listener.accept(), daemon=True).start()

    _keep_accepting(accept, "a connection was dropped")


def serve_locally(path: Path, handle: Callable[[socket.socket], None], failure: str) -> None:
    """Call `handle` with each connection to a Unix socket, one at a time. `failure` begins an error's log line."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(str(path))
    listener.listen(socket.SOMAXCONN)

    def accept() -> None:
        with listener.accept()[0] as connection:
            handle(connection)

    _keep_accepting(accept, failure)


def _keep_accepting(accept: Callable[[], None], failure: str) -> None:
    def loop() -> None:
        while True:
            try:
                accept()
            except (OSError, RuntimeError) as error:
                log(f"{failure}: {error}")
                time.sleep(0.1)  # out of threads, processes or descriptors, most likely

    threading.Thread(target=loop, daemon=True).start()


def receive_descriptors(connection: socket.socket, most: int) -> tuple[str, list[int]]:
    """One message and its descriptors, which no program that another thread starts can inherit."""
    descriptors = array.array("i")
    # socket.recv_fds drops its flags.
    message, ancillary, _, _ = connection.recvmsg(
        MESSAGE_BYTES, socket.CMSG_LEN(most * descriptors.itemsize), socket.MSG_CMSG_CLOEXEC
    )
    for _, _, data in ancillary:
        descriptors.frombytes(data)
    return message.decode(errors="replace"), list(descriptors)


def hang_up(connection: socket.socket) -> None:
    """End the connection for every thread and process that holds it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
