"""How srun, a node and a step take signals: all in the main thread, which other threads can wake."""

import os
import signal

from devpod_spawner.agent.common.processes import become_init

FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_TAKEN = FORWARDED | {signal.SIGCHLD, signal.SIGTERM}


def take_signals(name: str) -> None:
    """Call it before any thread starts."""
    become_init(name, _TAKEN)
    # It never runs. A stop may pause a parent that seems to have no handler, and the tasks' output with it.
    signal.signal(signal.SIGTERM, lambda *_: None)


def next_signal(seconds: float | None = None) -> int | None:
    info = signal.sigwaitinfo(_TAKEN) if seconds is None else signal.sigtimedwait(_TAKEN, max(0, seconds))
    return info.si_signo if info else None


def wake_main_thread() -> None:
    os.kill(os.getpid(), signal.SIGCHLD)
