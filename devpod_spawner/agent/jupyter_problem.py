"""Why Jupyter does not start. The launcher writes it down, and the sidecar tells the hub."""

import contextlib
import json
import re

from devpod_spawner.agent import paths
from devpod_spawner.agent.files import replace_file

FILE = paths.RUN / "jupyter-problem.json"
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
    try:
        return json.loads(FILE.read_bytes())
    except (OSError, ValueError):
        return None
