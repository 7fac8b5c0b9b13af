"""Passing a connection from the sidecar to the launcher, as descriptors over a Unix socket."""

import array
import re
import socket
from collections.abc import Sequence
from typing import NamedTuple

from devpod_spawner.agent.common import paths

FINGERPRINT = re.compile(r"SHA256:[A-Za-z0-9+/]{43}")
MESSAGE_BYTES = 64 * 1024
TIMEOUT_SECONDS = 5


class Handover(NamedTuple):
    connection: int
    log: int
    fingerprints: list[str]


def hand_over(connection: socket.socket, log: socket.socket, fingerprints: Sequence[str]) -> None:
    """Raises OSError unless the launcher has started an sshd on `connection`."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as launcher:
        launcher.settimeout(TIMEOUT_SECONDS)
        launcher.connect(str(paths.LAUNCHER_SOCKET))
        message = " ".join(["keys", *fingerprints]).encode()
        socket.send_fds(launcher, [message], [connection.fileno(), log.fileno()])
        if not launcher.recv(1):
            raise ConnectionResetError("the launcher could not start sshd")


def listen() -> socket.socket:
    paths.LAUNCHER_SOCKET.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(str(paths.LAUNCHER_SOCKET))
    listener.listen(socket.SOMAXCONN)
    return listener


def receive(sidecar: socket.socket) -> Handover:
    descriptors = array.array("i")
    sidecar.settimeout(TIMEOUT_SECONDS)
    # socket.recv_fds drops its flags, and Jupyter must not inherit a connection.
    message, ancillary, _, _ = sidecar.recvmsg(
        MESSAGE_BYTES, socket.CMSG_LEN(2 * descriptors.itemsize), socket.MSG_CMSG_CLOEXEC
    )
    for _, _, data in ancillary:
        descriptors.frombytes(data)
    if len(descriptors) != 2:
        for descriptor in descriptors:
            socket.close(descriptor)
        raise ConnectionResetError("the sidecar sent no connection")
    return Handover(descriptors[0], descriptors[1], FINGERPRINT.findall(message.decode(errors="replace")))


def acknowledge(sidecar: socket.socket) -> None:
    sidecar.send(b"+")
