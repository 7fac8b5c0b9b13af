"""Uploads of code that arrive in parts, in any order, and are stored once they are whole."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path

from devpod_spawner.agent.common.archives import BUFFER_BYTES, Source
from devpod_spawner.agent.common.tickets import Refusal

STALE_SECONDS = 24 * 3600
MAX_DRAFTS = 32
MAX_DRAFT_BYTES = 2**30
_PREFIX, _JOURNAL = ".upload-", ".parts"

Range = tuple[int, int]


class _Draft:
    """An unfinished upload. The journal beside it lists the ranges that have arrived, for the next files pod."""

    def __init__(self, path: Path) -> None:
        self.path, self.journal = path, path.with_suffix(_JOURNAL)
        self.lock = threading.Lock()
        self.users = 0
        self.ranges: list[Range] = []
        self.is_discarded = self.is_stored = False
        with contextlib.suppress(FileNotFoundError, ValueError):
            size = path.stat().st_size
            for line in self.journal.read_text().splitlines():
                start, end = map(int, line.split())
                self.add(start, min(end, size))

    def add(self, start: int, end: int) -> None:
        if start < end:
            touching = [(start, end), *(each for each in self.ranges if each[0] <= end and start <= each[1])]
            joined = min(each[0] for each in touching), max(each[1] for each in touching)
            self.ranges = sorted([joined, *(each for each in self.ranges if each not in touching)])

    def write(self, source: Source, start: int) -> None:
        """Write a part from `start` on. What arrives before a cut is kept."""
        end = start
        try:
            with open(self.path, "r+b", opener=_privately) as file:
                file.seek(start)
                while chunk := source.read(BUFFER_BYTES):
                    end += file.write(chunk)
                    file.flush()
                    with self.lock:
                        self.add(start, end)
        finally:
            with self.lock:
                if end > start and self.path.exists():
                    with open(self.journal, "a", opener=_privately) as journal:
                        journal.write(f"{start} {end}\n")

    def finish(self, store: Callable[[Path], object], digest: str) -> None:
        try:
            checksum = hashlib.sha256()
            with self.path.open("r+b") as file:
                while chunk := file.read(BUFFER_BYTES):
                    checksum.update(chunk)
                os.fsync(file.fileno())
            if checksum.hexdigest() != digest:
                raise Refusal(HTTPStatus.BAD_REQUEST, "The upload does not match its digest. Try again.")
            store(self.path)
            self.is_stored = True
        finally:
            self.discard()

    def discard(self) -> None:
        self.is_discarded = True
        self.journal.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)


class Uploads:
    """The unfinished uploads in the folder of code snapshots."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._in_use: dict[str, _Draft] = {}

    def received(self, digest: str) -> list[Range]:
        with self._draft(digest) as draft:
            return draft.ranges

    def receive(
        self, source: Source, start: int, size: int, digest: str, store: Callable[[Path], object]
    ) -> bool:
        """Take one part of an upload of `size` bytes. Returns whether it is now whole, and was given to `store`."""
        with self._draft(digest) as draft:
            if not draft.path.exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                self.sweep()
            try:
                draft.write(source, start)
            except (ConnectionError, TimeoutError):
                raise
            except OSError:  # as on a full disk, which gets its space back
                with draft.lock:
                    draft.discard()
                raise
            with draft.lock:
                if draft.is_discarded:
                    draft.discard()  # this part may have made the file anew
                    return draft.is_stored
                if not (draft.ranges and draft.ranges[0][0] == 0 and draft.ranges[0][1] >= size):
                    return False
                draft.finish(store, digest)
                return True

    def sweep(self) -> None:
        """Remove the drafts that are stale, and the oldest of too many."""
        found = []
        for path in self._folder.glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):
                found.append((path.stat(), path))
        count = total = 0
        with self._lock:
            for status, path in sorted(found, key=lambda each: -each[0].st_mtime):
                is_surplus = False
                if not path.suffix:  # neither a journal, nor a file that the store is writing
                    count, total = count + 1, total + status.st_size
                    is_surplus = count > MAX_DRAFTS or total > MAX_DRAFT_BYTES
                is_stale = time.time() - status.st_mtime > STALE_SECONDS
                if (is_stale or is_surplus) and path.stem.removeprefix(_PREFIX) not in self._in_use:
                    with contextlib.suppress(OSError):
                        _Draft(path).discard()

    @contextlib.contextmanager
    def _draft(self, digest: str) -> Iterator[_Draft]:
        """Yield the draft of a code snapshot, which all requests for it share."""
        with self._lock:
            # A stored one stays while it has users: each of them removes the file, which a new draft would share.
            if (draft := self._in_use.get(digest)) is None or (draft.is_discarded and not draft.is_stored):
                draft = self._in_use[digest] = _Draft(self._folder / f"{_PREFIX}{digest}")
                if not draft.ranges and draft.journal.exists():  # it has outlived its draft
                    draft.journal.unlink()
            draft.users += 1
        try:
            yield draft
        finally:
            with self._lock:
                draft.users -= 1
                if not draft.users and self._in_use.get(digest) is draft:
                    del self._in_use[digest]


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o600)
