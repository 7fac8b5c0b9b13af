"""What the agent tells the container's log and the hub."""

import contextlib
import os
import signal

from devpod_spawner.agent.common import paths

CANNOT_START = 78  # EX_CONFIG
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
# It exists once a job's wrapper has begun to stop its processes.
JOB_STOPPING = paths.RUN / "job-stopping"


class CannotStart(Exception):
    """A failure to start that trying again would not mend. The message is one sentence for the user."""

    reason = "cannot_start"


def log(message: str) -> None:
    # One write, so that lines from several threads stay whole.
    with contextlib.suppress(OSError):
        os.write(2, f"devpod: {message}\n".encode(errors="replace"))


def explain_exit(message: str) -> None:
    log(message)
    with contextlib.suppress(OSError):
        paths.TERMINATION_LOG.write_text(message, encoding="utf-8", errors="replace")
