"""A folder frozen as a tar in parts, whose bytes depend only on names, modes and contents.

Every file is read each time. No size or time can prove that one is unchanged, and reading takes little longer
than looking.
"""

import hashlib
import os
import stat
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...agent.common.archives import BUFFER_BYTES, END, Item, packed
from ...agent.common.code_store import THREADS, CodeStore, Incomplete, compressed, digest_of, index_of
from .. import formats
from ..errors import DevPodError, cause_of
from . import git
from .code_files import ADVICE, CodeFiles, Entry

MAX_BYTES = 200 * 1024 * 1024
_TIMESTAMP = 946684800  # any fixed time: a job dates the files anew
# Smaller parts make an edit smaller, and the index longer.
_USUAL_PART_BYTES = 256 * 1024
_LARGE_PART_BYTES = 1024 * 1024
_LARGE_PART_PIECES = _LARGE_PART_BYTES // BUFFER_BYTES


class Upload(NamedTuple):
    """Bytes that are ready to be sent."""

    file: IO[bytes]
    size: int
    digest: str


@contextmanager
def spooled(pieces: Iterable[bytes]) -> Iterator[Upload]:
    with tempfile.TemporaryFile() as file:
        checksum = hashlib.sha256()
        try:
            for piece in pieces:
                checksum.update(piece)
                file.write(piece)
            file.flush()
        except OSError as error:
            message = f"Cannot prepare the upload in {tempfile.gettempdir()}: {cause_of(error)}."
            raise DevPodError(message, "snapshot_failed") from error
        yield Upload(file, file.tell(), checksum.hexdigest())


@dataclass(frozen=True)
class CodeSnapshot:
    """A folder as it was read, ready to be stored."""

    tar: IO[bytes]
    places: dict[str, tuple[int, int]]
    """Each part's offset in the tar, and its size."""
    index: bytes
    digest: str
    git: dict[str, Any]
    files: CodeFiles

    @property
    def file_count(self) -> int:
        return sum(not stat.S_ISDIR(entry.status.st_mode) for entry in self.files.entries)

    def gzipped(self, parts: Iterable[str]) -> Iterator[bytes]:
        contents = map(self._read, parts)
        with ThreadPoolExecutor(THREADS) as pool:
            while some := list(islice(contents, 4 * THREADS)):
                yield from pool.map(compressed, some)

    def _read(self, part: str) -> bytes:
        offset, size = self.places[part]
        self.tar.seek(offset)
        return self.tar.read(size)


@contextmanager
def freeze(folder: Path) -> Iterator[CodeSnapshot]:
    with tempfile.TemporaryFile() as tar, ThreadPoolExecutor(1) as beside:
        parts, places = [], {}
        try:
            files = CodeFiles(folder)
            _check_size(folder, files.entries)
            git_state = beside.submit(_git_state, files)
            for part in _cut(files.entries):
                parts.append(digest_of(part))
                places[parts[-1]] = tar.tell(), tar.write(part)
            tar.flush()
        except OSError as error:
            message = f"Cannot take a snapshot of {error.filename or folder}: {cause_of(error)}. {ADVICE}"
            raise DevPodError(message, "snapshot_failed") from error
        index = index_of(parts)
        yield CodeSnapshot(tar, places, index, digest_of(index), git_state.result(), files)


def _cut(entries: list[Entry]) -> Iterator[bytes]:
    """The tar, in parts. Whether one ends after a file depends on that file, so an edit moves no other cut."""
    part: list[bytes] = []
    size = 0
    for entry in entries:
        pieces = packed(Item(entry.name, entry.path), entry.status, _TIMESTAMP)
        part.append(header := next(pieces))
        if entry.status.st_size > _USUAL_PART_BYTES and stat.S_ISREG(entry.status.st_mode):
            # Apart from its name and size, so that it may be renamed, or grow.
            yield b"".join(part)
            while some := b"".join(islice(pieces, _LARGE_PART_PIECES)):
                yield some
            part, size = [], 0
            continue
        part.append(content := b"".join(islice(pieces, _LARGE_PART_PIECES)))
        if next(pieces, None) is not None:
            raise OSError(f"{entry.name} grew by too much while it was read")
        size += (added := len(header) + len(content))
        if zlib.crc32(os.fsencode(entry.name)) % _USUAL_PART_BYTES < added or size > _LARGE_PART_BYTES:
            yield b"".join(part)
            part, size = [], 0
    yield b"".join([*part, END])


def store_in(folder: str, code_snapshot: CodeSnapshot) -> int:
    """Write what the disk lacks straight to it, as a pod can. Returns how many bytes that was."""
    store, sizes = CodeStore(Path(folder)), []

    def counted(part: bytes) -> bytes:
        sizes.append(len(part))
        return part

    try:
        store.add_index(code_snapshot.index)
        store.add_parts(map(counted, code_snapshot.gzipped(store.lacks(code_snapshot.digest))))
    except (OSError, Incomplete) as error:
        cause = cause_of(error) if isinstance(error, OSError) else f"its index is {error}"
        raise DevPodError(f"Cannot store the snapshot in {folder}: {cause}.", "snapshot_failed") from error
    return sum(sizes)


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
