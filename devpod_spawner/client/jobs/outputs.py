"""Bringing a job's output folder to this machine."""

from __future__ import annotations

import os
import shutil
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO

from ...agent.common import archives
from ...agent.common.code_folders import not_yet_kept
from ..errors import DevPodError, Unreachable, cause_of
from . import fetch_record
from .fetch_record import FetchRecord


def copy_folder(source: Path, destination: Path) -> None:
    """Copy the outputs straight from the disk, as a pod can."""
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
    """Extract a download into the record's folder, and report each member that is not safe to write."""
    root, links = record.root, []

    def take(member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        try:
            if (parts := archives.safe_parts(member.name))[:1] == (fetch_record.NAME,):
                raise archives.UnsafeMember(f"{fetch_record.NAME} is this folder's own record")
            if member.issym():
                links.append(member)
            elif member.isdir():
                archives.make_folders(root, parts)
                record.add(member.name)
            else:
                version = member.pax_headers.get(archives.VERSION_HEADER, "")
                member.mode = member.mode & 0o755 | 0o600
                archives.extract(member, content, root, record.draft(member.name, version))
                record.add(member.name, version)
        except archives.UnsafeMember as error:
            report(f"Left out {member.name}: {error}.")

    try:
        # tarfile accepts reads of any size.
        archives.read_members(SimpleNamespace(read=lambda _size: next(pieces, b"")), root, take)
        for member in links:
            _link(record, member, report)
    except archives.BadArchive as error:
        raise Unreachable("The download was cut short.") from error
    except OSError as error:
        message = f"Cannot write {error.filename or root}: {cause_of(error)}."
        raise DevPodError(message, "local_file") from error


def _link(record: FetchRecord, member: tarfile.TarInfo, report: Callable[[str], None]) -> None:
    """Make a link only if it stays inside the folder: on a laptop, a pod's other paths mean something else."""
    root, target = record.root, PurePosixPath(member.linkname)
    # After a name, `..` depends on whether that name is itself a link, now or later.
    climbs_late = ".." in "/".join(target.parts).lstrip("./").split("/")
    leads_to = Path(os.path.realpath((root / member.name).parent / target))
    if climbs_late or target.is_absolute() or not leads_to.is_relative_to(root):
        report(f"Left out the link {member.name}: it leads outside, to {member.linkname}.")
        return
    try:
        archives.extract(member, None, root)
        record.add(member.name)
    except archives.UnsafeMember as error:
        report(f"Left out the link {member.name}: {error}.")
    except OSError as error:  # Windows lets few users make them
        report(f"Left out the link {member.name}: {cause_of(error)}.")
