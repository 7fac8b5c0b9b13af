"""Ending a GPU kernel or a shell that nobody holds any more. It takes no hub."""

import os
import socket
import threading
import time
from collections.abc import Callable, Mapping

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.processes import all_processes, is_sshd
from devpod_spawner.agent.common.sockets import AGENT_PORT

LOOK_SECONDS = 1
REFUSED_SECONDS = 5
# Long enough for a network's hiccup, and for a sidecar or a NetworkPolicy to come up.
SILENT_SECONDS = 120
SHELL_LOOK_SECONDS = 0.25
# libexec/shell leaves it, since a quick command can come and go between two looks.
HAD_A_SESSION = paths.RUN / "had-a-session"


class Holder:
    """Decides from attempts to connect whether the program or the dev pod that holds the job has gone."""

    def __init__(self, now: float, *, is_a_program: bool) -> None:
        self._is_a_program, self._has_answered = is_a_program, False
        self._answered_at = now
        self._refused_since: float | None = None

    def why_gone(self, error: OSError | None, now: float) -> str | None:
        if error is None:
            self._has_answered, self._answered_at = True, now
        # A NetworkPolicy may refuse too, until it is in force.
        if not (isinstance(error, ConnectionRefusedError) and self._is_a_program and self._has_answered):
            self._refused_since = None
        elif self._refused_since is None:
            self._refused_since = now
        elif now - self._refused_since >= REFUSED_SECONDS:
            return "The program that held it in the dev pod has ended."
        if now - self._answered_at >= SILENT_SECONDS:
            return "Its dev pod has ended, or cannot be reached."
        return None


def watch_holder(environment: Mapping[str, str], on_gone: Callable[[str], None]) -> None:
    """In a job that is attached to a dev pod, call `on_gone` from a thread once its holder has gone."""
    if not (address := environment.get("DEVPOD_ATTACHED_IP")):
        return
    port = int(environment.get("DEVPOD_HOLDER_PORT", 0))

    def watch() -> None:
        holder = Holder(time.monotonic(), is_a_program=bool(port))
        while not (why := holder.why_gone(_try_to_connect(address, port or AGENT_PORT), time.monotonic())):
            time.sleep(LOOK_SECONDS)
        on_gone(why)

    threading.Thread(target=watch, daemon=True).start()


def _try_to_connect(address: str, port: int) -> OSError | None:
    try:
        socket.create_connection((address, port), timeout=5).close()
    except OSError as error:
        return error
    return None


def settle_workdir(environment: dict[str, str]) -> None:
    """Start an interactive job at home if its folder exists only in the dev pod."""
    if "DEVPOD_INTERACTIVE" in environment and not os.path.isdir(environment.get("DEVPOD_WORKDIR", "")):
        environment["DEVPOD_WORKDIR"] = environment["HOME"]


def hold_shell() -> int:
    """The command of a shell's job. It lasts from the first SSH session until the last connection has closed."""
    deadline = time.monotonic() + SILENT_SECONDS
    while not HAD_A_SESSION.exists():
        if time.monotonic() > deadline:
            print("devpod: Nobody connected to this shell.")
            return 1
        time.sleep(SHELL_LOOK_SECONDS)
    while _has_connections():
        time.sleep(SHELL_LOOK_SECONDS)
    return 0


def _has_connections() -> bool:
    return any(map(is_sshd, all_processes()))
