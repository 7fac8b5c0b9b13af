"""Keeping a process's exit from its parent for a while.

A launcher that sees one rank fail kills the others, and a shell that sees a command end starts the next. Neither can
be paused instead: torchrun serves its workers' store, and mpirun carries their output. But the kernel shows a traced
process's exit to its tracer first, and to its parent only once the tracer has collected it.
"""

import contextlib
import os
import signal

PTRACE_CONT = 7
PTRACE_SEIZE = 0x4206


class HeldExits:
    """The processes that this thread traces. `reap` releases all that have ended."""

    def __init__(self) -> None:
        self.got_sigterm: set[int] = set()
        self._parents: dict[int, int] = {}

    def hold(self, pid: int, parent: int) -> bool:
        """Start tracing a process. Returns False where tracing is forbidden, or a debugger is attached."""
        if pid not in self._parents and _ptrace(PTRACE_SEIZE, pid, 0):
            self._parents[pid] = parent
        return pid in self._parents

    def pass_signals_on(self) -> None:
        """Deliver pending signals. A traced process halts at each one, until its tracer lets that through."""
        for pid in self._parents:
            with contextlib.suppress(ChildProcessError):
                if halt := os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG):
                    number = halt.si_status if halt.si_status < signal.NSIG else 0  # or it is a ptrace event
                    if number == signal.SIGTERM:
                        self.got_sigterm.add(pid)
                    _ptrace(PTRACE_CONT, pid, number)

    def release_to(self, parent: int) -> None:
        """Let `parent` see which of its children have ended."""
        for pid in [pid for pid, its_parent in self._parents.items() if its_parent == parent]:
            with contextlib.suppress(ChildProcessError):
                # Without WNOWAIT, this would also swallow a halt.
                state = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if state and state.si_code != os.CLD_TRAPPED:
                    os.waitpid(pid, os.WNOHANG)
                    del self._parents[pid]


def _ptrace(request: int, pid: int, data: int) -> bool:
    try:
        import ctypes
    except ImportError:  # an image's Python may be built without it
        return False
    return bool(ctypes.CDLL(None).ptrace(request, pid, None, ctypes.c_void_p(data)) == 0)
