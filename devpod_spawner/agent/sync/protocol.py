"""What the two ends of a sync say to each other, over one SSH command.

The pod prints `GREETING`, and then its folder's path. Each round has these messages:

1. The client lists its entries, each with a stamp.
2. The pod removes what has left the list, and answers with a `Doubt` for each entry that may differ.
3. The client names those that are the same after all, and sends a tar of those that it may replace.
4. The pod says what it wrote, removed and left alone.
"""

import hashlib
import json
import os
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from ..common.archives import BUFFER_BYTES

GREETING = b"devpod-sync 1\n"
FOLDER = "folder"
_LENGTH_BYTES = 4
_SAMPLE_BYTES = 2048
# Enough to fill SSH's buffers, before which even a slow link keeps nobody waiting.
_FIRST_SECONDS = 0.05


class Doubt(NamedTuple):
    """An entry that changed at either end. Both are fingerprints, or None where there was nothing."""

    in_pod: str | None
    last_synced: str | None


def stamp(status: os.stat_result) -> str:
    """A text that changes whenever the entry does, and needs no reading."""
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    return f"{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


def fingerprint(path: str) -> str:
    """A text that is equal for equal entries, on any machine."""
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return f"link to {os.readlink(path).replace(os.sep, '/')}"
    if not stat.S_ISREG(mode):
        return FOLDER if stat.S_ISDIR(mode) else "special"
    with open(path, "rb") as file:
        piece = file.read(BUFFER_BYTES)
        # As the packer decides it.
        is_program = piece.startswith(b"#!") if sys.platform == "win32" else mode & stat.S_IXUSR
        digest = hashlib.sha256(piece)
        while piece := file.read(BUFFER_BYTES):
            digest.update(piece)
    return file_fingerprint(digest.hexdigest(), is_program=bool(is_program))


def file_fingerprint(sha256: str, *, is_program: bool) -> str:
    return sha256[:32] + "x" * is_program


class Channel:
    """Messages over a pair of pipes. Each is a series of compressed frames, which an empty one ends."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._spare_seconds = _FIRST_SECONDS

    def send(self, value: object) -> None:
        self.write(json.dumps(value).encode())
        self.end_message()

    def receive(self) -> Any:
        return json.loads(b"".join(self.frames()))

    def write(self, data: bytes) -> None:
        """Compress for no longer than the link has kept us waiting: always on a slow one, seldom on a fast one."""
        if not data:
            return
        began, sample = time.monotonic(), data[len(data) // 2 :][:_SAMPLE_BYTES]
        is_worth_it = self._spare_seconds > 0 and len(zlib.compress(sample, 1)) < 0.9 * len(sample)
        frame = zlib.compress(data, int(is_worth_it))
        compressed = time.monotonic()
        self._outgoing.write(len(frame).to_bytes(_LENGTH_BYTES, "big") + frame)
        self._spare_seconds += time.monotonic() - compressed - (compressed - began) * is_worth_it

    def end_message(self) -> None:
        self._outgoing.write(bytes(_LENGTH_BYTES))
        self._outgoing.flush()

    def frames(self) -> Iterator[bytes]:
        """The pieces of the next message."""
        while length := int.from_bytes(self._read_exactly(_LENGTH_BYTES), "big"):
            yield zlib.decompress(self._read_exactly(length))

    def _read_exactly(self, size: int) -> bytes:
        if len(data := self._incoming.read(size)) < size:
            raise EOFError
        return data
