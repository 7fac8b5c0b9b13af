"""Bringing a job's output folder to this machine."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

from ...agent.common.code_folders import not_yet_kept
from ..errors import DevPodError, Unreachable, cause_of
from . import fetch_record
from .fetch_record import FetchRecord

_PIECE_BYTES = 1024 * 1024
_END_MARKER_BYTES = 2 * tarfile.BLOCKSIZE
_NOT_ON_WINDOWS = re.compile(
    r'[\\:*?"<>|]|(^|/)(con|prn|aux|nul|com\d|lpt\d)($|[./])|[. ]($|/)', re.IGNORECASE
)


def copy_folder(source: Path, destination: Path) -> None:
    """For a pod, which has the disk."""
    if destination.resolve() == source.resolve():
        return
    if destination.resolve().is_relative_to(source.resolve()):
        raise DevPodError(f"{destination} is inside {source}. Choose another folder.", "bad_usage")

    copied = []
    parts = {"": source} | not_yet_kept(source)

    def clear_the_way(prefix: str, folder: str, names: list[str]) -> list[str]:
        for name in names:
            copied.append(Path(prefix, Path(folder, name).relative_to(parts[prefix])).as_posix())
            if (old := destination / copied[-1]).is_symlink():
                old.unlink()
        return []

    try:
        for prefix, part in parts.items():
            ignore = partial(clear_the_way, prefix)
            shutil.copytree(part, destination / prefix, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        record = FetchRecord(destination)
        for name in copied:
            record.add(name)
    except OSError as error:
        raise DevPodError(f"Cannot copy {source}: {cause_of(error)}.", "local_file") from error


def unpack(pieces: Iterator[bytes], record: FetchRecord, report: Callable[[str], None]) -> None:
    """Nothing is written outside the record's folder, and no file gets its name before it is whole."""
    stream, root = _Stream(pieces), record.root
    links = []
    try:
        with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|", bufsize=64 * 1024) as tar:
            root.mkdir(parents=True, exist_ok=True)
            for member in tar:
                if not (path := _inside(root, member.name)):
                    report(f"Left out {member.name}: that name cannot be written safely here.")
                elif member.isdir():
                    path.mkdir(parents=True, exist_ok=True)
                    record.add(member.name)
                elif member.isreg() and (content := tar.extractfile(member)):
                    _write(path, content, member, record)
                elif member.islnk() and (original := _inside(root, member.linkname)) and original.is_file():
                    with original.open("rb") as content:
                        _write(path, content, member, record)
                elif member.issym():
                    links.append(member)
                else:
                    report(f"Left out {member.name}: it is not a file.")
            while stream.read(_PIECE_BYTES):
                pass
            if stream.count < tar.offset + _END_MARKER_BYTES:
                raise tarfile.ReadError
        for member in links:
            _link(record, member, report)
    except tarfile.TarError as error:
        raise Unreachable("The download was cut short.") from error
    except OSError as error:
        raise DevPodError(
            f"Cannot write {error.filename or root}: {cause_of(error)}.", "local_file"
        ) from error


class _Stream:
    """Gives whatever has arrived, which tarfile accepts."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self.count = 0

    def read(self, _size: int) -> bytes:
        piece = next(self._pieces, b"")
        self.count += len(piece)
        return piece


def _inside(root: Path, name: str) -> Path | None:
    parts = PurePosixPath(name).parts
    if (
        name.startswith("/")
        or ".." in parts
        or parts[:1] == (fetch_record.NAME,)
        or (sys.platform == "win32" and _NOT_ON_WINDOWS.search("/".join(parts)))
    ):
        return None
    path = root.joinpath(*parts)
    return path if Path(os.path.realpath(path)).is_relative_to(root) else None


def _write(path: Path, content: IO[bytes], member: tarfile.TarInfo, record: FetchRecord) -> None:
    """The member may be only the rest of a file, whose beginning an earlier download left."""
    version = member.pax_headers.get("DEVPOD.version", "")
    draft = record.draft(member.name, version or os.urandom(8).hex())
    draft.touch()
    with draft.open("r+b") as file:
        file.seek(int(member.pax_headers.get("DEVPOD.offset", 0)))
        shutil.copyfileobj(content, file, _PIECE_BYTES)
    draft.chmod(member.mode & 0o755 | 0o600)
    os.utime(draft, (member.mtime, member.mtime))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(path)
    record.add(member.name, version)


def _link(record: FetchRecord, member: tarfile.TarInfo, report: Callable[[str], None]) -> None:
    root = record.root
    path, target = root / member.name, PurePosixPath(member.linkname)
    # After a name, `..` depends on whether that name is itself a link, now or later.
    climbs_late = ".." in "/".join(target.parts).lstrip("./").split("/")
    leads_to = Path(os.path.realpath(path.parent / target))
    if (
        climbs_late
        or target.is_absolute()
        or not (_inside(root, member.name) and leads_to.is_relative_to(root))
    ):
        report(f"Left out the link {member.name}: it leads outside, to {member.linkname}.")
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)
        record.add(member.name)
    except OSError as error:  # Windows lets few users make them
        report(f"Left out the link {member.name}: {cause_of(error)}.")
