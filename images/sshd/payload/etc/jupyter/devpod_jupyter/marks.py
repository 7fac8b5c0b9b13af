"""The files through which Jupyter reports to the pod's agent. devpod_spawner.agent.common.marks reads the marks."""

import contextlib
import os
from pathlib import Path

RUN = Path("/opt/devpod/run")
UNWATCHED = RUN / "jupyter-unwatched"
BUSY_KERNELS = RUN / "busy-kernels"
# It names the file that signals.py touches.
SIGNALLED_VARIABLE = "DEVPOD_SIGNALLED_MARKER"


def mark(what):
    """Record that this kind of activity has just happened."""
    with contextlib.suppress(OSError):
        os.utime(RUN / "marks" / what)
