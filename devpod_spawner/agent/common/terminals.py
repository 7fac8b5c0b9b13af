"""The container's terminals, whoever opened them: Jupyter, sshd, tmux or an editor."""

import contextlib
import os

from devpod_spawner.agent.common import paths

# Linux updates a terminal's access time only once in each period of this length.
GRAIN_SECONDS = 8
_NUMBERED = "[0-9]*"  # all but ptmx


def last_input(now: float) -> float | None:
    """The latest moment at which a program may have read a key. Output leaves the access time alone."""
    times = []
    for terminal in paths.TERMINALS.glob(_NUMBERED):
        with contextlib.suppress(OSError):
            times.append(terminal.stat().st_atime)
    return min(now, (max(times) // GRAIN_SECONDS + 1) * GRAIN_SECONDS) if times else None


def broadcast(message: str) -> bool:
    """Write a line to every terminal, and return whether there was one. One that is stopped or full misses it."""
    text = "".join(character if character.isprintable() else " " for character in message)
    # With its own carriage returns, since a shell at its prompt has the terminal in raw mode.
    line = f"\r\n\a[devpod] {text}\r\n".encode()
    for terminal in (terminals := list(paths.TERMINALS.glob(_NUMBERED))):
        with contextlib.suppress(OSError):
            descriptor = os.open(terminal, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                os.write(descriptor, line)
            finally:
                os.close(descriptor)
    return bool(terminals)
