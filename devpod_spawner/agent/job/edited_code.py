"""Finding code that changed while a job with no code snapshot waited, since the job runs it as it is now."""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain

_CODE = (
    ".py",
    ".pyx",
    ".sh",
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".h",
    ".jl",
    ".R",
    ".yaml",
    ".yml",
    ".toml",
    ".gin",
)
# Other runs write their settings into these.
_OUTPUTS = {"checkpoints", "lightning_logs", "logs", "mlruns", "multirun", "outputs", "runs", "wandb"}
_INSTALLED = {"node_modules", "site-packages", "conda-meta", "pkgs"}
_SHARE_OF_THE_WAIT, _LEAST_SECONDS, _MOST_SECONDS = 0.05, 0.1, 5
_LONGEST_NAME = 70


def edited_since(submitted_at: float, command: list[str]) -> str | None:
    """Names what has changed under the working folder, in at most 100 bytes. Those in the command come first."""
    timeout = min(_MOST_SECONDS, max(_LEAST_SECONDS, (time.time() - submitted_at) * _SHARE_OF_THE_WAIT))
    deadline = time.monotonic() + timeout
    words = (word for argument in command for word in re.split(r"[\s=;]+", argument)[:200])
    named = (word for word in words if word.endswith((*_CODE, ".ipynb")))
    edited: dict[str, None] = {}
    # An sbatch script was copied at the submit.
    copied = command[3:4] if command[1:3] == ["slurm", "sbatch"] else []
    for path in (
        each for each in chain(named, _code_files(deadline)) if os.path.basename(each) not in copied
    ):
        with contextlib.suppress(OSError, ValueError):
            if submitted_at < os.stat(path).st_mtime <= time.time() + 1:
                edited[os.path.normpath(path)] = None
    if not edited:
        return None
    first = re.sub(r"[^\w./ -]", "?", next(iter(edited)), flags=re.ASCII)[-_LONGEST_NAME:]
    return f"{first} and {len(edited) - 1} more" if len(edited) > 1 else first


def _code_files(deadline: float) -> Iterator[str]:
    """The code files under the working folder, the nearest first, for as long as there is time."""
    folders = deque([os.curdir])
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if time.monotonic() > deadline:
                    return
                if entry.name.startswith("."):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in _OUTPUTS and entry.name not in _INSTALLED:
                        folders.append(entry.path)
                elif entry.name.endswith(_CODE):
                    yield entry.path
