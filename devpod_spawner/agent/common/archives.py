"""Packs and safely extracts tar streams, for pods and for the client on any system.

Links are kept as links, and no member is read or written through one. Paths are strings where there is one for
each file, since pathlib would take longer than the disk. tarfile's own extraction is not used: Python 3.10 may
lack its filters, and it gives a file its name before the file is whole.
"""

import contextlib
import io
import os
import re
import stat
import sys
import tarfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tarfile import TarInfo
from typing import IO, NamedTuple, Protocol, cast

BUFFER_BYTES = 128 * 1024
END = bytes(2 * tarfile.BLOCKSIZE)
_MALFORMED = (tarfile.TarError, ValueError, OverflowError, RecursionError)
# PAX records of a member that may be only the rest of a file.
VERSION_RECORD, OFFSET_RECORD = "DEVPOD.version", "DEVPOD.offset"
BINARY = getattr(os, "O_BINARY", 0)
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
# A file may have become a pipe since it was listed.
_READING = os.O_RDONLY | BINARY | _NO_FOLLOW | getattr(os, "O_NONBLOCK", 0)
_JUNCTION_TAG = 0xA0000003  # a link that Windows reports as a folder
_NOT_ON_WINDOWS = r'(?i)[\\:*?"<>|]|(^|/)(con|prn|aux|nul|com\d|lpt\d)($|[./])|[. ]($|/)'


class Source(Protocol):
    """Where bytes are read from."""

    def read(self, size: int, /) -> bytes: ...


class Pieces:
    """Pieces of bytes as a source."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = filter(None, pieces), io.BytesIO()

    def read(self, size: int) -> bytes:
        if data := self._piece.read(size):
            return data
        self._piece = io.BytesIO(next(self._pieces, b""))
        return self._piece.read(size)


class Sink(Protocol):
    """Where bytes are written to."""

    def write(self, data: bytes, /) -> object: ...


class BadArchive(Exception):
    """The archive is malformed or cut short."""


class UnsafeMember(BadArchive):
    """One member cannot be written safely. The rest of the archive can still be read."""


class Item(NamedTuple):
    """A file, link or folder to pack. A file that still has that `version` is packed from `offset` on."""

    name: str
    path: str | Path
    version: str = ""
    offset: int = 0


def pack(items: Iterable[Item], sink: Sink, *, missing_ok: bool = False) -> None:
    """Write a tar of the items, without sockets, pipes and devices."""

    def pieces() -> Iterator[bytes]:
        for item in items:
            try:
                yield from packed(item, os.lstat(item.path))
            except FileNotFoundError:
                if not missing_ok:
                    raise

    write_tar(pieces(), sink)


def write_tar(pieces: Iterable[bytes], sink: Sink) -> None:
    """Write packed members a buffer at a time, and end the tar."""
    waiting, size = [], 0
    for piece in pieces:
        waiting.append(piece)
        if (size := size + len(piece)) >= BUFFER_BYTES:
            sink.write(b"".join(waiting))
            waiting, size = [], 0
    sink.write(b"".join([*waiting, END]))


def packed(item: Item, status: os.stat_result, mtime: int | None = None) -> Iterator[bytes]:
    """One item's header, and for a file its content and then its padding. `mtime` gives it another time."""
    member = TarInfo(item.name)
    member.mode, member.mtime = status.st_mode & 0o777, mtime or int(status.st_mtime)
    if stat.S_ISREG(status.st_mode):
        descriptor = os.open(item.path, _READING)
        try:
            status = os.fstat(descriptor)
            member.size = status.st_size
            if sys.platform == "win32":  # which has no modes
                member.mode = 0o755 if os.read(descriptor, 2) == b"#!" else 0o644
                os.lseek(descriptor, 0, os.SEEK_SET)
            if item.version:
                member.pax_headers = records = {VERSION_RECORD: (version := version_of(status))}
                if item.offset and item.version == version:
                    offset = os.lseek(descriptor, min(item.offset, status.st_size), os.SEEK_SET)
                    records[OFFSET_RECORD], member.size = str(offset), member.size - offset
            yield member.tobuf(encoding="utf-8")
            left = member.size
            while left:
                if not (piece := os.read(descriptor, min(left, BUFFER_BYTES))):
                    raise OSError(f"{item.name} shrank while it was read")
                left -= len(piece)
                yield piece
            yield bytes(-member.size % tarfile.BLOCKSIZE)
        finally:
            os.close(descriptor)
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.mode = tarfile.SYMTYPE, 0o777
        member.linkname = os.readlink(item.path).replace(os.sep, "/")
        yield member.tobuf(encoding="utf-8")
    elif stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        yield member.tobuf(encoding="utf-8")


def pack_folder(folder: Path, sink: Sink, skip: Callable[[str], object] = lambda name: False) -> None:
    """Write a tar of a folder in which a running job may be renaming and removing files."""
    pack((Item(name, f"{folder}/{name}") for name, _ in walk(folder, skip)), sink, missing_ok=True)


def walk(
    folder: Path, skip: Callable[[str], object] = lambda name: False
) -> Iterator[tuple[str, os.stat_result]]:
    """All that is in a folder, with each folder before its contents."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        for name in _names_in(inside := f"{folder}/{prefix}"):
            try:
                status = os.lstat(inside + name)
            except FileNotFoundError:
                continue
            if not skip(prefix + name):
                yield prefix + name, status
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{prefix}{name}/")


def version_of(status: os.stat_result) -> str:
    """A text that changes whenever the file is written."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def _names_in(folder: str) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        yield from (entry.name for entry in entries)


def unpack(
    source: Source,
    folder: Path,
    place: Callable[[str], str | None] = lambda name: name,
    mtime: float | None = None,
) -> None:
    """Extract a whole archive. `place` gives a member another name, or none, and `mtime` gives all another time."""
    extractor = Extractor(folder)
    for member, content in members(source):
        if (name := "/".join(safe_parts(member.name))) and (placed := place(name)):
            member.name, member.mtime = placed, mtime or member.mtime
            extractor.extract(member, content)
    folder.mkdir(parents=True, exist_ok=True)


def members(source: Source) -> Iterator[tuple[TarInfo, Iterator[bytes]]]:
    """Each member with the pieces of its content, which can be read until the next member is."""
    try:
        # tarfile copies the rest of its buffer at each read, so a larger one is slower on small files.
        with tarfile.open(None, "r|", cast(IO[bytes], source), BUFFER_BYTES // 4, encoding="utf-8") as tar:
            while member := tar.next():
                if member.size < 0 or not abs(member.mtime) < 2**62 or "\0" in member.name + member.linkname:
                    raise BadArchive("a header is malformed")
                yield member, _content(tar, member)
                tar.members.clear()  # type: ignore[attr-defined]  # an output folder can hold millions
            # tarfile takes a missing or damaged header for the end, which is two blocks of zeros.
            rest = iter(partial(cast(Source, tar.fileobj).read, tarfile.BLOCKSIZE), b"")
            if next(rest, b"") != bytes(tarfile.BLOCKSIZE) or any(map(any, rest)):
                raise BadArchive("it was cut short")
    except _MALFORMED as error:
        raise BadArchive(f"it was cut short or is malformed ({error})") from error


def _content(tar: tarfile.TarFile, member: TarInfo) -> Iterator[bytes]:
    try:
        if member.isfile() and (file := tar.extractfile(member)):
            for start in range(0, member.size, BUFFER_BYTES):
                yield file.read(min(member.size - start, BUFFER_BYTES))
    except _MALFORMED as error:
        raise BadArchive("it was cut short") from error


class Extractor:
    """Writes members under one folder, which it makes with the first."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._draft_name = f".devpod-{os.urandom(16).hex()}"
        self._last_parts: tuple[str, ...] | None = None
        self._last_folder = ""

    def extract(self, member: TarInfo, content: Iterable[bytes], kept_draft: Path | None = None) -> None:
        """Write one member. A file appears, or is replaced, only when it is whole.

        Until then it is in `kept_draft`, if one is given. That outlasts a failure, so a later member can complete it.
        """
        parts = safe_parts(member.name)
        if member.isdir():
            folder = self.make_folders(parts)
            with contextlib.suppress(PermissionError):
                os.chmod(folder, member.mode & 0o777 | 0o700)
            return
        if not (parts and (member.isfile() or member.issym())):
            raise UnsafeMember(f"{member.name!r} is not a file, a folder or a symbolic link")
        folder = self.make_folders(parts[:-1])
        draft = kept_draft or f"{folder}/{self._draft_name}"
        try:
            if member.issym():
                os.symlink(member.linkname, draft)
            else:
                offset = member.pax_headers.get(OFFSET_RECORD, "0") if kept_draft else "0"
                if not offset.isdecimal():
                    raise BadArchive("a header is malformed")
                write_file(draft, member, content, _NO_FOLLOW, int(offset))
            os.replace(draft, f"{folder}/{parts[-1]}")
        except BaseException:
            if not kept_draft:
                with contextlib.suppress(OSError):
                    os.unlink(draft)
            raise

    def make_folders(self, parts: tuple[str, ...]) -> str:
        """Make a folder, and those on the way to it. None of them may be a link."""
        # Another archive cannot swap one for a link afterwards, since a rename never replaces a folder with one.
        if parts == self._last_parts:
            return self._last_folder
        if self._last_parts is None:
            self._folder.mkdir(parents=True, exist_ok=True)
        folder = str(self._folder)
        for part in parts:
            if not os.path.lexists(folder := f"{folder}/{part}"):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder)
            status = os.lstat(folder)
            if not stat.S_ISDIR(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION_TAG:
                raise UnsafeMember(f"{part!r} is a link or a file, and no name may pass through one")
        self._last_parts, self._last_folder = parts, folder
        return folder


def write_file(
    path: str | Path, member: TarInfo, content: Iterable[bytes], flags: int = 0, offset: int = 0
) -> None:
    """Write a member's content from `offset` on, and give the file the member's mode and time."""
    descriptor = os.open(
        path, os.O_WRONLY | BINARY | flags | (0 if offset else os.O_CREAT | os.O_TRUNC), 0o600
    )
    try:
        if offset:
            os.lseek(descriptor, offset, os.SEEK_SET)
        for piece in content:
            while piece := piece[os.write(descriptor, piece) :]:
                pass
        is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)  # `cp` may be told to write to /dev/null
    finally:
        os.close(descriptor)
    if is_file:
        os.utime(path, (member.mtime, member.mtime))
        os.chmod(path, member.mode & 0o777)


def safe_parts(name: str) -> tuple[str, ...]:
    """The parts of a member's name. A name that leads out of its folder is refused."""
    parts = name.split("/")
    if name.startswith("/") or ".." in parts:
        raise UnsafeMember(f"{name!r} points outside its folder")
    if "" in parts or "." in parts:
        parts = [part for part in parts if part not in ("", ".")]
    if sys.platform == "win32" and re.search(_NOT_ON_WINDOWS, "/".join(parts)):
        raise UnsafeMember(f"{name!r} is not a name that Windows allows")
    return tuple(parts)
