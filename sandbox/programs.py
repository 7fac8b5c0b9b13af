"""Long-running programs, each with a log. The sandbox ends when one that it needs does."""

import os
import queue
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from sandbox.errors import SandboxError
from sandbox.layout import REPO, Layout
from sandbox.process import last_lines, read_from

# A dozen Go programs share the cores. Left alone, each spins on all of them and collects garbage eagerly.
_FRUGAL_GO = {"GOMAXPROCS": str(max(1, (os.cpu_count() or 1) // 2)), "GOGC": "300"}


def python_module(name: str) -> tuple[str, ...]:
    return (sys.executable, "-m", name)


class Programs:
    """Starts programs, and watches for their ends."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._failures: queue.Queue[str] = queue.Queue()

    def start(
        self,
        name: str,
        *command: str | Path,
        env: Mapping[str, str] | None = None,
        cwd: Path = REPO,
        essential: bool = True,
    ) -> subprocess.Popen[bytes]:
        """Start the program, in place of any that runs under this name."""
        self.kill(name)
        with self._layout.log(name).open("ab") as log:
            process = self._running[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**_FRUGAL_GO, **os.environ, **(env or {})},
                cwd=cwd,
            )
        threading.Thread(target=self._watch, args=(name, process, essential), daemon=True).start()
        return process

    def kill(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.kill()
            process.wait()

    def fail(self, reason: str) -> None:
        self._failures.put(reason)

    def wait_for_failure(self) -> NoReturn:
        raise SandboxError(self._failures.get())

    def _watch(self, name: str, process: subprocess.Popen[bytes], essential: bool) -> None:
        code = process.wait()
        if essential and self._running.get(name) is process:
            log = self._layout.log(name)
            if code < 0:
                self.fail(f"{name} was killed by signal {-code}.")
            else:
                self.fail(f"{name} exited with {code}. The end of {log}:\n{last_lines(read_from(log), 5)}")
