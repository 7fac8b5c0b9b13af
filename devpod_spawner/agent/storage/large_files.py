"""Copying a disk's large files ahead of rsync, which would read every hole and pass every byte through a pipe."""

import contextlib
import os
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

_CP = (
    *("cp", "--no-dereference", "--no-target-directory"),
    *("--sparse=always", "--reflink=never", "--preserve=timestamps"),
)
_AT_ONCE = 4


def copy_large_files(source: bytes, target: bytes, files: Iterable[Sequence[bytes]]) -> None:
    """Copy those that the target lacks, each given by all its names. rsync then sets owners and attributes."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(partial(_copy, source, os.path.realpath(target)), files))


def _copy(source: bytes, target: bytes, names: Sequence[bytes]) -> None:
    original = os.path.join(source, names[0])
    first, *others = (os.path.join(target, name) for name in names)
    # Whatever fails here is left to rsync, which copies it or says why it cannot.
    with contextlib.suppress(OSError):
        if _looks_the_same(original, first):
            return
        for path in (first, *others):
            _make_room(path)
        if subprocess.run([*_CP, original, first], stderr=subprocess.DEVNULL).returncode:
            os.unlink(first)  # rsync may need its space
            return
        for path in others:
            os.link(first, path, follow_symlinks=False)


def _looks_the_same(original: bytes, copy: bytes) -> bool:
    if not os.path.lexists(copy):
        return False
    before, after = os.lstat(original), os.lstat(copy)
    return (before.st_size, before.st_mtime_ns) == (after.st_size, after.st_mtime_ns)


def _make_room(path: bytes) -> None:
    folder = os.path.dirname(path)
    if os.path.realpath(folder) != folder:  # an earlier pass copied a link, where the disk now has a folder
        raise NotADirectoryError(folder)
    os.makedirs(folder, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
