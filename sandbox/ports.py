"""The three ports that a sandbox opens on the host, all on loopback."""

import errno
import random
import socket
from contextlib import ExitStack, suppress
from typing import NamedTuple, Self

from sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"
# Not 8000: JupyterHub's own defaults stay free, on the host and for hubs that tests run in the sandbox.
DEFAULT_PORT = 8800


class Ports(NamedTuple):
    """A sandbox's port numbers. They are the same inside it, so that one URL works on both sides."""

    hub: int
    github: int
    kubernetes: int

    @classmethod
    def starting_at(cls, port: int) -> Self:
        return cls(port, port + 1, port + 2)

    @classmethod
    def unused(cls) -> Self:
        while True:
            # Below the range of NodePorts and of outgoing connections. In steps of three, because a test's
            # hub holds only the first on the host: the others are taken inside the sandbox, unseen from here.
            ports = cls.starting_at(random.SystemRandom().randrange(20000, 29000, 3))
            with suppress(SandboxError), ExitStack() as stack:
                ports.listen(stack)
                return ports

    def listen(self, stack: ExitStack) -> list[socket.socket]:
        return [stack.enter_context(_listen(port)) for port in self]


def url(port: int) -> str:
    return f"http://{LOOPBACK}:{port}"


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port), backlog=1024)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise SandboxError(f"Port {port} is in use. Free it, or choose others with --port.") from None
