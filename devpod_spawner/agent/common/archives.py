"""Packs and safely extracts tar streams, for pods and for the client on any system.

Links are kept as links, and no member is read or written through one. tarfile's own extraction is not
used: Python 3.10 may lack its filters, and it gives a file its name before the file is whole.
"""

import contextlib
import os
import re
import shutil
import stat
import sys
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, Protocol, cast

BUFFER_BYTES = 128 * 1024
# PAX headers of a member that may be only the rest of a file.
VERSION_HEADER, _OFFSET_HEADER = "DEVPOD.version", "DEVPOD.offset"
_END_MARKER_BYTES = 2 * tarfile.BLOCKSIZE
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_JUNCTION_TAG = 0xA0000003  # a link that Windows reports as a folder
_NOT_ON_WINDOWS = re.compile(
    r'[\\:*?"<>|]|(^|/)(con|prn|aux|nul|com\d|lpt\d)($|[./])|[. ]($|/)', re.IGNORECASE
)


class Source(Protocol):
    """Where bytes are read from."""

    def read(self, size: int, /) -> bytes: ...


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
    path: Path
    version: str = ""
    offset: int = 0


def pack(items: Iterable[Item], sink: Sink, *, mtime: int | None = None, missing_ok: bool = False) -> None:
    """Write a tar of the items, without sockets, pipes and devices. `mtime` gives them all one time."""
    with tarfile.open(fileobj=cast(IO[bytes], sink), mode="w|", bufsize=BUFFER_BYTES) as tar:
        tar.copybufsize = BUFFER_BYTES  # type: ignore[attr-defined]
        for item in items:
            try:
                _add(tar, item, mtime)
            except FileNotFoundError:
                if not missing_ok:
                    raise
            _forget_members(tar)


def pack_folder(folder: Path, sink: Sink, skip: Callable[[str], object] = lambda name: False) -> None:
    """Write a tar of a folder in which a running job may be renaming and removing files."""
    pack((Item(name, folder / name) for name, _ in walk(folder, skip)), sink, missing_ok=True)


def walk(
    folder: Path, skip: Callable[[str], object] = lambda name: False
) -> Iterator[tuple[str, os.stat_result]]:
    """All that is in a folder, with each folder before its contents."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        for name in _names_in(folder / prefix):
            try:
                status = os.lstat(folder / prefix / name)
            except FileNotFoundError:
                continue
            if not skip(prefix + name):
                yield prefix + name, status
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{prefix}{name}/")


def version_of(status: os.stat_result) -> str:
    """A text that changes whenever the file is written."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def _names_in(folder: Path) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        yield from (entry.name for entry in entries)


def _add(tar: tarfile.TarFile, item: Item, mtime: int | None) -> None:
    member, status = tarfile.TarInfo(item.name), item.path.lstat()
    member.mode, member.mtime = status.st_mode & 0o777, mtime or int(status.st_mtime)
    if stat.S_ISREG(status.st_mode):
        with open(item.path, "rb", opener=lambda path, flags: os.open(path, flags | _NO_FOLLOW)) as file:
            if sys.platform == "win32":  # which has no modes
                member.mode = 0o755 if file.read(2) == b"#!" else 0o644
            status = os.fstat(file.fileno())
            offset = min(item.offset, status.st_size) if item.version == version_of(status) else 0
            if item.version:
                member.pax_headers = {VERSION_HEADER: version_of(status), _OFFSET_HEADER: str(offset)}
            member.size = status.st_size - file.seek(offset)
            tar.addfile(member, file)
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.mode = tarfile.SYMTYPE, 0o777
        member.linkname = os.readlink(item.path).replace(os.sep, "/")
        tar.addfile(member)
    elif stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        tar.addfile(member)


def unpack(
    source: Source,
    folder: Path,
    place: Callable[[str], str | None] = lambda name: name,
    mtime: float | None = None,
) -> None:
    """Extract a whole archive. `place` gives a member another name, or none, and `mtime` gives all another time."""

    def take(member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        if (name := "/".join(safe_parts(member.name))) and (placed := place(name)):
            member.name, member.mtime = placed, mtime or member.mtime
            extract(member, content, folder)

    read_members(source, folder, take)


def read_members(
    source: Source, folder: Path, take: Callable[[tarfile.TarInfo, IO[bytes] | None], None]
) -> None:
    """Make `folder` once the archive begins, and hand `take` each member, with its content if it is a file."""
    counted = _Counted(source)
    try:
        with tarfile.open(fileobj=cast(IO[bytes], counted), mode="r|", bufsize=BUFFER_BYTES) as tar:
            folder.mkdir(parents=True, exist_ok=True)
            while member := tar.next():
                take(member, tar.extractfile(member) if member.isfile() else None)
                _forget_members(tar)
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise BadArchive(str(error)) from error
    # tarfile takes a stream that stops between two members for a whole one.
    while counted.read(BUFFER_BYTES):
        pass
    if counted.count < tar.offset + _END_MARKER_BYTES:
        raise BadArchive("it was cut short")


def extract(
    member: tarfile.TarInfo, content: IO[bytes] | None, folder: Path, kept_draft: Path | None = None
) -> None:
    """Write one member under `folder`. A file appears, or is replaced, only when it is whole.

    Until then it is in `kept_draft`, if one is given. That outlasts a failure, so a later member can complete it.
    """
    parts = safe_parts(member.name)
    if member.isdir():
        path = make_folders(folder, parts)
        with contextlib.suppress(PermissionError):
            path.chmod(member.mode & 0o777 | 0o700)
        return
    if not (parts and (content or member.issym())):
        raise UnsafeMember(f"{member.name!r} is not a file, a folder or a symbolic link")
    path = make_folders(folder, parts[:-1]) / parts[-1]
    draft = kept_draft or path.with_name(f".devpod-{os.urandom(16).hex()}")
    try:
        if content:
            offset = int(member.pax_headers.get(_OFFSET_HEADER, 0)) if kept_draft else 0
            with draft.open("r+b" if offset else "wb") as file:
                file.seek(offset)
                shutil.copyfileobj(content, file, BUFFER_BYTES)
            draft.chmod(member.mode & 0o777)
            os.utime(draft, (member.mtime, member.mtime))
        else:
            draft.symlink_to(member.linkname)
        draft.replace(path)
    finally:
        if not kept_draft:
            draft.unlink(missing_ok=True)


def safe_parts(name: str) -> tuple[str, ...]:
    """The parts of a member's name. A name that leads out of its folder is refused."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise UnsafeMember(f"{name!r} points outside its folder")
    if sys.platform == "win32" and _NOT_ON_WINDOWS.search("/".join(path.parts)):
        raise UnsafeMember(f"{name!r} is not a name that Windows allows")
    return path.parts


def make_folders(folder: Path, parts: Iterable[str]) -> Path:
    """Make a folder under `folder`, and those on the way to it. None of them may be a link."""
    # Another archive cannot swap one for a link afterwards, since a rename never replaces a folder with one.
    for part in parts:
        folder /= part
        if not os.path.lexists(folder):
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
        status = folder.lstat()
        if not stat.S_ISDIR(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION_TAG:
            raise UnsafeMember(f"{part!r} is a link or a file, and no name may pass through one")
    return folder


class _Counted:
    def __init__(self, source: Source) -> None:
        self._source, self.count = source, 0

    def read(self, size: int) -> bytes:
        data = self._source.read(size)
        self.count += len(data)
        return data


def _forget_members(tar: tarfile.TarFile) -> None:
    # tarfile remembers each one, and an output folder can hold millions.
    tar.members.clear()  # type: ignore[attr-defined]
