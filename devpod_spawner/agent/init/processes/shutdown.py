"""Ending the processes of a dev pod or a job in an order that lets a training run save its state.

Training processes get SIGTERM first, once each. Their helpers, such as a DataLoader's workers, get it only if they
outlive them. A launcher gets it when its last child has ended, and terminals and servers come last.
"""

import os
import signal
import time
from collections.abc import Callable, Collection

from devpod_spawner.agent.common.processes import Process, descendants, is_shell, is_sshd, reap, send_signal
from devpod_spawner.agent.init.processes.held_exits import HeldExits
from devpod_spawner.agent.init.processes.roles import (
    DATA_WORKER,
    ProcessTree,
    catches_sigterm,
    ignores_sigterm,
    is_rank,
    starts_ranks,
)

SESSION_HOST_SECONDS = 5
# For a trainer to pass the signal on to ranks that it started, and for `tee` to finish once its input has ended.
FOLLOW_SECONDS = 2
# For a script's trap to begin before it sees an exit. Otherwise its `kill` can fail, and its `wait` hang.
TRAP_SECONDS = 0.1
POLL_SECONDS = 0.05


def stop_everything(
    jupyter: int | None,
    work_seconds: float,
    kernels: Collection[int] = (),
    wait_for_kernels: Callable[[], None] = lambda: None,
) -> dict[int, int]:
    """Stop all our descendants, and return our children's exit codes. Work is killed after `work_seconds`.

    `kernels` are saving their variables, so they end with the servers, once `wait_for_kernels` has returned.
    """
    work = _Work([*([jupyter] if jupyter else []), *kernels], kernels)
    deadline = time.monotonic() + work_seconds
    # Look twice: one pass can miss a child at the moment of its adoption.
    while (left := work.advance() or work.advance()) and time.monotonic() < deadline:
        signal.sigtimedwait({signal.SIGCHLD}, POLL_SECONDS)
    for pid in left:
        send_signal(pid, signal.SIGKILL)
    wait_for_kernels()

    for process in descendants():
        _terminate(process.pid)
        if is_shell(process):
            send_signal(process.pid, signal.SIGHUP)  # interactive shells ignore SIGTERM
    ended: dict[int, int] = {}
    deadline = time.monotonic() + SESSION_HOST_SECONDS
    while descendants() and time.monotonic() < deadline:
        signal.sigtimedwait({signal.SIGCHLD}, POLL_SECONDS)
        ended |= reap()
    return ended | reap()


class _Work:
    """The progress of a stop through all but the session hosts. Nothing may be reaped while it lasts."""

    def __init__(self, hosts: Collection[int], kernels: Collection[int]) -> None:
        self._hosts, self._kernels, self._exits = hosts, kernels, HeldExits()
        self._tree = ProcessTree(descendants(), hosts)
        self._from_before = set(self._tree.by_pid)
        self._seen: set[int] = set()
        self._signalled_at: dict[int, float] = {}
        self._fed_at: dict[int, float] = {}
        self._ranks: dict[int, set[int]] = {}
        self._due: list[int] = []

    def advance(self) -> set[int]:
        """Signal those whose turn has come. Returns all that are still to end."""
        self._exits.pass_signals_on()
        self._tree, self._due = ProcessTree(descendants(), self._hosts), []
        for process in self._tree.children[os.getpid()]:
            self._visit(process)
        for pid in self._due:  # only now, when every exit is held
            _terminate(pid)
        alive, now = self._tree.by_pid.keys(), time.monotonic()
        for pid, ranks in self._ranks.items():
            if alive.isdisjoint(ranks) and (
                pid not in alive or now - self._signalled_at.get(pid, 0) > TRAP_SECONDS
            ):
                self._exits.release_to(pid)
        return self._seen & alive

    def _visit(self, process: Process) -> bool:
        """Decide whether a process or those below it get SIGTERM now. Returns whether its launcher must wait for it."""
        pid, children = process.pid, self._tree.children[process.pid]
        if pid in self._signalled_at or pid in self._exits.got_sigterm:
            self._ranks.setdefault(pid, set())
            self._follow_up(process)
            return True
        if self._tree.is_session_host(process):
            # What its user starts from now on is left alone.
            work = (
                each
                for each in children
                if each.pid in self._from_before and not self._ends_with_kernel(each)
            )
            return sum(map(self._visit, work)) > 0
        self._seen.add(pid)
        if self._ends_by_itself(process):
            return False
        self._hold_exit(process)
        if not self._tree.is_launcher(process):
            self._watch_children(process)
        elif sum(map(self._visit, children)):
            return True
        self._ranks.setdefault(pid, set())
        self._signalled_at[pid] = time.monotonic()
        self._due.append(pid)
        return True

    def _ends_with_kernel(self, process: Process) -> bool:
        """Whether it is a kernel's data worker, whose end would raise in it, or its resource tracker."""
        return process.parent in self._kernels and (
            process.name == DATA_WORKER or (ignores_sigterm(process) and not self._tree.children[process.pid])
        )

    def _ends_by_itself(self, process: Process) -> bool:
        """Whether it needs no signal: a pipeline's reader, or multiprocessing's resource tracker, which ignores it."""
        if self._tree.reads_a_pipeline(process):
            self._fed_at[process.pid] = time.monotonic()
        if process.pid in self._fed_at and time.monotonic() - self._fed_at[process.pid] < FOLLOW_SECONDS:
            return True
        return ignores_sigterm(process) and not self._tree.children[process.pid]

    def _hold_exit(self, process: Process) -> None:
        parent = self._tree.by_pid.get(process.parent)
        if not parent or is_sshd(parent) or self._exits.hold(process.pid, parent.pid):
            return
        if not self._tree.is_session_host(parent) and (is_shell(parent) or not catches_sigterm(parent)):
            send_signal(parent.pid, signal.SIGSTOP)  # the next best way to keep it from its next step

    def _watch_children(self, trainer: Process) -> None:
        """Trace a trainer's children, to see whether it passes the signal on."""
        children = self._tree.children[trainer.pid]
        watched = [child for child in children if child.name != DATA_WORKER and catches_sigterm(child)]
        for child in watched:
            self._exits.hold(child.pid, trainer.pid)
        self._seen.update(child.pid for child in watched)
        self._ranks[trainer.pid] = {child.pid for child in watched if is_rank(child, trainer)}

    def _follow_up(self, process: Process) -> None:
        """Reach the ranks that a signalled trainer has not told, and end a launcher that hangs."""
        now, children = time.monotonic(), self._tree.children[process.pid]
        if now - self._signalled_at.get(process.pid, now) <= FOLLOW_SECONDS:
            return
        for child in children:
            if child.pid in self._ranks[process.pid]:
                self._visit(child)
        # Open MPI 5 hangs when a signal comes together with a rank's failure.
        if not children and starts_ranks(process):
            send_signal(process.pid, signal.SIGKILL)


def _terminate(pid: int) -> None:
    send_signal(pid, signal.SIGTERM)
    send_signal(pid, signal.SIGCONT)
