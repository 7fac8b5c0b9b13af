"""The first process of a dev pod: it serves SSH, keeps Jupyter running and reaps orphans."""

import contextlib
import os
import signal
import threading
from functools import partial
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.disks import mounted_disks, require_writable
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.notices import leave_warning
from devpod_spawner.agent.common.processes import become_init
from devpod_spawner.agent.common.report import explain_exit, log
from devpod_spawner.agent.common.rules import Rules
from devpod_spawner.agent.init.environment import prepare_environment, save_for_sessions
from devpod_spawner.agent.init.key_modes import restore_key_modes
from devpod_spawner.agent.init.lifeline import FINISHED, STOPPED, Lifeline
from devpod_spawner.agent.init.notebook_variables import SHUT_DOWN, FinalSave, set_up_variables
from devpod_spawner.agent.init.processes.shutdown import stop_everything
from devpod_spawner.agent.init.sshd import serve_ssh
from devpod_spawner.agent.init.stop_notice import announce_stop, forget_stop, is_scratch, scratch_warning
from devpod_spawner.agent.init.superuser import chown_to_user, drop_root
from devpod_spawner.agent.init.warnings import start_warnings
from devpod_spawner.agent.init.watchers import list_programs_when_asked, start_watchers
from devpod_spawner.agent.jupyter.choice import SINGLEUSER, choose_server
from devpod_spawner.agent.jupyter.gpu_kernel_specs import add_to_jupyter_path, write_specs
from devpod_spawner.agent.jupyter.log import JupyterLog
from devpod_spawner.agent.jupyter.runner import Jupyter

SIGNALS = {signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
SCRATCH_NOTICE = 100
LEASE_ENDED = "lease_ended"


class Terminated(Exception):
    """Raised when Kubernetes is stopping the container."""


class ShutDown(Exception):
    """Raised when the user has asked Jupyter to shut down, and it has left that to us."""


class LeaseEnded(Exception):
    """Raised when the hub should have stopped the pod by now, and has not."""


def launch(command: list[str]) -> int:
    """Run the pod, with `command` as its server, until it must stop."""
    drop_root()
    become_init("devpod-launcher", SIGNALS)
    lifeline = Lifeline()
    if lifeline.has_finished:
        return 0
    environment = prepare_environment()
    require_writable(mounted_disks(environment))
    restore_key_modes(Path(environment["HOME"]))
    set_up_variables(environment)
    add_to_jupyter_path(environment)
    save_for_sessions(environment)
    forget_stop()
    serve_ssh(environment["HOME"])
    server = choose_server(command, environment)
    write_specs(environment)
    _show_warnings(start_warnings(environment))
    if is_scratch(environment):
        leave_warning("scratch", scratch_warning(environment), SCRATCH_NOTICE)

    rules, overdue = Rules.of(environment), threading.Event()
    with contextlib.closing(JupyterLog()) as output:
        jupyter = Jupyter(server, output, partial(_wait, overdue), is_hubs=command[0] == SINGLEUSER)
        start_watchers(rules, environment, overdue, jupyter.cpu_seconds)
        list_programs_when_asked(rules, lambda: jupyter.pid)
        try:
            with contextlib.suppress(ShutDown):
                jupyter.keep_running()
            grace, how = rules.grace, FINISHED  # Jupyter was shut down, and no kubelet is counting
        except Terminated:
            grace, how = float("inf"), STOPPED
        except LeaseEnded:
            explain_exit(LEASE_ENDED)
            grace, how = rules.grace, FINISHED
        saves = FinalSave(rules.grace)
        announce_stop(environment)
        stop_everything(jupyter.pid, grace, saves.kernels, saves.wait)
    chown_to_user(Path(environment["HOME"]), environment)
    lifeline.note_end(how)
    return 0


def _show_warnings(problems: list[str]) -> None:
    """Show warnings in the log, in JupyterLab and at each login."""
    for number, problem in enumerate(problems, 1):
        log(problem)
        leave_warning("warning", problem, number)
    replace_file(paths.WARNINGS, "".join(f"{problem}\n\n" for problem in problems))


def _wait(overdue: threading.Event, seconds: float | None) -> None:
    received = signal.sigwaitinfo(SIGNALS) if seconds is None else signal.sigtimedwait(SIGNALS, seconds)
    # A stop comes from outside the container (pid 0) or through the image's own init. Any other
    # sender is a stray `kill` that was not meant to end the pod.
    if received and received.si_signo == signal.SIGTERM and received.si_pid in (0, os.getppid()):
        raise Terminated
    if overdue.is_set():
        raise LeaseEnded
    if SHUT_DOWN.exists():
        log("Jupyter was shut down, so the pod stops")
        raise ShutDown
