"""Folders as tar streams. Links are kept as links, and nothing is ever read or written through one."""

import contextlib
import os
import shutil
import stat
import tarfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Protocol, cast

BUFFER_BYTES = 128 * 1024
FOLDER_ONLY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Source(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Sink(Protocol):
    def write(self, data: bytes, /) -> object: ...


class BadArchive(Exception):
    pass


def pack(folder: Path, sink: Sink, skip: Callable[[str], object] = lambda name: False) -> None:
    pack_chosen(folder.joinpath, sink, ((name, "", 0) for name, _ in walk(folder, skip)))


def pack_chosen(locate: Callable[[str], Path], sink: Sink, wanted: Iterable[tuple[str, str, int]]) -> None:
    """`wanted` has names, each with a version and an offset. A file that still has that version starts there."""
    with tarfile.open(fileobj=cast(IO[bytes], sink), mode="w|", bufsize=BUFFER_BYTES) as tar:
        tar.copybufsize = BUFFER_BYTES  # type: ignore[attr-defined]
        for name, version, offset in wanted:
            # A running job renames and removes files.
            with contextlib.suppress(FileNotFoundError):
                _add(tar, locate(name), name, version, offset)
            _forget_members(tar)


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
    """Differs after a write."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def _names_in(folder: Path) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        yield from (entry.name for entry in entries)


def _add(tar: tarfile.TarFile, path: Path, name: str, version: str, offset: int) -> None:
    """Sockets, pipes and devices are left out."""
    member = tarfile.TarInfo(name)
    status = path.lstat()
    member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if stat.S_ISREG(status.st_mode):
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            status = os.fstat(file.fileno())
            offset = min(offset, status.st_size) if version == version_of(status) else 0
            if version:
                member.pax_headers = {"DEVPOD.version": version_of(status), "DEVPOD.offset": str(offset)}
            member.size = status.st_size - file.seek(offset)
            tar.addfile(member, file)
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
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
    """A file appears, or is replaced, only when it is whole.

    `place` gives a member another name, or none, and `mtime` gives all of them another time.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tarfile.open(fileobj=cast(IO[bytes], source), mode="r|", bufsize=BUFFER_BYTES) as tar:
            while member := tar.next():
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise BadArchive(f"{member.name!r} points outside its folder")
                if name.parts and (placed := place(str(name))):
                    member.mtime = mtime or member.mtime
                    _extract(tar, member, folder, PurePosixPath(placed))
                _forget_members(tar)
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise BadArchive(str(error)) from error
    # tarfile takes a stream that stops between two members for a whole one. The source knows better.
    while source.read(BUFFER_BYTES):
        pass


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path, name: PurePosixPath) -> None:
    if member.isdir():
        with _opened(folder, name) as descriptor, contextlib.suppress(PermissionError):
            os.chmod(descriptor, member.mode & 0o777 | 0o700)
        return
    if not (member.isfile() or member.issym()):
        raise BadArchive(f"{member.name!r} is not a file, a folder or a symbolic link")
    draft = f".devpod-{uuid.uuid4().hex}"
    with _opened(folder, name.parent) as parent:
        try:
            if member.issym():
                os.symlink(member.linkname, draft, dir_fd=parent)
            else:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=parent), "wb") as file:
                    shutil.copyfileobj(cast(IO[bytes], tar.extractfile(member)), file, BUFFER_BYTES)
                    os.chmod(file.fileno(), member.mode & 0o777)
                os.utime(draft, (member.mtime, member.mtime), dir_fd=parent)
            os.rename(draft, name.name, src_dir_fd=parent, dst_dir_fd=parent)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)


@contextlib.contextmanager
def _opened(folder: Path, inside: PurePosixPath) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in inside.parts:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=descriptor)
            try:
                descriptor, outer = os.open(part, FOLDER_ONLY, dir_fd=descriptor), descriptor
            except NotADirectoryError:
                raise BadArchive(f"{str(inside)!r} passes through a link or a file") from None
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def _forget_members(tar: tarfile.TarFile) -> None:
    """tarfile remembers each one, and an output folder can hold millions."""
    tar.members.clear()  # type: ignore[attr-defined]
