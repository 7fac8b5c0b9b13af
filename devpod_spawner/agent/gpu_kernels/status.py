"""What the rest of the dev pod learns of a relay: its state for JupyterLab, and its variables for the pod's init."""

import contextlib
import json
import os
import queue
import socket
import threading
import time
from collections.abc import Callable

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.notices import Notice, leave_notice, remove_notice
from devpod_spawner.agent.gpu_kernels.loop import Loop
from devpod_spawner.agent.gpu_kernels.protocol import Json


class StatusFile:
    """The file that JupyterLab's status item reads."""

    def __init__(self, kernel_id: str, connection_file: str, title: str) -> None:
        self._file = paths.GPU_KERNELS / f"{kernel_id}.json"
        self._fixed = {"pid": os.getpid(), "connection_file": connection_file, "title": title}
        self._written: Json = {}

    def write(self, state: str, message: str | None, job: str | None) -> None:
        if (status := {"state": state, "message": message, "job": job}) != self._written:
            with contextlib.suppress(OSError):
                replace_file(self._file, json.dumps(self._fixed | status))
                self._written = status

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)


class KeptNotice:
    """The notice that says why an idle kernel keeps its GPUs. It goes when they do."""

    def __init__(self) -> None:
        self._notice: Notice | None = None

    def show(self, message: str) -> None:
        if not self._notice or message != self._notice.message:
            self.remove()
            self._notice = Notice(-time.time_ns(), "gpu_kernel", message, keep=False, at=time.time())
            with contextlib.suppress(OSError):
                leave_notice(self._notice)

    def remove(self) -> None:
        if self._notice:
            remove_notice(self._notice)
        self._notice = None


def answer_the_init(loop: Loop, ask: Callable[[Json, Callable[[Json], None]], None]) -> None:
    """Listen where a local kernel does, for the requests of agent/variables/kernel.py."""
    if not paths.KERNELS.exists():  # this pod keeps no variables
        return
    (address := paths.KERNELS / f"{os.getpid()}.sock").unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(address))
    listener.listen()

    def serve(connection: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError), connection, connection.makefile("rb") as lines:
            request = json.loads(lines.readline())
            answers: queue.SimpleQueue[Json] = queue.SimpleQueue()
            loop.post(lambda: ask(request, answers.put))
            connection.sendall(json.dumps(answers.get()).encode() + b"\n")

    def accept() -> None:
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
