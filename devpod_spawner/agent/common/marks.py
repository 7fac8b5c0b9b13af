"""When each kind of activity was last seen: the time of an empty file, which both containers can set."""

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from devpod_spawner.agent.common import paths

# Jupyter and editors set some of these: see images/sshd/payload/etc.
PERSON = ("terminal", "ssh", "cell", "edit", "editor", "save", "transfer", "keep")
COMPUTE = ("gpu", "cpu", "kernel")


class Mark(NamedTuple):
    """A kind of activity, and when it was last seen."""

    at: float
    what: str


def create_marks() -> None:
    """Create the files now, so that setting one later takes no space on a disk that may be full by then."""
    paths.MARKS.mkdir(parents=True, exist_ok=True)
    for what in (*PERSON, *COMPUTE):
        (paths.MARKS / what).touch()
        os.utime(paths.MARKS / what, (0, 0))


def mark(what: str, at: float | None = None) -> None:
    with contextlib.suppress(OSError):
        os.utime(paths.MARKS / what, None if at is None else (at, at))


def latest(kinds: Iterable[str]) -> Mark | None:
    """The most recent mark of these kinds, if any is set. Raises OSError if the files are gone."""
    found = max(Mark((paths.MARKS / what).stat().st_mtime, what) for what in kinds)
    return found if found.at else None
