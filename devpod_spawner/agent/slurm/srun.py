"""`srun`, within a job: it starts a command's tasks on the job's nodes, prints their output and exits as they did."""

import contextlib
import fcntl
import json
import os
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import command_line, container_environment
from devpod_spawner.agent.common.report import JOB_STOPPING
from devpod_spawner.agent.common.slurm_options import BadOption, read_options, whole_number
from devpod_spawner.agent.slurm import placement
from devpod_spawner.agent.slurm.allocation import FOLDER, Allocation
from devpod_spawner.agent.slurm.link import STEP, Link, StepRequest, connect
from devpod_spawner.agent.slurm.placement import Share, StepShape
from devpod_spawner.agent.slurm.signals import FORWARDED, next_signal, take_signals, wake_main_thread
from devpod_spawner.agent.slurm.task_output import TaskOutput, say

POLL_SECONDS = 0.2
_STEPS = FOLDER / "steps.json"
_USED = {
    *placement.OPTIONS,
    "kill-on-bad-exit",
    "wait",
    "label",
    "output",
    "error",
    "open-mode",
    "export",
    "chdir",
}
# Leaving these out changes nothing that a script could notice.
_HARMLESS = {
    "jobid",
    "job-name",
    "unbuffered",
    "quiet",
    "verbose",
    "preserve-env",
    "overcommit",
    "oversubscribe",
}
_REFUSED = {"multi-prog", "het-group", "test-only"}


def main(arguments: list[str]) -> int:
    job, environment = Allocation.of_this_job(), container_environment()
    try:
        listed, command = read_options(arguments)
        options = dict(listed)
        if refused := _REFUSED & options.keys():
            raise BadOption(f"--{min(refused)} is not supported here.")
        if not command:
            raise BadOption("It has no command to run.")
        if unused := [f"--{name}" for name in options if name not in _USED | _HARMLESS]:
            say(f"Not used here: {', '.join(unused)}.")
        if "SLURM_GPU_BIND" in environment:
            options.setdefault("gpu-bind", environment["SLURM_GPU_BIND"])
        shape = StepShape(options, environment, job)
        number, shares = _wait_for_room(shape, keeps_it="overlap" not in options)
        tasks = shape.task_variables(shares, number)
        folder = os.path.abspath(options.get("chdir", os.curdir))
        changed = _changed(job.environment, environment, options.get("export", "ALL"))
        home = job.environment["SLURM_SUBMIT_DIR"]
        requests = [StepRequest(command, folder, home, changed, each) for each in tasks]
        return _Run(job, options, environment, requests).follow(shares)
    except BadOption as error:
        say(f"error: {error}")
    except OSError as error:
        say(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.")
    return 1


def _changed(at_start: Mapping[str, str], now: Mapping[str, str], export: str) -> dict[str, str | None]:
    """What the tasks get of the script's variables. Each node keeps its own values of the rest, such as HOSTNAME."""
    entries = [entry.partition("=") for entry in export.split(",")]
    names = {name for name, _, _ in entries}
    passed = {*at_start, *now} if "ALL" in map(str.upper, names) else names & now.keys()
    changed = {name: now.get(name) for name in passed if now.get(name) != at_start.get(name)}
    return changed | {name: value for name, equals, value in entries if equals}


def _wait_for_room(shape: StepShape, *, keeps_it: bool) -> tuple[int, list[Share]]:
    """This step's number and its shares, which are noted for other steps until this process ends."""
    has_told = False
    while True:
        with open(FOLDER / "steps.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            number, steps = json.loads(_STEPS.read_text()) if _STEPS.exists() else (0, {})
            running = {pid: shares for pid, shares in steps.items() if command_line(int(pid)) != [""]}
            if shares := shape.place([Share(*each) for taken in running.values() for each in taken]):
                replace_file(_STEPS, json.dumps((number + 1, running | {os.getpid(): shares * keeps_it})))
                return number, shares
        if not has_told:
            say("Waiting for an earlier srun to free its CPUs or GPUs. To share them, add --overlap.")
        has_told = True
        time.sleep(POLL_SECONDS)


class _Run:
    """One step, from its start on every node until all of them have hung up."""

    def __init__(
        self,
        job: Allocation,
        options: Mapping[str, str],
        variables: Mapping[str, str],
        requests: list[StepRequest],
    ) -> None:
        self._job, self._requests = job, requests
        self._tasks = {task: own for request in requests for task, own in request.tasks.items()}
        self._output = TaskOutput(options, {task: {**variables, **own} for task, own in self._tasks.items()})
        self._kills = options.get("kill-on-bad-exit", variables.get("SLURM_KILL_BAD_EXIT", "0")) != "0"
        self._patience = whole_number("wait", options.get("wait", "0"), least=0)
        self._links: list[Link] = []
        self._codes: dict[int, int] = {}
        self._hung_up: list[Link] = []
        self._deadline: float | None = None
        self._cause = 0
        """The code of the failure for which the other tasks were stopped."""
        self._has_stopped = self._job_is_stopping = False

    def follow(self, shares: Sequence[Share]) -> int:
        take_signals("srun")
        with ThreadPoolExecutor(16) as pool:
            self._links = list(pool.map(self._connect, shares))
        for link, request in zip(self._links, self._requests, strict=True):
            link.send("start", request)
            threading.Thread(target=self._listen, args=(link, request), daemon=True).start()
        threading.Thread(target=self._pass_input_on, daemon=True).start()
        while len(self._hung_up) < len(self._links):
            deadline = None if self._has_stopped else self._deadline
            number = next_signal(deadline - time.monotonic() if deadline else None)
            if number in (None, signal.SIGTERM, signal.SIGINT):
                self._stop()
            elif number in FORWARDED:
                self._tell_all("signal", int(number))
        return self._cause or max(self._codes.values())

    def _connect(self, share: Share) -> Link:
        try:
            return connect(self._job.addresses[share.node], self._job.key, STEP)
        except OSError as error:
            raise BadOption(
                f"{self._job.names[share.node]} does not answer: {error.strerror or error}."
            ) from error

    def _listen(self, link: Link, request: StepRequest) -> None:
        try:
            for kind, task, *rest in link.messages():
                (self._output.write if kind == "output" else self._note_exit)(task, *rest)
            for task in request.tasks.keys() - self._codes.keys():
                self._note_exit(task, 128 + signal.SIGKILL, False, "Its node hung up")
        finally:
            self._hung_up.append(link)
            wake_main_thread()

    def _note_exit(self, task: int, code: int, job_is_stopping: bool, how: str = "") -> None:
        self._codes[task] = code
        self._job_is_stopping |= job_is_stopping
        if code and not (self._job_is_stopping or self._has_stopped):
            node = self._tasks[task]["SLURMD_NODENAME"]
            say(f"error: {node}: task {task}: {how or f'Exited with exit code {code}'}")
            if self._kills:
                self._cause, self._deadline = self._cause or code, time.monotonic()
        if self._patience and not self._deadline:
            self._cause, self._deadline = code, time.monotonic() + self._patience
        wake_main_thread()

    def _stop(self) -> None:
        # When the whole job stops, each node's wrapper signals its own tasks, and srun only waits for them.
        if not (self._has_stopped or self._job_is_stopping or JOB_STOPPING.exists()):
            say("Stopping the tasks that are left.")
            self._tell_all("stop", None)
        self._has_stopped = True

    def _pass_input_on(self) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, 64 * 1024):
                self._tell_all("input", data)
        self._tell_all("input", b"")

    def _tell_all(self, kind: str, value: object) -> None:
        for link in self._links:
            link.send(kind, value)
