"""The command of every rank of a job from an sbatch script. It starts steps for srun, and on rank 0 the script."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import container_environment, descendants, reap, send_signal, spawn
from devpod_spawner.agent.common.report import CannotStart, log
from devpod_spawner.agent.common.sockets import listen_everywhere, serve_in_background
from devpod_spawner.agent.slurm.allocation import AT_START, FOLDER, Allocation
from devpod_spawner.agent.slurm.link import SRUN_PORT, STAY, STEP, Link, connect, greet
from devpod_spawner.agent.slurm.signals import FORWARDED, next_signal, take_signals, wake_main_thread

RETRY_SECONDS = 0.05
_BIN = FOLDER / "bin"
_AGENT = str(paths.ROOT / "agent")
# In Python, since a shell in between would drop the functions that the script has exported.
_PROGRAM = f"""#!{sys.executable} -IS
import sys
sys.path.insert(0, {_AGENT!r})
from devpod_spawner.agent.slurm.NAME import main
sys.exit(main(sys.argv[1:]))
"""
_MODULE = """#!/bin/sh
echo "devpod: skipped '${0##*/} $*': software comes from the job's image and environment." >&2
"""


def run_node(command: list[str]) -> int:
    environment = container_environment()
    script, folder = environment.pop("DEVPOD_BATCH_SCRIPT", None), environment.pop("SLURM_REMOTE_CWD", ".")
    _install_programs(environment)
    environment |= Allocation(environment).script_variables(os.getcwd())
    with contextlib.suppress(OSError):  # a script that needs it will say so
        os.makedirs(environment["SLURM_TMPDIR"], exist_ok=True)
    replace_file(AT_START, json.dumps(environment))
    node = _Node(Allocation(environment))
    if node.job.rank:
        log("This node runs the tasks that srun sends it. Their output is in the log of rank 0.")
        return node.wait_for_the_script()
    if script is not None and command[0] == "sbatch" and command[1:]:
        file = FOLDER / "script" / os.path.basename(command[1])
        replace_file(file, script, 0o700)
        command = [*([] if script.startswith("#!") else ["bash"]), str(file), *command[2:]]
    try:
        os.chdir(folder)
    except OSError as error:
        raise CannotStart(f"The folder {folder} of --chdir cannot be entered: {error.strerror}.") from error
    return node.run_script(command)


def _install_programs(environment: dict[str, str]) -> None:
    for name in ("srun", "scontrol"):
        replace_file(_BIN / name, _PROGRAM.replace("slurm.NAME", f"slurm.{name}"), 0o755)
    for name in ("module", "ml"):
        if not shutil.which(name, path=environment["PATH"]):
            replace_file(_BIN / name, _MODULE, 0o755)
    # First, since an image may have Slurm's own.
    environment["PATH"] = f"{_BIN}:{environment['PATH']}"
    replace_file(paths.RUN / "path", environment["PATH"] + "\n")  # for login shells


class _Node:
    """Takes connections from srun, and one from rank 0 that lasts as long as the script."""

    def __init__(self, job: Allocation) -> None:
        self.job = job
        self._script_ended = threading.Event()
        self._others: list[Link] = []

    def run_script(self, command: list[str]) -> int:
        self._others = [self._keep_waiting(address) for address in self.job.addresses[1:]]
        self._listen()
        environment = {**self.job.environment, "PWD": os.getcwd()}
        program = shutil.which(command[0], path=environment["PATH"]) or command[0]
        try:
            pid = spawn(program, command, environment)
        except OSError as error:
            raise CannotStart(
                f"{Path(command[0]).name} cannot be run: {error.strerror}. Check its name, and that the image "
                "has the interpreter on its first line."
            ) from error
        while pid not in (ended := reap()):
            if (number := next_signal()) in FORWARDED:
                send_signal(-pid, number)
            elif number == signal.SIGTERM:
                send_signal(pid, number)
        return ended[pid]

    def wait_for_the_script(self) -> int:
        """Returns 0 however the script ends, so that a failure is put down to rank 0."""
        self._listen()
        is_stopped = False
        while not (is_stopped or self._script_ended.is_set()) or descendants():
            is_stopped |= next_signal() == signal.SIGTERM
            reap()
        return 128 + signal.SIGTERM if is_stopped else 0

    def _keep_waiting(self, address: str) -> Link:
        deadline = time.monotonic() + float(self.job.environment.get("DEVPOD_PEER_WAIT", 600))
        while True:
            try:
                return connect(address, self.job.key, STAY)
            except OSError as error:
                if time.monotonic() > deadline:
                    raise CannotStart(f"The node {address} does not answer: {error}.") from error
                time.sleep(RETRY_SECONDS)

    def _listen(self) -> None:
        take_signals("devpod-node")
        serve_in_background(listen_everywhere(SRUN_PORT), self._serve)

    def _serve(self, connection: socket.socket, _address: str) -> None:
        if greet(connection, self.job.key) == STEP:
            arguments = [sys.executable, "-I", "-S", _AGENT, "step"]
            spawn(sys.executable, arguments, self.job.environment, {0: connection.fileno()})
            return
        try:
            connection.recv(1)
        finally:
            self._script_ended.set()
            wake_main_thread()
