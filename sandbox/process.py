"""Running programs, waiting for conditions, and file locks."""

import fcntl
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from sandbox.console import say
from sandbox.errors import SandboxError

T = TypeVar("T")

# A prefix for commands that mount things or start daemons: however they or we end, all of that goes.
CONTAINED = ("setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child", "--mount-proc")


def run(
    *command: str | Path,
    input: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
) -> str:
    """Return a program's stdout, or fail with the end of what it printed."""
    try:
        result = subprocess.run(
            command, input=input or "", env=env, cwd=cwd, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise SandboxError(f"{command[0]} is not installed. Install it and try again.") from None
    if check and result.returncode:
        output = f"{last_lines(result.stdout)}\n{last_lines(result.stderr)}".strip()
        program = command[len(CONTAINED) if command[: len(CONTAINED)] == CONTAINED else 0]
        raise SandboxError(f"{Path(program).name} exited with {result.returncode}:\n{output}")
    return result.stdout


def last_lines(text: str, count: int = 20) -> str:
    return "\n".join(text.strip().splitlines()[-count:])


def read_from(log: Path, offset: int = 0) -> str:
    with log.open("rb") as stream:
        stream.seek(offset)
        return stream.read().decode(errors="replace")


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 180, interval: float = 0.1) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Gave up waiting for {what} after {timeout:.0f} s.")
        time.sleep(interval)
    return value


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a file lock, as when a demo and a test run fill one cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another process to release {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
