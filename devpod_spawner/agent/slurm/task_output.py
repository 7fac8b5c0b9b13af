"""Where srun writes its tasks' output: its own streams, or the files that --output and --error name."""

import contextlib
import os
import re
import threading
from collections.abc import Mapping

_IN_FILE_NAMES = {
    "A": "SLURM_ARRAY_JOB_ID",
    "a": "SLURM_ARRAY_TASK_ID",
    "j": "SLURM_JOB_ID",
    "N": "SLURMD_NODENAME",
    "n": "SLURM_NODEID",
    "s": "SLURM_STEP_ID",
    "t": "SLURM_PROCID",
    "u": "SLURM_JOB_USER",
    "x": "SLURM_JOB_NAME",
}
_writing = threading.Lock()


def say(message: str) -> None:
    _write(2, f"srun: {message}\n".encode(errors="replace"))


class TaskOutput:
    """The descriptor for each stream of each task. `tasks` are their variables, by their numbers."""

    def __init__(self, options: Mapping[str, str], tasks: Mapping[int, Mapping[str, str]]) -> None:
        self._label_width = len(str(max(tasks))) if "label" in options else 0
        patterns = {1: options.get("output"), 2: options.get("error") or options.get("output")}
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * (options.get("open-mode") != "append")
        opened: dict[str, int] = {}
        self._files: dict[tuple[int, int], int] = {}
        for stream, pattern in patterns.items():
            for task, variables in tasks.items() if pattern and pattern != "all" else ():
                name = os.devnull if pattern == "none" else _file_name(str(pattern), variables)
                if name not in opened:
                    os.makedirs(os.path.dirname(name) or os.curdir, exist_ok=True)
                    opened[name] = os.open(name, flags, 0o666)
                self._files[task, stream] = opened[name]

    def write(self, task: int, stream: int, lines: bytes) -> None:
        if self._label_width:
            label = f"{task:{self._label_width}}: ".encode()
            lines = b"".join(label + line for line in lines.splitlines(keepends=True))
        _write(self._files.get((task, stream), stream), lines)


def _file_name(pattern: str, variables: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        name = _IN_FILE_NAMES.get(match[2], "")
        return variables.get(name, match[0].replace("%%", "%")).zfill(int(match[1] or 0))

    return re.sub(r"%(\d?)(.)", value, pattern.replace("%J", "%j.%s"))


def _write(descriptor: int, data: bytes) -> None:
    # The tasks go on if nobody reads, as after `srun hostname | head -n 1`.
    with _writing, contextlib.suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]
