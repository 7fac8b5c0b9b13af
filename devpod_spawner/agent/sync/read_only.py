"""Letting `cp` repeat a copy of read-only files, such as git's objects, which scp cannot write over.

The source's end lists them, and the other end makes its copies writable. scp then sets the modes back. So a file
that is read-only at the destination alone stays protected.
"""

import contextlib
import glob
import os
import stat
from collections.abc import Iterable, Iterator

from ..common.archives import BadArchive, safe_parts


def matching(patterns: Iterable[str]) -> list[str]:
    """The paths that scp takes these for, on the pod's side."""
    paths = (os.path.join(os.path.expanduser("~"), os.path.expanduser(pattern)) for pattern in patterns)
    return [found for path in paths for found in glob.glob(path) or [path]]


def read_only_files(sources: Iterable[str]) -> Iterator[str]:
    """The read-only files among the sources, by the names that their copies have in a destination folder."""
    for source in sources:
        top = os.path.basename(source.rstrip(f"/{os.sep}"))
        if _is_read_only(source):
            yield top
        for folder, _, names in os.walk(source, followlinks=True):
            for path in filter(_is_read_only, (os.path.join(folder, name) for name in names)):
                yield f"{top or '.'}/{os.path.relpath(path, source)}".replace(os.sep, "/")


def make_writable(destination: str, names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError, BadArchive):  # scp says what it cannot write
            path = os.path.join(destination, *safe_parts(name)) if os.path.isdir(destination) else destination
            if _is_read_only(path):
                os.chmod(path, os.stat(path).st_mode | stat.S_IWUSR)


def _is_read_only(path: str) -> bool:
    with contextlib.suppress(OSError):
        mode = os.stat(path).st_mode
        return stat.S_ISREG(mode) and not mode & stat.S_IWUSR
    return False
