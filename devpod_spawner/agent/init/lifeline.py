"""How a dev pod's sidecar knows that the user's container runs, and how that ended.

The init locks a file for as long as it lives, and the kernel frees that however it dies. Before an exit with 0 it
writes why.
"""

import contextlib
import fcntl
import os

from devpod_spawner.agent.common import paths

# Kubernetes stopped the container. After a failed probe it starts it again.
STOPPED = b"stopped"
# The pod ended itself, at its lease's end or at its user's wish.
FINISHED = b"finished"


class Lifeline:
    """The init's end."""

    def __init__(self) -> None:
        self._file = os.open(paths.LIFELINE, os.O_RDWR | os.O_CREAT, 0o644)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.has_finished = os.read(self._file, len(FINISHED)) == FINISHED
        """Whether an earlier run of the container ended the pod, so that the sidecar has gone for good."""
        if not self.has_finished:
            os.ftruncate(self._file, 0)

    def note_end(self, how: bytes) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self._file, how, 0)


def wait_while_init_runs() -> bytes:
    """Return how the init ended. Empty if it died, or has yet to start."""
    with contextlib.suppress(FileNotFoundError), paths.LIFELINE.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return file.read(len(FINISHED))
    return b""
