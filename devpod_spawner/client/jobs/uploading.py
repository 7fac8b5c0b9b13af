"""Sending an archive in parts that pass whatever stands before the hub.

ingress-nginx takes 1 MiB in one request, and Traefik gives a request 60 s to arrive.
"""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import IO, NamedTuple

from .. import formats
from ..errors import DevPodError, Unreachable

USUAL_PART_BYTES = 1024 * 1024
FIRST_PART_BYTES = 256 * 1024
_SMALLEST_PART_BYTES = 16 * 1024
_LARGEST_PART_BYTES = 16 * 1024 * 1024
_PART_SECONDS = 10.0
# Several, so that the link is busy while a part waits for its answer.
_CONNECTIONS = 4

Range = tuple[int, int]


class PartTooLarge(DevPodError):
    """Something on the way answered 413."""


class Answer(NamedTuple):
    """What came of sending a part."""

    is_whole: bool
    kept_connection: bool


Send = Callable[[int, bytes], Answer]


def missing(received: list[Range], size: int) -> list[Range]:
    """The gaps that the `received` ranges leave."""
    gaps, position = [], 0
    for start, end in [*sorted(received), (size, size)]:
        if position < min(start, size):
            gaps.append((position, min(start, size)))
        position = max(position, end)
    return gaps


class PartSender:
    """Sends the parts of one archive, sized by how long the last took. What it learns lasts through cuts."""

    def __init__(self, archive: IO[bytes], size: int, on_bytes: Callable[[int], None]) -> None:
        self._archive, self._size, self._on_bytes = archive, size, on_bytes
        self._part_bytes = FIRST_PART_BYTES
        self._limit = _LARGEST_PART_BYTES
        self._lock = threading.Lock()
        self._gaps: list[Range] = []
        self._errors: list[BaseException] = []
        self._is_whole = False
        self.arrived = 0

    def send(self, received: list[Range], connection: Callable[[], AbstractContextManager[Send]]) -> bool:
        """Send the rest, and return whether the pod then has the archive."""
        # With nothing missing, an empty part has the pod check the archive and store it.
        self._gaps, self._errors = missing(received, self._size) or [(self._size, self._size)], []
        rest = sum(end - start for start, end in self._gaps)
        self.arrived = self._size - rest
        others = [
            threading.Thread(target=self._work, args=(connection,), daemon=True)
            for _each in range(min(_CONNECTIONS - 1, (rest - 1) // USUAL_PART_BYTES))
        ]
        for thread in others:
            thread.start()
        self._work(connection)
        for thread in others:
            if all(isinstance(error, Exception) for error in self._errors):  # Ctrl-C waits for nothing
                thread.join()
        if self._errors and not (
            self._is_whole and all(isinstance(error, DevPodError) for error in self._errors)
        ):
            raise min(self._errors, key=lambda error: isinstance(error, Unreachable))
        return self._is_whole

    def _work(self, connection: Callable[[], AbstractContextManager[Send]]) -> None:
        try:
            with connection() as send:
                while part := self._next_part():
                    self._send_part(send, *part)
        except BaseException as error:  # ends the other threads too, after their parts
            self._errors.append(error)

    def _next_part(self) -> tuple[int, bytes] | None:
        with self._lock:
            if self._errors or self._is_whole or not self._gaps:
                return None
            start, end = self._gaps.pop(0)
            if end - start > self._part_bytes:
                self._gaps.insert(0, (start + self._part_bytes, end))
            self._archive.seek(start)
            return start, self._archive.read(min(end - start, self._part_bytes))

    def _send_part(self, send: Send, start: int, data: bytes) -> None:
        began, half = time.monotonic(), max(len(data) // 2, _SMALLEST_PART_BYTES)
        try:
            answer = send(start, data)
        except PartTooLarge:
            if len(data) <= _SMALLEST_PART_BYTES:
                raise DevPodError(
                    f"Something before the hub refuses even {formats.size(len(data))} in one request (413). "
                    "To see what its operator must set, run: devpodctl doctor",
                    "transfer_refused",
                ) from None
            with self._lock:
                self._limit = min(self._limit, half, USUAL_PART_BYTES)
                self._part_bytes = min(self._part_bytes, self._limit)
                self._gaps.insert(0, (start, start + len(data)))
            return
        except Unreachable:
            self._part_bytes = min(self._part_bytes, half)
            raise
        in_time = int(len(data) * _PART_SECONDS / max(time.monotonic() - began, 0.001))
        # A front keeps connections open. The hub's bare proxy limits nothing, but there each part costs a new one.
        most = USUAL_PART_BYTES if answer.kept_connection else 4 * self._part_bytes
        with self._lock:
            self._part_bytes = max(min(in_time, most, self._limit), _SMALLEST_PART_BYTES)
            self._is_whole |= answer.is_whole
            self.arrived += len(data)
            self._on_bytes(self.arrived)
