"""Keeping a dev pod's Jupyter running: it is started again when it ends, and stood in for while it cannot start."""

import contextlib
import os
import shutil
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.notices import leave_warning
from devpod_spawner.agent.common.processes import children_named, cpu_seconds, reap, send_signal, spawn
from devpod_spawner.agent.common.report import log
from devpod_spawner.agent.jupyter.choice import Server, quick_command
from devpod_spawner.agent.jupyter.log import JupyterLog
from devpod_spawner.agent.jupyter.outage_page import jupyter_address, outage_page
from devpod_spawner.agent.jupyter.problem import HEARTBEAT, cause_in, clear_problem, note_problem

# Seconds before the next try, by failures in a row. The longer pauses show the outage page,
# for long enough that the hub, which looks every 5 s at worst, finds it.
PAUSES = (0.1, 0.5, 8, 15, 30)
FAILURES_BEFORE_PAGE = 3
HEALTHY_SECONDS = 60
# A Jupyter that is not yet on its port hangs if it uses no CPU for this long, or is slower than any node makes it.
STALLED_SECONDS = 45
SLOWEST_START_SECONDS = 300
KNOCK_SECONDS = 0.25
SIGNALLED_MARKER = paths.RUN / "jupyter-signalled"
CANNOT_RUN = 126


class Run(NamedTuple):
    """How one start of Jupyter ended."""

    code: int
    listened: bool = False
    hung: bool = False


class Jupyter:
    """Runs a Jupyter server, and starts it again when it ends.

    `wait` returns at a signal, or after the seconds that it is given, and raises if the pod must stop. An operator's
    own command, for which `is_hubs` is false, may take as long as it likes to start.
    """

    def __init__(
        self, server: Server, output: JupyterLog, wait: Callable[[float | None], None], *, is_hubs: bool
    ) -> None:
        self.pid: int | None = None
        self._server, self._output, self._wait, self._is_hubs = server, output, wait, is_hubs
        self._cpu_by_pid: dict[int, float] = {}
        home = server.environment["HOME"]
        self._config = Path(server.environment.get("JUPYTER_CONFIG_DIR") or f"{home}/.jupyter")
        # The config and the extension in etc/jupyter take both DEVPOD_ variables out again.
        self._environment = server.environment | {
            "DEVPOD_SIGNALLED_MARKER": str(SIGNALLED_MARKER),
            # A Jupyter that finds an IPython folder writes a note to home first, and dies if that is full.
            "IPYTHONDIR": str(paths.RUN / "no-ipython"),
            "DEVPOD_IPYTHONDIR": server.environment["IPYTHONDIR"],
        }

    def keep_running(self) -> None:
        """Run Jupyter until the user shuts it down."""
        clear_problem()
        HEARTBEAT.unlink(missing_ok=True)  # the container may have run before
        failures, command = 0, quick_command(self._server)
        while True:
            started = time.monotonic()
            run = self._run_once(command, self._environment, clear_problem)
            command = self._server.command  # in case it was the quick start that did not fit
            cause = self._cause_of(run)
            if not run.listened and (failures or run.hung) and self._has_config():
                run = self._run_without_config(cause)
                cause = self._cause_of(run)
            if run.code == 0 and not SIGNALLED_MARKER.exists() and not self._ended_unasked(run):
                log("Jupyter was shut down, so the pod stops")
                return
            if run.hung:
                failures = max(failures + 1, FAILURES_BEFORE_PAGE)
            else:
                was_healthy = run.code == 0 or time.monotonic() - started > HEALTHY_SECONDS
                failures = 1 if run.listened and was_healthy else failures + 1
            pause = PAUSES[min(failures, len(PAUSES)) - 1]
            log(f"Jupyter ended with code {run.code}; it starts again in {pause} s")
            with contextlib.ExitStack() as stack:
                if failures >= FAILURES_BEFORE_PAGE:
                    note_problem(cause, runs_without_config=False)
                    stack.enter_context(outage_page(self._environment))
                self._pause(pause)

    def cpu_seconds(self) -> float:
        """The CPU time of all its runs. A tab that polls, repeated crashes and TensorBoard's scans are not work."""
        boards = children_named(self.pid, "tensorboard") if self.pid else []
        for pid in (self.pid, *boards):
            if pid and (seconds := cpu_seconds(pid)):
                self._cpu_by_pid[pid] = seconds
        return sum(list(self._cpu_by_pid.values()))

    def _ended_unasked(self, run: Run) -> bool:
        # Nobody can have used the menu of a Jupyter that was never on its port.
        return self._is_hubs and not run.listened

    def _cause_of(self, run: Run) -> str:
        if run.hung:
            return "it hangs before it opens its port"
        return cause_in(self._output.take_recent()) or f"it ends with code {run.code}"

    def _has_config(self) -> bool:
        with contextlib.suppress(OSError):
            return any(self._config.glob("jupyter*config*"))
        return False

    def _run_without_config(self, cause: str) -> Run:
        def tell() -> None:
            note_problem(cause, runs_without_config=True)
            message = (
                f"Jupyter runs without your settings in {self._config}, because it does not start with them: "
                f"{cause}. Correct them, and they apply from the pod's next start."
            )
            log(message)
            with contextlib.suppress(OSError):
                leave_warning("warning", message)

        # JupyterLab's preferences and layout are in the same folder, and harm no start.
        kept = {
            "JUPYTERLAB_SETTINGS_DIR": f"{self._config}/lab/user-settings",
            "JUPYTERLAB_WORKSPACES_DIR": f"{self._config}/lab/workspaces",
        }
        empty = {"JUPYTER_CONFIG_DIR": str(paths.RUN / "jupyter-config")}
        return self._run_once(self._server.command, kept | self._environment | empty, tell)

    def _run_once(
        self, command: list[str], environment: dict[str, str], on_listen: Callable[[], None]
    ) -> Run:
        SIGNALLED_MARKER.unlink(missing_ok=True)
        program = shutil.which(command[0], path=environment["PATH"]) or command[0]
        try:
            self.pid = pid = spawn(
                program, command, environment, dict.fromkeys((1, 2), self._output.descriptor)
            )
        except OSError as error:
            os.write(self._output.descriptor, os.fsencode(f"cannot run {program}: {error.strerror}\n"))
            return Run(CANNOT_RUN)
        listened = hung = False
        started = worked_at = time.monotonic()
        used = self.cpu_seconds()
        is_awaited = True
        while pid not in (ended := self._reap_after(KNOCK_SECONDS if is_awaited else None)):
            if not is_awaited:
                continue
            now = time.monotonic()
            if listened := self._listens():
                on_listen()
            elif used != (used := self.cpu_seconds()):
                worked_at = now
            is_stalled = self._is_hubs and now - worked_at > STALLED_SECONDS
            is_awaited = not (listened or is_stalled or now - started > SLOWEST_START_SECONDS)
            if hung := self._is_hubs and not (listened or is_awaited):
                send_signal(-pid, signal.SIGKILL)
        self.pid = None
        HEARTBEAT.unlink(missing_ok=True)
        return Run(ended[pid], listened, hung)

    def _listens(self) -> bool:
        try:
            socket.create_connection(jupyter_address(self._environment), timeout=1).close()
        except OSError:
            return False
        return True

    def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._reap_after(left)

    def _reap_after(self, seconds: float | None) -> dict[int, int]:
        self._wait(seconds)
        self.cpu_seconds()  # before a dead one's figures are reaped with it
        return reap()
