"""Both ends of `devpodctl cp`. It copies as `scp -rp` does, but as one stream, with no round trip for each file.

The pod prints `GREETING`. The sender then writes a `Plan` as a line of JSON, and a tar in which each source is
named by its place in that plan.
"""

import contextlib
import errno
import glob
import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from tarfile import TarInfo
from typing import IO, NamedTuple

from ..common.archives import (
    BadArchive,
    Item,
    Sink,
    UnsafeMember,
    members,
    packed,
    safe_parts,
    version_of,
    write_file,
    write_tar,
)

GREETING = b"devpod-copy 1\n"
CONTENTS = "."
_MOST_PLAN_BYTES = 64 * 2**20

Report = Callable[[str], None]
"""Takes a problem with one file, after which the copy goes on."""
Progress = Callable[[int, int], None]
"""Takes the bytes so far, and their total."""


class Plan(NamedTuple):
    """What is about to be sent."""

    names: list[str]
    """Each source's own name, or `CONTENTS` for one such as `folder/.`."""
    size: int
    versions: dict[str, str]
    """Of each source, by its place. Both machines may mount the same disk."""


def name_of(source: str) -> str:
    name = os.path.basename(source.rstrip(f"/{os.sep}"))
    return CONTENTS if name in ("", "..") else name


def as_glob(pattern: str) -> str:
    """A pattern in which a backslash escapes, as Python's glob takes it."""
    return re.sub(r"\\(.)", lambda match: glob.escape(match[1]), pattern)


def send(sources: Sequence[str], sink: Sink, report: Report, progress: Progress) -> None:
    found = [each for place, path in enumerate(sources) for each in _find(str(place), path, (), report)]
    total = sum(status.st_size for _, status in found if stat.S_ISREG(status.st_mode))
    versions = {item.name: version_of(status) for item, status in found if "/" not in item.name}
    sink.write(json.dumps(Plan([name_of(source) for source in sources], total, versions)).encode() + b"\n")

    def pieces() -> Iterator[bytes]:
        done = 0
        for item, status in found:
            try:
                header = next(rest := packed(item, status))
            except OSError as error:
                report(problem(error))
                continue
            yield header
            for piece in rest:
                yield piece
                progress(done := min(done + len(piece), total), total)

    write_tar(pieces(), sink)


def _find(
    name: str, path: str, above: tuple[tuple[int, int], ...], report: Report
) -> Iterator[tuple[Item, os.stat_result]]:
    """A source and all below it, through links."""
    try:
        if stat.S_ISLNK((status := os.lstat(path)).st_mode):
            status, path = os.stat(path), os.path.realpath(path)
        if stat.S_ISREG(status.st_mode):
            yield Item(name, path), status
        elif not stat.S_ISDIR(status.st_mode):
            report(f"{path}: Not a file or a folder")
        elif status.st_ino and (status.st_dev, status.st_ino) in above:
            report(f"{path}: A link inside it leads back to it")
        else:
            yield Item(name, path), status
            above = (*above, (status.st_dev, status.st_ino))
            for each in os.listdir(path):
                yield from _find(f"{name}/{each}", f"{path}/{each}", above, report)
    except OSError as error:
        report(problem(error))


def read_plan(stream: IO[bytes]) -> Plan:
    try:
        names, size, versions = json.loads(stream.readline(_MOST_PLAN_BYTES))
        if any(name != CONTENTS and safe_parts(name) != (name,) for name in names):
            raise ValueError
        return Plan(names, int(size), dict(versions))
    except (ValueError, TypeError, AttributeError) as error:
        raise BadArchive("it was cut short") from error


def receive(plan: Plan, stream: IO[bytes], destination: str, report: Report, progress: Progress) -> None:
    """Write files in place, and through links that are there already. No link is ever made."""
    if is_into := os.path.isdir(destination):
        targets = {str(place): os.path.join(destination, name) for place, name in enumerate(plan.names)}
    elif len(plan.names) == 1:
        targets = {"0": destination}
    else:
        raise OSError(errno.ENOTDIR, "Several sources need a folder that exists", destination)
    in_place = {place for place, path in targets.items() if _is_the_source(path, plan.versions.get(place))}
    folders, done = [], 0

    def counted(content: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal done
        for piece in content:
            yield piece
            progress(done := done + len(piece), plan.size)

    for member, content in members(stream):
        place, _, inner = member.name.partition("/")
        if place not in targets or not (member.isfile() or member.isdir()):
            raise BadArchive(f"{member.name!r} was not asked for")
        if place in in_place:  # writing would empty the files that are being read
            continue
        path = targets[place]
        try:
            path = "/".join((path, *safe_parts(inner)))
            if member.isfile():
                _write(path, member, counted(content))
            elif inner or not (is_into and plan.names[int(place)] == CONTENTS):
                _make_folder(path, member)
                folders.append((path, member))
        except UnsafeMember as error:
            report(str(error))
        except OSError as error:
            error.filename = path
            if error.errno in (errno.ENOSPC, errno.EDQUOT) or (member.isdir() and not inner):
                raise
            report(problem(error))
    for path, member in reversed(folders):
        with contextlib.suppress(PermissionError):  # someone else's, which we may only write in
            os.utime(path, (member.mtime, member.mtime))
            os.chmod(path, member.mode & 0o777)


def _is_the_source(path: str, version: str | None) -> bool:
    with contextlib.suppress(OSError):
        return version_of(os.stat(path)) == version
    return False


def _write(path: str, member: TarInfo, content: Iterator[bytes]) -> None:
    """An earlier copy of a read-only file is replaced. One that is read-only at this end alone stays protected."""
    if not member.mode & stat.S_IWUSR and os.path.isfile(path):
        os.chmod(path, os.stat(path).st_mode | stat.S_IWUSR)
    write_file(path, member, content)


def _make_folder(path: str, member: TarInfo) -> None:
    if not os.path.isdir(path):
        os.mkdir(path, member.mode & 0o777 | stat.S_IRWXU)
    elif not member.mode & stat.S_IWUSR:
        os.chmod(path, os.stat(path).st_mode | stat.S_IWUSR)


def problem(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)
