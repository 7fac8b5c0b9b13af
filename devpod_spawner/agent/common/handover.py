"""Passing an SSH connection from the sidecar to the user's container, as descriptors over a Unix socket."""

import re
import socket
from collections.abc import Callable, Sequence

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.sockets import receive_descriptors, serve_locally

FINGERPRINT = re.compile(r"SHA256:[A-Za-z0-9+/]{43}")
TIMEOUT_SECONDS = 5


def hand_over(connection: socket.socket, log: socket.socket, fingerprints: Sequence[str]) -> None:
    """Have the container's first process start an sshd on `connection`, or raise OSError."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as init:
        init.settimeout(TIMEOUT_SECONDS)
        init.connect(str(paths.INIT_SOCKET))
        message = " ".join(["keys", *fingerprints]).encode()
        socket.send_fds(init, [message], [connection.fileno(), log.fileno()])
        if not init.recv(1):
            raise ConnectionResetError("the container could not start sshd")


def take_handovers(start_sshd: Callable[[int, int, list[str]], None]) -> None:
    """In the background, call `start_sshd` with each connection, its log and its keys' fingerprints."""

    def take(sidecar: socket.socket) -> None:
        sidecar.settimeout(TIMEOUT_SECONDS)
        message, descriptors = receive_descriptors(sidecar, 2)
        try:
            if len(descriptors) != 2:
                raise ConnectionResetError("the sidecar sent no connection")
            start_sshd(descriptors[0], descriptors[1], FINGERPRINT.findall(message))
        finally:
            for descriptor in descriptors:
                socket.close(descriptor)
        sidecar.send(b"+")

    serve_locally(paths.INIT_SOCKET, take, "an SSH connection was dropped")
