"""The connection between srun and a node. Each end first proves that it has this launch's key."""

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

SRUN_PORT = 2225
GREETING_SECONDS = 30
# After the greeting, one of these says what the connection is for.
STEP, STAY = b"s", b"w"


class StepRequest(NamedTuple):
    """The tasks that srun asks one node for."""

    command: list[str]
    folder: str
    home_folder: str
    """The folder in which the job started on srun's node."""
    changed: dict[str, str | None]
    """How srun's variables differ from those that the job started with. None is for one that was removed."""
    tasks: dict[int, dict[str, str]]
    """Each task's own variables, by its number."""


class Link:
    """Carries tuples, whose first item says what they are. Any thread may send."""

    def __init__(self, descriptor: int) -> None:
        self._connection: Connection[Any, Any] = Connection(descriptor)
        self._sending = threading.Lock()

    def send(self, *message: object) -> None:
        with self._sending, contextlib.suppress(OSError):  # the reader sees the end
            self._connection.send(message)

    def messages(self) -> Iterator[tuple[Any, ...]]:
        """Each message, until the other end has gone."""
        with contextlib.suppress(OSError, EOFError):
            while True:
                yield self._connection.recv()


def connect(address: str, key: bytes, purpose: bytes) -> Link:
    with socket.create_connection((address, SRUN_PORT), GREETING_SECONDS) as connection:
        connection.settimeout(None)
        with _greeting(connection) as channel:
            answer_challenge(channel, key)
            deliver_challenge(channel, key)
            channel.send_bytes(purpose)
        return Link(connection.detach())


def greet(connection: socket.socket, key: bytes) -> bytes:
    """Check a caller's key, and return what it has come for."""
    with _greeting(connection) as channel:
        deliver_challenge(channel, key)
        answer_challenge(channel, key)
        return channel.recv_bytes(1)


@contextlib.contextmanager
def _greeting(connection: socket.socket) -> Iterator["Connection[Any, Any]"]:
    def wait_at_most(seconds: int) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", seconds, 0))

    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    wait_at_most(GREETING_SECONDS)
    try:
        with Connection(os.dup(connection.fileno())) as channel:
            yield channel
    except OSError:
        raise
    except Exception as error:  # which one a wrong answer raises depends on the Python
        raise ConnectionRefusedError(0, "The other end is not a node of this job") from error
    wait_at_most(0)
