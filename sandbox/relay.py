"""Carries TCP connections from a listener to somewhere else, such as into the sandbox's network.

The tests' TLS fronts, proxies and bad links are subclasses of its Forwarder.
"""

import errno
import fcntl
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

_CHUNK = 1 << 20


class Stream(Protocol):
    """A socket, or a wrapper that watches or changes what passes through one."""

    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def shutdown(self, how: int, /) -> None: ...


class Forwarder:
    """Relays a listener's connections in the background, into the network of the thread that makes it."""

    def __init__(self, listener: socket.socket, target: tuple[str, int]) -> None:
        self._listener, self.target = listener, target
        self._open: set[socket.socket] = set()
        self._is_cut = False
        threading.Thread(target=accept_each, args=(listener, self._track), daemon=True).start()

    def carry(self, near: socket.socket) -> None:
        """Relay one connection until it ends. Subclasses meddle here."""
        join(near, self.target)

    def _track(self, near: socket.socket) -> None:
        self._open.add(near)
        try:
            if not self._is_cut:
                self.carry(near)
        finally:
            self._open.discard(near)

    def drop_connections(self) -> None:
        _hang_up(*self._open)

    @contextmanager
    def cut(self) -> Iterator[None]:
        """End the open connections, and meanwhile each new one."""
        self._is_cut = True
        self.drop_connections()
        try:
            yield
        finally:
            self._is_cut = False

    def close(self) -> None:
        _hang_up(self._listener)
        self._listener.close()


def serve(listener: socket.socket) -> None:
    """Relay a listener that was made in another network to the same address in this one."""
    accept_each(listener, lambda outside: join(outside, listener.getsockname()))


def accept_each(listener: socket.socket, carry: Callable[[socket.socket], None]) -> None:
    """Give each connection a thread, until the listener is shut down."""

    def carry_and_close(connection: socket.socket) -> None:
        with suppress(OSError), connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            carry(connection)

    while True:
        try:
            connection, _ = listener.accept()
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.EBADF):
                return
            time.sleep(0.1)  # out of descriptors, until some connection closes
        else:
            threading.Thread(target=carry_and_close, args=(connection,), daemon=True).start()


def join(near: Stream, address: tuple[str, int]) -> None:
    """Connect, and copy both ways until both have ended."""
    with socket.create_connection(address) as far:
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upload = threading.Thread(target=copy, args=(near, far), daemon=True)
        upload.start()
        copy(far, near)
        upload.join()


def copy(source: Stream, target: Stream) -> None:
    """Move bytes until the source ends, then pass the end on."""
    try:
        if (
            sys.platform == "linux"
            and isinstance(source, socket.socket)
            and isinstance(target, socket.socket)
        ):
            _splice(source, target)
        else:
            while data := source.recv(_CHUNK):
                target.sendall(data)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        _hang_up(source, target)  # wakes the thread that copies the other way


def _splice(source: socket.socket, target: socket.socket) -> None:
    """Copy through a pipe, so that the bytes stay in the kernel."""
    pipe_out, pipe_in = os.pipe()
    with open(pipe_out, "rb", buffering=0), open(pipe_in, "wb", buffering=0):
        with suppress(PermissionError):  # over the user's allowance: a small pipe is only slower
            fcntl.fcntl(pipe_in, fcntl.F_SETPIPE_SZ, _CHUNK)
        while count := os.splice(source.fileno(), pipe_in, _CHUNK):
            while count:
                count -= os.splice(pipe_out, target.fileno(), count)


def _hang_up(*connections: Stream) -> None:
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
