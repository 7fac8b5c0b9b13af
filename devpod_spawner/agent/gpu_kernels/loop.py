"""The event loop of the relay and the host. All their state belongs to its thread."""

import queue
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import zmq

TICK_SECONDS = 0.25

T = TypeVar("T")
Socket = zmq.Socket[bytes]
Frames = list[bytes]


class Loop:
    """Calls a handler for each message. It is not asyncio, which would add to the time of every cell."""

    def __init__(self) -> None:
        self.context = zmq.Context()
        self.context.setsockopt(zmq.LINGER, 1000)
        # No message is dropped, and no send waits.
        self.context.setsockopt(zmq.SNDHWM, 0)
        self.context.setsockopt(zmq.RCVHWM, 0)
        self.exit_code: int | None = None
        self._poller = zmq.Poller()
        self._handlers: dict[Socket, Callable[[Frames], object]] = {}
        self._posted: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._poller.register(self._alarm.fileno(), zmq.POLLIN)
        signal.set_wakeup_fd(self._bell.fileno())

    def watch(self, source: Socket, handle: Callable[[Frames], object]) -> None:
        self._handlers[source] = handle
        self._poller.register(source, zmq.POLLIN)

    def close(self, source: Socket, linger: int | None = None) -> None:
        if self._handlers.pop(source, None):
            self._poller.unregister(source)
        source.close(linger)

    def drain(self, source: Socket) -> None:
        """Handle all that has arrived on a socket."""
        while source in self._handlers and source.poll(0):
            self._handlers[source](source.recv_multipart())

    def post(self, call: Callable[[], object]) -> None:
        """Have the loop make a call. Any thread may ask."""
        self._posted.put(call)
        self._bell.send(b"\0")

    def on_signal(self, number: int, call: Callable[[], object]) -> None:
        signal.signal(number, lambda *_: self.post(call))

    def in_thread(self, work: Callable[[], T], then: Callable[[T], object]) -> None:
        def run() -> None:
            result = work()
            self.post(lambda: then(result))

        threading.Thread(target=run, daemon=True).start()

    def run(self, tick: Callable[[], None]) -> int:
        """Run until `exit_code` is set, and then send what is still queued."""
        tick_at = 0.0
        while self.exit_code is None:
            ready: list[tuple[Any, int]] = self._poller.poll(int(TICK_SECONDS * 1000))
            for source, _ in ready:
                if isinstance(source, int):
                    self._alarm.recv(4096)
                elif source in self._handlers:
                    try:
                        frames = source.recv_multipart(zmq.NOBLOCK)
                    except zmq.Again:  # an earlier handler has drained it
                        continue
                    self._handlers[source](frames)
            while not self._posted.empty():
                self._posted.get()()
            if time.monotonic() >= tick_at and self.exit_code is None:
                tick_at = time.monotonic() + TICK_SECONDS
                tick()
        self.context.destroy()
        return self.exit_code
