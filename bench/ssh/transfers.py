"""What is timed: a new connection, and a stream each way on one that is open."""

import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.ssh import cpu
from sandbox.errors import SandboxError
from sandbox.process import run, wait_for

DIRECTIONS = ("upload", "download")
STREAM_MIB = 128
_WRITER = ["dd", "if=/dev/zero", "bs=1M", f"count={STREAM_MIB}", "status=none"]
_READER = ["wc", "-c"]


@dataclass
class Way:
    """One way into a pod: an `ssh` command that ends with the host, and its environment."""

    ssh: list[str]
    env: Mapping[str, str]
    streams: int = 0  # in each direction
    cpu_seconds: dict[str, defaultdict[str, float]] = field(
        default_factory=lambda: {direction: defaultdict(float) for direction in DIRECTIONS}
    )

    def connect_ms(self) -> float:
        began = time.perf_counter()
        run(*self.ssh, "true", env=self.env)
        return (time.perf_counter() - began) * 1000

    def mib_per_second(self) -> dict[str, float]:
        self.streams += 1
        with self._connection() as ssh:
            return {
                "upload": self._stream("upload", _WRITER, [*ssh, *_READER]),
                "download": self._stream("download", [*ssh, *_WRITER], _READER),
            }

    def profile(self, direction: str) -> str:
        gib = self.streams * STREAM_MIB / 1024
        ranked = sorted(self.cpu_seconds[direction].items(), key=lambda item: -item[1])
        shares = ((name, seconds / gib) for name, seconds in ranked)
        return ", ".join(f"{name} {share:.2f}" for name, share in shares if share >= 0.02)

    def _stream(self, direction: str, writer: list[str], reader: list[str]) -> float:
        with cpu.counting(self.cpu_seconds[direction]):
            began = time.perf_counter()
            with subprocess.Popen(writer, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as source:
                received = int(subprocess.check_output(reader, stdin=source.stdout))
            seconds = time.perf_counter() - began
        if received != STREAM_MIB * 2**20:
            raise SandboxError(f"The {direction} of {STREAM_MIB} MiB carried {received} bytes: {self.ssh}")
        return STREAM_MIB / seconds

    @contextmanager
    def _connection(self) -> Iterator[list[str]]:
        """Open a shared connection beforehand, so that logging in is no part of a stream's time."""
        with tempfile.TemporaryDirectory(prefix="devpod-") as folder:
            control = Path(folder, "control")
            ssh = ["ssh", "-S", str(control), *self.ssh[1:]]
            with subprocess.Popen([*ssh, "-M", "-N"], env=self.env, stdin=subprocess.DEVNULL) as master:
                try:
                    wait_for(lambda: control.exists() or master.poll() is not None, "ssh", interval=0.02)
                    if master.poll() is not None:
                        raise SandboxError(f"ssh did not connect: {self.ssh}")
                    yield ssh
                finally:
                    master.terminate()
