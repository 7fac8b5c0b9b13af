"""The command of a kernel's job: it runs the real kernel, and passes its messages to the relay and back."""

import contextlib
import json
import os
import re
import shutil
import signal
import threading
import time
import uuid
from functools import partial
from typing import Any

import zmq

from devpod_spawner.agent.common import marks, paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.gpu_driver import add_driver_paths
from devpod_spawner.agent.common.processes import (
    become_init,
    command_line,
    descendants,
    reap,
    send_signal,
    spawn,
)
from devpod_spawner.agent.common.report import CANNOT_START, log
from devpod_spawner.agent.common.rules import Rules
from devpod_spawner.agent.gpu_kernels.link import CHANNELS, IOPUB, RECONNECT_MILLISECONDS, Link
from devpod_spawner.agent.gpu_kernels.loop import Frames, Loop, Socket
from devpod_spawner.agent.init.notebook_variables import (
    EARLY_SECONDS,
    SHARE_OF_GRACE,
    Answer,
    ask_kernel,
    save_if_warned,
    set_up_variables,
)
from devpod_spawner.agent.init.processes.roles import DATA_WORKER
from devpod_spawner.agent.init.processes.shutdown import stop_everything
from devpod_spawner.agent.variables.kernel import CLEAN_VARIABLE, KEY_VARIABLE

# For a kernel's exit handlers.
EXIT_SECONDS = 4
# Libraries keep these waiting for their next call, and start them again.
HELPERS = re.compile(r"resource_tracker|forkserver|loky|compile_worker|torch_shm_manager|jedi/inference")
TERMINATED = 128 + signal.SIGTERM
# The relay has no debugger, and loading one slows every waking. A cell can still import debugpy.
WITHOUT_DEBUGGER = """import sys
if sys.path[0] == "": del sys.path[0]
sys.modules["debugpy"] = None
try: import ipykernel.debugger
except ImportError: pass
del sys.modules["debugpy"]
import runpy; runpy.run_module("ipykernel_launcher", run_name="__main__", alter_sys=True)"""


class Host:
    """Runs one kernel at a time, for as long as a relay wants it. link.py lists the events."""

    def __init__(self, port: int, command: list[str]) -> None:
        become_init("devpod-kernel", ())  # so that what the kernel leaves running stays in sight
        self._loop, self._command, self._environment = Loop(), command, dict(os.environ)
        self._link = Link(self._loop, self, self._to_kernel)
        secret = self._environment.pop("DEVPOD_ATTACHED_SECRET")
        self._link.connect(self._environment["DEVPOD_ATTACHED_IP"], port, secret, self._on_connection)
        set_up_variables(self._environment)
        self._save_seconds = Rules.of(self._environment).grace * SHARE_OF_GRACE
        self._pid: int | None = None
        self._sockets: dict[bytes, Socket] = {}
        self._notebook, self._is_stopping = "", False

    def run(self) -> int:
        self._loop.on_signal(signal.SIGTERM, partial(self.on_stop, code=TERMINATED))
        self._loop.on_signal(signal.SIGCHLD, self._look_at_the_kernel)
        threading.Thread(target=_keep_saving_if_warned, daemon=True).start()
        return self._loop.run(self._look_at_the_kernel)

    def on_start(
        self,
        key: str,
        scheme: str,
        notebook: str,
        is_clean: bool,
        environment: dict[str, str],
        command: list[str] | None = None,
    ) -> None:
        """The kernel signs with the relay's key, so its messages need no second signature."""
        file = paths.RUN / "kernel" / f"kernel-{uuid.uuid4().hex[:8]}.json"
        names = [*(channel.decode() for channel in CHANNELS), "hb"]
        ports = {f"{name}_port": number for number, name in enumerate(names, 1)}
        address = {"transport": "ipc", "ip": str(file.with_suffix(""))}
        replace_file(file, json.dumps({"key": key, "signature_scheme": scheme, **address, **ports}))
        self._notebook = notebook
        variables = {KEY_VARIABLE: notebook, "JPY_SESSION_NAME": notebook, "JPY_PARENT_PID": str(os.getpid())}
        variables |= {CLEAN_VARIABLE: "1"} if is_clean else {}
        command = command or self._command
        if not (program := shutil.which(command[0])):
            log(f"A GPU kernel cannot see {command[0]}. Make that environment on one of your disks.")
            self._loop.exit_code = CANNOT_START
            return
        environment = self._environment | environment | variables
        add_driver_paths(environment)  # a search path from the dev pod lacks them
        self._pid = spawn(program, [*_without_debugger(command), "-f", str(file)], environment)
        for number, channel in enumerate(CHANNELS, 1):
            self._sockets[channel] = each = self._loop.context.socket(
                zmq.SUB if channel == IOPUB else zmq.DEALER
            )
            # The kernel sends a prompt to the name that its cell came from.
            each.setsockopt(
                zmq.SUBSCRIBE if channel == IOPUB else zmq.ROUTING_ID, b"" if channel == IOPUB else b"host"
            )
            each.setsockopt(zmq.RECONNECT_IVL, RECONNECT_MILLISECONDS)
            each.connect(f"ipc://{address['ip']}-{number}")
            self._loop.watch(each, partial(self._link.send, channel))

    def on_notebook(self, key: str) -> None:
        self._notebook = key

    def on_mark(self, what: str) -> None:
        marks.mark(what)

    def on_signal(self) -> None:
        if self._pid:
            send_signal(-self._pid, signal.SIGINT)

    def on_ask(self, number: int, request: dict[str, Any]) -> None:
        def ask() -> Answer:
            if request["do"] == "release" and (work := self._other_work(request["quiet_seconds"])):
                return {"key": self._notebook, "work": work, "error": work}
            return self._ask(request)

        self._loop.in_thread(ask, lambda answer: self._link.tell("answer", number=number, answer=answer))

    def on_end(self, stay: bool) -> None:
        if self._is_stopping:
            return
        deadline = time.monotonic() + EXIT_SECONDS
        while self._pid and self._pid not in reap() and time.monotonic() < deadline:
            time.sleep(0.01)
        for process in descendants():
            send_signal(process.pid, signal.SIGKILL)
        for each in self._sockets.values():
            self._loop.close(each, linger=0)
        self._pid, self._sockets = None, {}
        if not stay:
            self._loop.exit_code = 0

    def on_stop(self, seconds: float | None = None, code: int = 0) -> None:
        """Stop as a dev pod does: the kernel saves while the programs that it started get their SIGTERM."""
        if self._is_stopping:
            return
        if not (pid := self._pid):
            self._loop.exit_code = code
            return
        self._is_stopping, saved = True, threading.Event()
        allowed = min(seconds or self._save_seconds, self._save_seconds)
        self._link.tell("stopping")

        def report(answer: Answer) -> None:
            self._tell_of_the_end(save=answer)
            saved.set()

        def wait() -> None:
            saved.wait()

        self._loop.in_thread(partial(self._ask, {"do": "final", "seconds": allowed}), report)
        self._loop.in_thread(
            partial(stop_everything, None, allowed, [pid], wait),
            lambda _: setattr(self._loop, "exit_code", code),
        )

    def _on_connection(self, is_up: bool) -> None:
        if self._pid:  # messages may have been lost, or the relay killed
            self.on_stop()
        elif is_up:
            self._link.tell("hello")

    def _to_kernel(self, channel: bytes, frames: Frames) -> None:
        if channel in self._sockets:
            self._sockets[channel].send_multipart(frames)

    def _ask(self, request: dict[str, Any]) -> Answer:
        return ask_kernel(self._pid or 0, request | {"key": self._notebook})

    def _other_work(self, quiet_seconds: float) -> str | None:
        """What runs outside the kernel's own process, or where its threads do not show it."""
        for process in descendants():
            is_a_helper = process.name == DATA_WORKER or HELPERS.search(" ".join(command_line(process.pid)))
            if process.pid != self._pid and not is_a_helper:
                return f"the program {process.name} (pid {process.pid}) is still running"
        with contextlib.suppress(OSError):
            if (last := marks.latest(("gpu", "cpu"))) and time.time() - last.at < quiet_seconds:
                return f"its {last.what.upper()} is still in use"
        return None

    def _look_at_the_kernel(self) -> None:
        if not self._is_stopping and self._pid in (ended := reap()):
            self._tell_of_the_end(code=ended[self._pid])
            self._loop.exit_code, self._pid = ended[self._pid], None

    def _tell_of_the_end(self, **how: Any) -> None:
        for each in self._sockets.values():
            self._loop.drain(each)
        self._link.tell("ended", **how)


def _without_debugger(command: list[str]) -> list[str]:
    is_plain = command[-2:] == ["-m", "ipykernel_launcher"]
    return [*command[:-2], "-c", WITHOUT_DEBUGGER] if is_plain else command


def _keep_saving_if_warned() -> None:
    while True:
        time.sleep(save_if_warned() or EARLY_SECONDS)
