"""Carrying a job's output to its log, and from there to the container's."""

import contextlib
import os
import select
import threading
from pathlib import Path

from devpod_spawner.agent.common.job_log import CHUNK_BYTES, LogReader, LogWriter

QUIET_SECONDS = 0.5
# A process that the command left behind may write for ever.
MOST_LAST_READS = 32
LAST_COPY_SECONDS = 2


class JobOutput:
    """A pipe for the command's output, and the threads that copy it on. `say` adds a line of our own."""

    def __init__(self, file: Path | None) -> None:
        self._reader, self.descriptor = os.pipe()
        self._log = LogWriter(file)
        self._file = file
        self._changed = threading.Condition()
        self._draining = self._closed = self._warned = False
        self._at_line_start = True
        self._pump = threading.Thread(target=self._pump_pipe, daemon=True)
        self._copier = threading.Thread(target=self._copy_to_stdout, daemon=True)
        self._append(b"")
        self._pump.start()
        self._copier.start()

    def say(self, message: str) -> None:
        with self._changed:
            line_break = "" if self._at_line_start else "\n"
            self._append(f"{line_break}devpod: {message}\n".encode(errors="replace"))

    def drain(self) -> None:
        """Log what is left in the pipe, once the command has ended."""
        self._draining = True
        os.close(self.descriptor)
        self._pump.join()
        self._append(b"")

    def close(self) -> None:
        with self._changed:
            self._log.close()
            self._closed = True
            self._changed.notify_all()
        self._copier.join(LAST_COPY_SECONDS)

    def _append(self, data: bytes) -> None:
        with self._changed:
            self._log.append(data)
            self._at_line_start = data.endswith(b"\n") if data else self._at_line_start
            if self._log.file_error and not self._warned:
                self._warned = True
                self.say(
                    f"{self._file} cannot be written ({self._log.file_error.strerror}). The job goes on."
                )
            self._changed.notify_all()

    def _pump_pipe(self) -> None:
        last_reads = 0
        while last_reads < MOST_LAST_READS:
            draining = self._draining
            last_reads += draining
            if select.select([self._reader], [], [], QUIET_SECONDS)[0]:
                if not (data := os.read(self._reader, CHUNK_BYTES)):
                    return
                self._append(data)
            elif draining:
                return

    def _copy_to_stdout(self) -> None:
        """Copy the log to the container's, skipping ahead if that falls far behind."""
        spool, offset = LogReader(None), 0
        with contextlib.suppress(OSError):
            while True:
                with self._changed:
                    while offset >= self._log.size:
                        if self._closed:
                            return
                        self._changed.wait()
                    size = self._log.size
                data = spool.read(offset)
                offset = offset + os.write(1, data) if data else size
