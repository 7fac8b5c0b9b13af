"""Why Jupyter does not start or answer. The pod's init writes it down, and the sidecar tells the hub."""

import contextlib
import json
import re
import time

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file

FILE = paths.RUN / "jupyter-problem.json"
HEARTBEAT = paths.RUN / "jupyter-heartbeat"
FROZEN_SECONDS = 90
MOST_CHARACTERS = 200
_LOG_PREFIX = re.compile(r"^\[[CE] [^\]]*\] *")
_NO_ERROR = re.compile(r"\s|\[[DIW] ")


def cause_in(output: str) -> str | None:
    """The last error in the output of a Jupyter that has ended."""
    errors = [line for line in output.splitlines() if line and not _NO_ERROR.match(line)]
    return _LOG_PREFIX.sub("", errors[-1])[:MOST_CHARACTERS] if errors else None


def note_problem(cause: str, *, runs_without_config: bool) -> None:
    with contextlib.suppress(OSError):
        replace_file(FILE, json.dumps({"cause": cause, "runs_without_config": runs_without_config}))


def clear_problem() -> None:
    FILE.unlink(missing_ok=True)


def read_problem() -> object:
    with contextlib.suppress(OSError):
        if time.time() - HEARTBEAT.stat().st_mtime > FROZEN_SECONDS:
            cause = f"it has answered nothing for over {FROZEN_SECONDS} s"
            return {"cause": cause, "runs_without_config": False, "frozen": True}
    try:
        return json.loads(FILE.read_bytes())
    except (OSError, ValueError):
        return None
