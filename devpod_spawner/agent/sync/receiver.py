"""Keeping a folder of the pod like one on the user's machine, without losing what was made or edited here."""

import contextlib
import fcntl
import hashlib
import json
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tarfile import TarInfo
from typing import NamedTuple

from devpod_spawner.agent.common.archives import BadArchive, Extractor, Pieces, members
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.marks import mark
from devpod_spawner.agent.sync.protocol import (
    FOLDER,
    GREETING,
    Channel,
    Doubt,
    file_fingerprint,
    fingerprint,
    stamp,
)

RECORDS = ".local/state/devpod-sync"
FAILED = 74  # EX_IOERR


class Synced(NamedTuple):
    """What is remembered of an entry from when both ends last had the same."""

    source_stamp: str
    pod_stamp: str
    fingerprint: str
    is_ours: bool
    """False for one that was here already, which is never removed."""


def receive(destination: str, source: str) -> int:
    """Serve rounds until the client leaves. `source` tells apart the folders that are synced to one place."""
    channel = Channel(sys.stdin.buffer, sys.stdout.buffer)
    folder = Path.home() / os.path.expanduser(destination)
    sys.stdout.buffer.write(GREETING)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        folder = folder.resolve()
        key = hashlib.sha256(os.fsencode(f"{folder}\0{source}")).hexdigest()[:32]
        channel.send(str(folder))
        while True:
            listing = channel.receive()
            with _record(Path.home() / RECORDS / f"{key}.json") as record:
                report = Round(folder, record, listing).run(channel)
            channel.send(report)
            if report["sent"]:
                mark("transfer")  # one edit is too few bytes for the sidecar to notice
    except (EOFError, BrokenPipeError):
        return 0
    except OSError as error:
        print(f"{error.filename2 or error.filename or folder}: {error.strerror}", file=sys.stderr)
    except BadArchive as error:
        print(error, file=sys.stderr)
    return FAILED


@contextlib.contextmanager
def _record(file: Path) -> Iterator[dict[str, Synced]]:
    """The record of one pair of folders. It is saved after a broken round too, and `exec` may meet a `--watch`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            before = {name: Synced(*each) for name, each in json.loads(file.read_bytes())["entries"].items()}
        except (FileNotFoundError, ValueError):
            before = {}  # then nothing is ours, so nothing is lost
        record = dict(before)
        try:
            yield record
        finally:
            if record != before:
                replace_file(file, json.dumps({"version": 1, "entries": record}))


class Round:
    """One comparison of the client's listing with the folder, and the changes that follow."""

    def __init__(self, folder: Path, record: dict[str, Synced], listing: dict[str, str]) -> None:
        self._folder, self._record, self._listing = folder, record, listing
        self._extractor = Extractor(folder)
        self._is_folder = {"": True}
        self._compared: dict[str, str | None] = {}
        self._report: dict[str, list[str]] = {"sent": [], "removed": [], "kept": [], "conflicts": []}

    def run(self, channel: Channel) -> dict[str, list[str]]:
        self._remove_unlisted()
        doubts = dict(self._doubts())
        channel.send(doubts)
        for name in channel.receive():
            in_pod, last_synced = doubts[name]
            is_ours = in_pod == last_synced and self._record[name].is_ours
            self._record[name] = Synced(
                self._listing[name], self._compared[name] or "", in_pod or "", is_ours
            )
        for member, content in members(Pieces(channel.frames())):
            self._take(member, content)
        return self._report

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def _stamp(self, name: str) -> str | None:
        """None if there is no such entry. What a link leads to is no part of the folder."""
        parent = name.rpartition("/")[0]
        if parent not in self._is_folder:
            self._is_folder[parent] = self._stamp(parent) == FOLDER
        try:
            return stamp(os.lstat(self._path(name))) if self._is_folder[parent] else None
        except FileNotFoundError:
            return None

    def _fingerprint(self, name: str, now: str | None) -> str | None:
        synced = self._record.get(name)
        if synced and synced.pod_stamp == now:
            return synced.fingerprint
        return now and fingerprint(self._path(name))

    def _remove_unlisted(self) -> None:
        """Remove what sync put here and the client no longer has, such as a folder that has become a file."""
        gone = (
            name
            for name, synced in self._record.items()
            if name not in self._listing or (self._listing[name] == FOLDER) != (synced.fingerprint == FOLDER)
        )
        for name in sorted(gone, reverse=True):
            synced, now = self._record[name], self._stamp(name)
            if now == FOLDER:
                if synced.is_ours and synced.fingerprint == FOLDER:
                    with contextlib.suppress(OSError):  # it holds files of the pod's own
                        os.rmdir(self._path(name))
            elif now and synced.is_ours and self._fingerprint(name, now) == synced.fingerprint:
                os.unlink(self._path(name))
                self._report["removed"].append(name)
            elif now and name not in self._listing:
                self._report["kept"].append(name)
            del self._record[name]
        self._is_folder = {"": True}

    def _doubts(self) -> Iterator[tuple[str, Doubt]]:
        for name, source_stamp in self._listing.items():
            synced, now = self._record.get(name), self._stamp(name)
            if not (source_stamp and synced and (source_stamp, now) == synced[:2]):
                self._compared[name] = now
                yield name, Doubt(self._fingerprint(name, now), synced.fingerprint if synced else None)

    def _take(self, member: TarInfo, content: Iterator[bytes]) -> None:
        name, path = member.name, self._path(member.name)
        now, is_folder = self._stamp(name), member.isdir()
        is_free = self._is_folder[name.rpartition("/")[0]] and now == self._compared[name]
        if is_folder and now == FOLDER:
            self._is_folder[name] = True  # a program made it just now
            return
        if not (is_free and self._make_way(path, now, for_folder=is_folder)):
            self._report["conflicts"].append(name)
            return
        digest = hashlib.sha256()
        # Not the source's time, which may be older than what make or Python has built from the last version.
        member.mtime = time.time()
        self._extractor.extract(member, _hashing(content, digest.update))
        if member.isfile():
            made = file_fingerprint(digest.hexdigest(), is_program=bool(member.mode & stat.S_IXUSR))
        else:
            made = fingerprint(path)
        self._record[name] = Synced(self._listing[name], stamp(os.lstat(path)), made, is_ours=True)
        if is_folder:
            self._is_folder[name] = True
        else:
            self._report["sent"].append(name)

    @staticmethod
    def _make_way(path: str, now: str | None, *, for_folder: bool) -> bool:
        """Clear a name for an entry of the other kind. A folder with anything in it stays, even with --overwrite."""
        if now == FOLDER:
            if os.listdir(path):
                return False
            os.rmdir(path)
        elif now and for_folder:
            os.unlink(path)
        return True


def _hashing(content: Iterator[bytes], update: Callable[[bytes], None]) -> Iterator[bytes]:
    for piece in content:
        update(piece)
        yield piece
