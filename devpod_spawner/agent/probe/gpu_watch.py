"""Getting readings from the GPU reader's process."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.processes import send_signal, spawn

# A reader that is still silent after this many timeouts is killed.
TIMEOUTS_BEFORE_KILL = 3
# So that one which crashes at each start stays cheap.
TIMEOUTS_BETWEEN_STARTS = 2


class GpuUse(NamedTuple):
    """The GPUs' use since the last reading, or the problem that hides it."""

    problem: str | None = None
    listed: int = 0
    mean: float | None = None
    peak: float | None = None
    memory_bytes: int | None = None
    lost: str | None = None
    """The sign that a GPU has gone, which is the node's fault."""


class GpuWatch:
    """Starts the GPU reader, waits for its answers up to a timeout, and replaces one that is stuck."""

    def __init__(self, environment: Mapping[str, str], timeout: float) -> None:
        self.cpu_seconds = 0.0
        self._environment = dict(environment)
        self._timeout = timeout
        self._pid = 0
        self._reader: socket.socket | None = None
        self._readers_cpu_seconds = 0.0
        self._next_start = 0.0
        self._asked_at: float | None = None

    def read(self) -> GpuUse:
        try:
            if self._reader or time.monotonic() >= self._next_start:
                return self._query(self._reader or self._start())
        except (OSError, ValueError):
            self._forget()
        return GpuUse("the process that reads the GPUs has ended, and will be started again")

    def _start(self) -> socket.socket:
        self._next_start = time.monotonic() + self._timeout * TIMEOUTS_BETWEEN_STARTS
        self._reader, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, open(os.devnull, "wb") as nowhere:
            command = [sys.executable, "-I", "-S", str(paths.ROOT / "agent"), "gpus"]
            descriptors = {0: theirs.fileno(), 1: theirs.fileno(), 2: nowhere.fileno()}
            self._pid = spawn(sys.executable, command, self._environment, descriptors)
        return self._reader

    def _query(self, reader: socket.socket) -> GpuUse:
        if self._asked_at is None:
            reader.send(b"?")
            self._asked_at = time.monotonic()
        if not select.select([reader], [], [], max(0, self._asked_at + self._timeout - time.monotonic()))[0]:
            # Its successor starts only once it has died, so those stuck in the kernel do not pile up.
            if time.monotonic() - self._asked_at > self._timeout * TIMEOUTS_BEFORE_KILL:
                send_signal(-self._pid, signal.SIGKILL)
            return GpuUse("the GPU driver does not answer")
        answer = json.loads(reader.recv(4096))
        self._asked_at = None
        total = answer.pop("cpu_seconds")
        self.cpu_seconds += total - self._readers_cpu_seconds
        self._readers_cpu_seconds = total
        return GpuUse(**answer)

    def _forget(self) -> None:
        if self._reader:
            with contextlib.suppress(OSError):
                self._reader.close()
        self._reader, self._asked_at, self._readers_cpu_seconds = None, None, 0.0
