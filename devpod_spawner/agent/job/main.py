"""The first process of a job's rank: it runs the user's command as a dev pod's shell would."""

import contextlib
import os
import shutil
import signal
import threading
import time
from functools import partial
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.job_log import own_log_file
from devpod_spawner.agent.common.processes import become_init, reap, send_signal, spawn
from devpod_spawner.agent.common.report import CANNOT_START, JOB_STOPPING, CannotStart
from devpod_spawner.agent.common.rules import Rules
from devpod_spawner.agent.common.scripts import ignored_directives, script_problem
from devpod_spawner.agent.init.environment import prepare_environment
from devpod_spawner.agent.init.hidden_files import advice_on_missing
from devpod_spawner.agent.init.processes.shutdown import stop_everything
from devpod_spawner.agent.init.superuser import chown_to_user, drop_root
from devpod_spawner.agent.init.warnings import start_warnings
from devpod_spawner.agent.init.watchers import start_watchers
from devpod_spawner.agent.job.edited_code import edited_since
from devpod_spawner.agent.job.interactive import settle_workdir, watch_holder
from devpod_spawner.agent.job.output import JobOutput
from devpod_spawner.agent.job.report import JobReport, read_results
from devpod_spawner.agent.job.setup import JobSetup
from devpod_spawner.agent.job.variables import set_job_variables

FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
SIGNALS = FORWARDED | {signal.SIGCHLD, signal.SIGTERM}
NOT_COLLECTED = 74  # EX_IOERR
NOT_EXECUTABLE = 126
NOT_FOUND = 127
TERMINATED = 128 + signal.SIGTERM


def run_job(command: list[str]) -> int:
    drop_root()
    become_init("devpod-job", SIGNALS)
    environment = prepare_environment()
    set_job_variables(environment)
    settle_workdir(environment)
    return Job(environment).run(command)


class Job:
    """One rank's run: prepare, run the command, keep what it wrote, and report how it ended."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._output = JobOutput(own_log_file(environment))
        self._setup = JobSetup(environment, self._output.say)
        self._report = JobReport()
        self._rules = Rules.of(environment)
        self._overdue = threading.Event()
        self._why_overdue = ("time_limit", "It reached its time limit.")

    def run(self, command: list[str]) -> int:
        report, setup = self._report, self._setup
        kills = start_watchers(self._rules, setup.environment, self._overdue, say=self._output.say)
        watch_holder(setup.environment, partial(self._abandon, threading.get_ident()))
        for problem in start_warnings(setup.environment):
            self._output.say(problem)
        try:
            code = self._run_command(setup.arguments(command)) if self._prepare() else TERMINATED
        except CannotStart as error:
            code, report.reason, report.message = CANNOT_START, error.reason, str(error)
        if report.reason in ("time_limit", "abandoned"):
            code = code or TERMINATED  # a trainer that saves and exits 0 has not finished
        report.at = time.time()
        self._output.drain()
        if kills.report_now(report.at) and code and not report.reason:
            report.reason = "out_of_memory"
        if report.message:
            self._output.say(report.message)
        if setup.output_dir and setup.rank == 0:
            report.results = read_results(setup.output_dir / "results.json", self._output.say)
        report.write()  # in case the grace period runs out
        setup.keep_files(command)
        if not self._collect():
            code = code or NOT_COLLECTED
        self._output.close()
        with contextlib.suppress(OSError):
            paths.JOB_ENDED.touch()
        report.write()
        for folder in filter(None, (setup.output_dir, Path(setup.environment["HOME"]))):
            chown_to_user(folder, setup.environment)
        return code

    def _prepare(self) -> bool:
        """Prepare in a thread, so that a stop need not wait for a peer or a download. Returns False if a stop came."""
        outcome: list[Exception | None] = []
        main = threading.get_ident()

        def prepare() -> None:
            try:
                self._setup.prepare(self._output.descriptor)
                outcome.append(None)
            except Exception as error:
                outcome.append(error)
            signal.pthread_kill(main, signal.SIGCHLD)

        threading.Thread(target=prepare, daemon=True).start()
        while not outcome:
            if signal.sigwaitinfo(SIGNALS).si_signo == signal.SIGTERM:
                self._report.signalled = True
                return False
            if self._meets_time_limit():
                return False
            reap()
        if outcome[0]:
            raise outcome[0]
        return True

    def _run_command(self, command: list[str]) -> int:
        environment, name = self._setup.environment, command[0]
        program = name if "/" in name else shutil.which(name, path=environment["PATH"])
        if not program or not os.path.exists(program):
            self._report.message = (
                f"The command {name!r} was not found; check its name, and that the image has it."
                + (
                    advice_on_missing(name, environment)
                    if "/" in name
                    else f" PATH is {environment['PATH']}."
                )
            )
            return NOT_FOUND
        if problem := script_problem(command, os.curdir):
            self._report.message = problem
            return NOT_EXECUTABLE
        if self._setup.rank == 0 and (note := ignored_directives(command, os.curdir)):
            self._output.say(note)
        self._note_edited_code(command)
        try:
            pid = spawn(program, command, environment, dict.fromkeys((1, 2), self._output.descriptor))
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            cause = "the interpreter on its first line is not in the image" if is_missing else error.strerror
            self._report.message = (
                f"The command {name!r} cannot be run ({cause}); "
                "put its interpreter first, as in `python train.py`."
            )
            return NOT_EXECUTABLE
        return self._supervise(pid)

    def _note_edited_code(self, command: list[str]) -> None:
        submitted_at = self._setup.environment.get("DEVPOD_SUBMITTED_AT")
        if submitted_at and self._setup.rank == 0 and (edited := edited_since(float(submitted_at), command)):
            self._report.edited = edited
            self._report.write()  # in case the pod is killed
            self._output.say(f"{edited} changed after this job was submitted. It runs the new version.")

    def _supervise(self, pid: int) -> int:
        while pid not in (ended := reap()):
            if self._meets_time_limit():
                return self._stop(pid, self._rules.grace)
            number = signal.sigwaitinfo(SIGNALS).si_signo
            if number in FORWARDED:
                send_signal(-pid, number)
            elif number == signal.SIGTERM:
                if pid in (ended := reap()):
                    break
                self._report.signalled = True
                return self._stop(pid, float("inf"))  # the kubelet counts the grace period
        return ended[pid]

    def _abandon(self, main_thread: int, why: str) -> None:
        """Have the main thread stop an interactive job now, as it does at a time limit."""
        self._why_overdue = ("abandoned", why)
        self._overdue.set()
        signal.pthread_kill(main_thread, signal.SIGCHLD)

    def _meets_time_limit(self) -> bool:
        if not self._overdue.is_set():
            return False
        self._report.reason, self._report.message = self._why_overdue
        return True

    def _stop(self, pid: int, seconds: float) -> int:
        # In case the grace period runs out.
        self._report.write(at=time.time())
        with contextlib.suppress(OSError):
            JOB_STOPPING.touch()
        if self._setup.environment.get("DEVPOD_INTERACTIVE") == "kernel":
            return _stop_kernel_host(pid, self._rules.grace)
        # On scratch the kubelet allows more than the grace period, and the rest is for sending the outputs.
        ended = stop_everything(None, self._rules.grace if self._setup.collector else seconds)
        return ended.get(pid, TERMINATED)

    def _collect(self) -> bool:
        collector, folder, report = self._setup.collector, self._setup.output_dir, self._report
        if not (collector and folder):
            return True
        from devpod_spawner.agent.job.collector import CollectorError

        lost = f"The outputs of rank {self._setup.rank} were not all saved from its scratch disk"
        # In case the pod is killed meanwhile.
        report.write(
            reason="collection_failed", message=f"{lost}: time ran out. Give the job a longer grace."
        )
        try:
            collector.send(folder)
        except CollectorError as error:
            earlier = f"{report.message} " if report.message else ""
            report.reason, report.message = "collection_failed", f"{earlier}{lost}: {error}."
            self._output.say(f"{lost}: {error}.")
            return False
        return True


def _stop_kernel_host(pid: int, seconds: float) -> int:
    """Signal the host alone. It ends its own processes, and its kernel only once the variables are saved."""
    send_signal(pid, signal.SIGTERM)
    deadline = time.monotonic() + seconds
    while pid not in (ended := reap()) and (left := deadline - time.monotonic()) > 0:
        signal.sigtimedwait({signal.SIGCHLD}, left)
    return ended.get(pid, TERMINATED)
