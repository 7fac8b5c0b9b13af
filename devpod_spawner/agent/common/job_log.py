"""One rank's log, which the wrapper writes and the sidecar reads.

The whole log is a file in the output folder. Its newest part is also in a pod-local spool, in segments named
by their offsets, so that it can still be followed when that disk is full or there is none.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from pathlib import Path

from devpod_spawner.agent.common import paths

SEGMENT_BYTES = 8 * 1024 * 1024
SEGMENTS_KEPT = 8
CHUNK_BYTES = 128 * 1024
_LOOK_SECONDS = 10


def log_file(output_dir: str | Path, attempt: int, rank: int) -> Path:
    return Path(output_dir, "logs", f"attempt-{attempt}", f"rank-{rank}.log")


def own_log_file(environment: Mapping[str, str]) -> Path | None:
    if output_dir := environment.get("DEVPOD_OUTPUT_DIR"):
        return log_file(
            output_dir, int(environment.get("DEVPOD_ATTEMPT", 1)), int(environment.get("NODE_RANK", 0))
        )
    return None


class LogReader:
    """Reads a log by offset, from the spool where that has the bytes, and otherwise from the file."""

    def __init__(self, file: Path | None, spool: Path | None = paths.LOG_SPOOL) -> None:
        self._file = file
        self._spool = spool

    def size(self) -> int:
        # A running job can truncate or replace the file, so the spool is what counts.
        for start, part in (self._segments() if self._spool else self._parts())[:1]:
            with contextlib.suppress(OSError):
                return start + part.stat().st_size
        return 0

    def read(self, offset: int) -> bytes:
        """The next bytes from `offset`, or none at the end and where they no longer exist."""
        for start, part in self._parts():
            if start <= offset:
                with contextlib.suppress(OSError):
                    descriptor = os.open(part, os.O_RDONLY | os.O_NONBLOCK)
                    try:
                        if data := os.pread(descriptor, CHUNK_BYTES, offset - start):
                            return data
                    finally:
                        os.close(descriptor)
        return b""

    def first_offset_from(self, offset: int) -> int:
        if self.read(offset):
            return offset
        # Read again: the bytes at `offset` may have been written just now.
        later = [start for start, _ in self._parts() if start > offset]
        return min(later) if later and not self.read(offset) else offset

    def _parts(self) -> list[tuple[int, Path]]:
        return self._segments() + ([(0, self._file)] if self._file else [])

    def _segments(self) -> list[tuple[int, Path]]:
        """The spool's files with their offsets, the newest first."""
        files = self._spool.glob("*") if self._spool else ()
        return sorted(((int(file.name), file) for file in files if file.name.isdigit()), reverse=True)


class LogWriter:
    """Appends to the spool and the file. No failure to write ever reaches the caller."""

    def __init__(self, file: Path | None) -> None:
        self.size = 0
        self.file_error: OSError | None = None
        self._file = file
        self._descriptor: int | None = None
        self._saved = 0
        self._next_look, self._is_missing = 0.0, False
        self._segments: list[int] = []
        self._spooled = -1
        self._spool = LogReader(None)

    def append(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self._append_to_spool(data)
        offset, self.size = self.size, self.size + len(data)
        if not data or time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            self._start_anew_if_deleted(is_last_look=not data)
        try:
            if self._file:
                self._save(self._file, offset, data)
        except OSError as error:
            self.file_error = error

    def _start_anew_if_deleted(self, *, is_last_look: bool) -> None:
        """Write the file again if it has been deleted.

        Many programs delete their output folder and make it again. A second look gives them time for that.
        """
        was_missing, self._is_missing = (
            self._is_missing,
            bool(self._saved and self._file and not os.path.lexists(self._file)),
        )
        if self._descriptor is not None and self._is_missing and (was_missing or is_last_look):
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
            self._descriptor, self._saved, self._is_missing = None, 0, False

    def close(self) -> None:
        """Close the file. A network disk may show other nodes the last bytes only after this."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
        self._file = self._descriptor = None

    def _append_to_spool(self, data: bytes) -> None:
        if self._spooled != self.size or self.size - self._segments[-1] >= SEGMENT_BYTES:
            paths.LOG_SPOOL.mkdir(parents=True, exist_ok=True)
            self._segments.append(self.size)
            if len(self._segments) > SEGMENTS_KEPT:
                (paths.LOG_SPOOL / str(self._segments.pop(0))).unlink(missing_ok=True)
        with (paths.LOG_SPOOL / str(self._segments[-1])).open("ab") as segment:
            segment.write(data)
        self._spooled = self.size + len(data)

    def _save(self, file: Path, offset: int, data: bytes) -> None:
        """Bring the file up to date, from the spool if it is behind. It is always the log's beginning, with no gap."""
        if self._descriptor is None:
            file.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o666)
        while self._saved < self.size:
            missing = data[self._saved - offset :] if self._saved >= offset else self._spool.read(self._saved)
            if not missing:
                return
            self._saved += os.write(self._descriptor, missing)


def append_last_line(file: Path | None, message: str) -> None:
    """Add one of our lines to a log whose writer is gone."""
    spool = LogReader(None)
    size = spool.size()
    line_break = "" if not size or spool.read(size - 1) == b"\n" else "\n"
    data = f"{line_break}devpod: {message}\n".encode(errors="replace")
    with contextlib.suppress(OSError):
        (paths.LOG_SPOOL / str(size)).write_bytes(data)
        if file and file.stat().st_size == size:
            with file.open("ab") as whole:
                whole.write(data)
