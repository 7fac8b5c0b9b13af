"""A folder frozen as one archive, whose bytes depend only on names, modes and contents."""

import gzip
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ...agent.common.archives import Item, pack
from .. import formats
from ..errors import DevPodError, cause_of
from . import git
from .code_files import ADVICE, CodeFiles, Entry

MAX_BYTES = 200 * 1024 * 1024
_TIMESTAMP = 946684800  # any fixed time: a job dates the files anew


@dataclass(frozen=True)
class CodeSnapshot:
    """A folder's archive, ready to be stored."""

    archive: IO[bytes]
    size: int
    digest: str
    file_count: int
    git: dict[str, Any]
    files: CodeFiles

    def pieces(self) -> Iterator[bytes]:
        self.archive.seek(0)
        return iter(lambda: self.archive.read(1024 * 1024), b"")


@contextmanager
def freeze(folder: Path) -> Iterator[CodeSnapshot]:
    with tempfile.TemporaryFile() as archive:
        try:
            files = CodeFiles(folder)
            entries = files.entries
            _check_size(folder, entries)
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=archive, mtime=0) as compressed:
                pack((Item(each.name, each.path) for each in entries), compressed, mtime=_TIMESTAMP)
        except OSError as error:
            message = f"Cannot take a snapshot of {error.filename or folder}: {cause_of(error)}. {ADVICE}"
            raise DevPodError(message, "snapshot_failed") from error
        size, checksum = archive.tell(), hashlib.sha256()
        archive.seek(0)
        while piece := archive.read(1024 * 1024):
            checksum.update(piece)
        file_count = sum(not stat.S_ISDIR(entry.status.st_mode) for entry in entries)
        yield CodeSnapshot(archive, size, checksum.hexdigest(), file_count, _git_state(files), files)


def store_in(folder: str, code_snapshot: CodeSnapshot) -> bool:
    """Write the archive straight to the disk, as a pod can. Returns False if it was there already."""
    target = Path(folder, f"{code_snapshot.digest}.tar.gz")
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        if target.exists() and target.stat().st_size == code_snapshot.size:
            return False
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            file.writelines(code_snapshot.pieces())
        draft.replace(target)
    except OSError as error:
        raise DevPodError(
            f"Cannot store the snapshot in {folder}: {cause_of(error)}.", "snapshot_failed"
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()
    return True


def _check_size(folder: Path, entries: list[Entry]) -> None:
    sizes = [(entry.status.st_size, entry.name) for entry in entries if stat.S_ISREG(entry.status.st_mode)]
    total = sum(size for size, _name in sizes)
    if total > MAX_BYTES:
        largest = "".join(
            f"  {formats.size(size):>9}  {name}\n" for size, name in sorted(sizes, reverse=True)[:5]
        )
        raise DevPodError(
            f"{folder} holds {formats.size(total)}, and a snapshot may be {formats.size(MAX_BYTES)}. "
            f"Nothing was uploaded. The largest files:\n{largest}{ADVICE}",
            "snapshot_too_large",
        )


def _git_state(files: CodeFiles) -> dict[str, Any]:
    if not (commit := git.output(files.root, "rev-parse", "--verify", "HEAD")):
        return {}
    has_new_files = any(not (each.is_tracked or stat.S_ISDIR(each.status.st_mode)) for each in files.entries)
    is_dirty = has_new_files or git.output(
        files.root, "status", "--porcelain", "--untracked-files=no", "--", "."
    )
    return {"git_commit": commit, "git_dirty": bool(is_dirty)}
