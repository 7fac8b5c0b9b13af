"""The files that devpod_spawner.agent.common.marks reads."""

import contextlib
import os
from pathlib import Path

RUN = Path("/opt/devpod/run")


def mark(what):
    with contextlib.suppress(OSError):
        os.utime(RUN / "marks" / what)


def beat():
    """From the server's event loop. devpod_spawner.agent.jupyter.problem tells by it that the loop is stuck."""
    with contextlib.suppress(OSError):
        (RUN / "jupyter-heartbeat").touch()
