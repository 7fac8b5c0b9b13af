"""What a stop means for a dev pod's files, and telling its shells before they are cut off."""

import contextlib
import time
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.terminals import broadcast
from devpod_spawner.agent.init.lease import read_end

# libexec/command shows it to a command that has no terminal.
FILE = paths.RUN / "stopping"
# The hub ends a lease by its own clock.
CLOCK_LEEWAY = timedelta(seconds=2)
# For sshd and Jupyter to pass the line on.
DELIVERY_SECONDS = 0.2


def is_scratch(environment: Mapping[str, str]) -> bool:
    return environment.get("DEVPOD_WORKSPACE") == "(scratch)"


def scratch_warning(environment: Mapping[str, str]) -> str:
    return (
        f"The workspace is scratch: the files in {environment['HOME']} will be lost when the pod stops. "
        "Download what you need, or copy it to another disk."
    )


def fate_of_files(environment: Mapping[str, str]) -> str:
    if is_scratch(environment):
        return f"The files in its scratch workspace, {environment['HOME']}, are lost with it."
    return "Your disks are kept."


def announce_stop(environment: Mapping[str, str]) -> None:
    end = read_end()
    if end and end <= datetime.now(timezone.utc) + CLOCK_LEEWAY:
        message = f"This pod's lease has ended, so it is stopping. {fate_of_files(environment)}"
    else:
        message = f"This pod is being stopped. {fate_of_files(environment)}"
    with contextlib.suppress(OSError):
        replace_file(FILE, f"devpod: {message}\n")
    if broadcast(message):
        time.sleep(DELIVERY_SECONDS)


def forget_stop() -> None:
    """Remove the note of an earlier stop, since the container may be started again in the same pod."""
    FILE.unlink(missing_ok=True)
