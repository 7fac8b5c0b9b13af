"""Brings a job's outputs to this machine: through the files pod, going on after a cut, or from a mounted disk."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from tarfile import TarInfo
from typing import TypeVar

from ...agent.common import archives
from ...agent.common.code_folders import not_yet_kept
from ..errors import DevPodError, Unreachable, cause_of
from . import fetch_record
from .fetch_record import FetchRecord
from .files_pod import FilesPod

# The proxy leaves a connection open when the pod behind it goes, so silence is the only sign.
# Each try that brings nothing waits twice as long, for the sake of a slow disk.
_TIMEOUT_SECONDS = 5.0
_MAX_STALLED_TRIES = 5
_PAUSE_SECONDS = 0.5
# The size of the list of files in one request. An ingress may refuse a body of over 1 MiB.
_BATCH_BYTES = 256 * 1024

_Result = TypeVar("_Result")


class Fetch:
    """One download of one job's output folder. Files that the destination already has are passed over."""

    def __init__(
        self,
        pod: FilesPod,
        job_id: str,
        destination: Path,
        report: Callable[[str], None],
        on_bytes: Callable[[int], None],
        paths: Sequence[str] = (),
    ) -> None:
        self._paths = paths
        self._pod, self._job_id, self._report, self._on_bytes = pod, job_id, report, on_bytes
        self._record = FetchRecord(destination.resolve())
        self._byte_count = 0
        self._batch: list[tuple[str, str]] = []

    def run(self) -> None:
        listing = self._retry(lambda timeout: self._pod.list_outputs(self._job_id, timeout))
        if self._paths:
            wanted = chosen([name for name, _ in listing or ()], self._paths)
            listing = [each for each in listing or () if each[0] in wanted]
        if listing is None:  # no such folder, or a pod of the first release; the download tells which
            self._retry(lambda timeout: self._unpack(None, timeout))
        for self._batch in _batches([each for each in listing or () if not self._record.has(*each)]):
            self._retry(lambda timeout: self._unpack(self._missing(), timeout))
        self._record.remove_drafts()

    def _missing(self) -> list[tuple[str, str, int]]:
        return self._record.with_offsets(each for each in self._batch if each[0] not in self._record.arrived)

    def _unpack(self, wanted: list[tuple[str, str, int]] | None, timeout: float) -> None:
        with closing(self._pod.download_outputs(self._job_id, wanted, timeout)) as pieces:
            unpack(map(self._count, pieces), self._record, self._report)

    def _count(self, piece: bytes) -> bytes:
        self._byte_count += len(piece)
        self._on_bytes(self._byte_count)
        return piece

    def _retry(self, transfer: Callable[[float], _Result]) -> _Result:
        stalled, furthest = 0, (0, 0)
        while True:
            try:
                return transfer(_TIMEOUT_SECONDS * 2**stalled)
            except Unreachable as error:
                progress = len(self._record.arrived), sum(offset for _, _, offset in self._missing())
                stalled, furthest = (0, progress) if progress > furthest else (stalled + 1, furthest)
                if stalled == _MAX_STALLED_TRIES:
                    advice = f"{self._record.root} is incomplete. The next fetch goes on from there."
                    raise Unreachable(f"{error.message}\n{advice}", error.reason) from error
            time.sleep(_PAUSE_SECONDS * 2**stalled)


def chosen(names: Sequence[str], paths: Sequence[str]) -> set[str]:
    """The names that these paths or patterns match, or that are in a folder that they match."""
    found: set[str] = set()
    for path in paths:
        pattern = PurePosixPath(path).as_posix()
        matching = {
            name
            for name in names
            if f"{name}/".startswith(f"{pattern}/")
            or fnmatchcase(name, pattern)
            or fnmatchcase(name, f"{pattern}/*")
        }
        if not matching:
            top = ", ".join(sorted({name.partition("/")[0] for name in names})[:20]) or "nothing"
            raise DevPodError(f"No output matches {path}. The output folder has: {top}.", "no_outputs")
        found |= matching
    return found


def _batches(files: list[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    start = size = 0
    for index, each in enumerate(files, 1):
        size += len(json.dumps(each))
        if size > _BATCH_BYTES or index == len(files):
            yield files[start:index]
            start, size = index, 0


def copy_folder(source: Path, destination: Path, paths: Sequence[str] = ()) -> None:
    """Copy the outputs straight from the disk, as a pod can."""
    if destination.resolve() == source.resolve():
        return
    if destination.resolve().is_relative_to(source.resolve()):
        raise DevPodError(f"{destination} is inside {source}. Choose another folder.", "bad_usage")

    copied = []
    parts = {"": source} | not_yet_kept(source)
    every = (
        Path(prefix, name).as_posix() for prefix, part in parts.items() for name, _ in archives.walk(part)
    )
    wanted = chosen(list(every), paths) if paths else set()
    wanted |= {folder.as_posix() for name in wanted for folder in Path(name).parents}

    def clear_the_way(prefix: str, folder: str, names: list[str]) -> list[str]:
        left_out, inside = [], Path(prefix, Path(folder).relative_to(parts[prefix])).as_posix()
        for name in names:
            path = f"{inside}/{name}".removeprefix("./")
            if paths and path not in wanted:
                left_out.append(name)
                continue
            copied.append(path)
            if os.path.islink(old := f"{destination}/{path}"):
                os.unlink(old)
        return left_out

    try:
        for prefix, part in parts.items():
            ignore = partial(clear_the_way, prefix)
            shutil.copytree(part, destination / prefix, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        with closing(FetchRecord(destination)) as record:
            for name in copied:
                record.add(name)
    except OSError as error:
        raise DevPodError(f"Cannot copy {source}: {cause_of(error)}.", "local_file") from error


def unpack(pieces: Iterator[bytes], record: FetchRecord, report: Callable[[str], None]) -> None:
    """Extract a download into the record's folder, and report each member that is not safe to write."""
    root, links, extractor = record.root, [], archives.Extractor(record.root)

    def take(member: TarInfo, content: Iterator[bytes]) -> None:
        try:
            if (parts := archives.safe_parts(member.name))[:1] == (fetch_record.NAME,):
                raise archives.UnsafeMember(f"{fetch_record.NAME} is this folder's own record")
            if member.issym():
                links.append(member)
            elif member.isdir():
                extractor.make_folders(parts)
                record.add(member.name)
            else:
                version = member.pax_headers.get(archives.VERSION_RECORD, "")
                member.mode = member.mode & 0o755 | 0o600
                can_go_on = (
                    member.size > archives.BUFFER_BYTES or archives.OFFSET_RECORD in member.pax_headers
                )
                extractor.extract(member, content, record.draft(member.name, version) if can_go_on else None)
                record.add(member.name, version)
        except archives.UnsafeMember as error:
            report(f"Left out {member.name}: {error}.")

    try:
        with closing(record):
            for member, content in archives.members(archives.Pieces(pieces)):
                take(member, content)
            extractor.make_folders(())
            for member in links:
                _link(record, member, report)
    except archives.BadArchive as error:
        raise Unreachable("The download was cut short.") from error
    except OSError as error:
        message = f"Cannot write {error.filename or root}: {cause_of(error)}."
        raise DevPodError(message, "local_file") from error


def _link(record: FetchRecord, member: TarInfo, report: Callable[[str], None]) -> None:
    """Make a link only if it stays inside the folder: on a laptop, a pod's other paths mean something else."""
    root, target = record.root, PurePosixPath(member.linkname)
    # After a name, `..` depends on whether that name is itself a link, now or later.
    climbs_late = ".." in "/".join(target.parts).lstrip("./").split("/")
    leads_to = Path(os.path.realpath((root / member.name).parent / target))
    if climbs_late or target.is_absolute() or not leads_to.is_relative_to(root):
        report(f"Left out the link {member.name}: it leads outside, to {member.linkname}.")
        return
    try:
        archives.Extractor(root).extract(member, ())
        record.add(member.name)
    except archives.UnsafeMember as error:
        report(f"Left out the link {member.name}: {error}.")
    except OSError as error:  # Windows lets few users make them
        report(f"Left out the link {member.name}: {cause_of(error)}.")
