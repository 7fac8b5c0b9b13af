"""Which of a folder's files go into a code snapshot, and how the job's copy will differ from the folder."""

import os
import re
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from .. import formats
from ..errors import DevPodError
from ..files import BACKUP_NAME, config_dir, ssh_dir
from ..text import printable
from . import fetch_record
from .fetch_record import FetchRecord
from .git import Tracked
from .ignores import Ignores

MAX_FILES = 100_000
ADVICE = "List what the job does not need in .devpodignore, keep data under /data, or pass --no-snapshot."
_MAX_NAMED = 12
_FETCHED = "fetched outputs"
_OURS = "listed in .devpodignore"
_GITS = "ignored by git"
# No job misses these, so only a dry run names them.
_NOT_MISSED = {
    *(".DS_Store", ".git", ".idea", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
    *(".vscode", "Thumbs.db", "__pycache__"),
}


class Entry(NamedTuple):
    """A file, link or folder that is sent."""

    name: str
    path: str
    """With slashes on any system."""
    status: os.stat_result
    is_tracked: bool


@dataclass(frozen=True)
class _Context:
    """What decides about the entries of one folder."""

    ignores: Ignores
    tracked: Tracked
    records: tuple[FetchRecord, ...] = ()
    inherited: str | None = None
    """Why the folder itself is left out. It is entered for the sake of some of its files."""


class CodeFiles:
    """A folder's entries, sorted into those that are sent and those that are left out."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.began_ns = time.time_ns()
        self.entries: list[Entry] = []
        self.left_out: dict[str, str] = {}
        """The reason for each name that is not sent. A folder's name ends in a slash."""
        private = (config_dir(), ssh_dir(), os.environ.get("DEVPOD_SNAPSHOTS"))
        self._private = {Path(path).resolve().as_posix() for path in private if path}
        self._add_folder(root, "", _Context(Ignores.above(root), Tracked(root)))
        self.entries.sort()

    def notes(self, command: str | Sequence[str]) -> list[str]:
        """Notes on how the job's copy differs from the folder, to show before the job queues."""
        command = re.findall(r"""[^\s'";&|<>]+""", command) if isinstance(command, str) else command
        words = " ".join(command)
        by_reason: dict[str, list[str]] = {}
        # What the command names comes first, and the dot files of tools last.
        for name in sorted(self.missed(), key=lambda name: (name.rstrip("/") not in words, name[0] == ".")):
            by_reason.setdefault(self.left_out[name], []).append(name)
        notes = [f"Not sent ({why}): {_listed(names)}" for why, names in by_reason.items()]
        if wanted := [n for n in by_reason.get(_FETCHED, ()) if n.rstrip("/") in words] or by_reason.get(
            _GITS
        ):
            folder = wanted[0].rpartition("/")[0]
            line = printable(f"!{folder}/**" if folder else f"!{wanted[0]}")
            notes.append(f"If the job needs any of those, add a line such as {line} to .devpodignore.")
        if links := [entry.name for entry in self.entries if self._leads_outside(entry)]:
            notes.append(f"Sent as links, without what they lead to outside this folder: {_listed(links)}")
        if outside := [path for word in command if self._is_only_here(path := word.rpartition("=")[2])]:
            notes.append(
                f"The command names paths of this machine, which the job will not have: {_listed(outside)}"
            )
        return notes

    def missed(self) -> list[str]:
        """The names that are left out and that a program may need."""
        return sorted(name for name in self.left_out if Path(name).name not in _NOT_MISSED)

    def table(self) -> list[str]:
        """Every file that is sent, and all that is not."""
        files = (entry for entry in self.entries if not stat.S_ISDIR(entry.status.st_mode))
        return [
            *(f"  {formats.size(entry.status.st_size):>9}  {printable(entry.name)}" for entry in files),
            *(f"  {'not sent':>9}  {printable(name)} ({why})" for name, why in sorted(self.left_out.items())),
        ]

    def _add_folder(self, folder: Path, prefix: str, context: _Context) -> None:
        names = os.listdir(folder)
        if ".git" in names and folder != self.root and not context.inherited:
            context = replace(context, ignores=context.ignores.in_repository(folder), tracked=Tracked(folder))
        if fetch_record.NAME in names:
            context = replace(context, records=(*context.records, FetchRecord(folder)))
        elif "logs" in names and folder != self.root and not context.records and _has_job_logs(folder):
            context = replace(context, inherited=context.inherited or _FETCHED)
        if any(name.lower() in (".gitignore", ".devpodignore") for name in names if name[0] == "."):
            context = replace(context, ignores=context.ignores.entering(folder))
        inside = folder.as_posix().rstrip("/")
        for name in names:
            if name != fetch_record.NAME:
                path = f"{inside}/{name}"
                self._add(Entry(prefix + name, path, os.lstat(path), path in context.tracked), context)
        if len(self.entries) > MAX_FILES:
            message = (
                f"{self.root} holds over {MAX_FILES:,} files, too many for a snapshot; many are in {folder}."
            )
            raise DevPodError(f"{message} {ADVICE}", "snapshot_too_large")

    def _add(self, entry: Entry, context: _Context) -> None:
        is_folder = stat.S_ISDIR(entry.status.st_mode)
        if not (why := self._why_never(entry)):
            why = _why_not(entry, context)
            if is_folder:
                why = self._enter(entry, why, context)
        if why:
            self.left_out[entry.name + "/" * is_folder] = why
        else:
            self.entries.append(entry)

    def _enter(self, folder: Entry, why: str | None, context: _Context) -> str | None:
        """Add what is to be sent from a folder. Returns why the whole of it is left out, if it is."""
        if why == _GITS and not context.inherited and _is_empty(folder.path):
            return None  # a program may count on it for its checkpoints
        sent, left = len(self.entries), len(self.left_out)
        if why in (None, _FETCHED):
            self._add_folder(
                Path(folder.path), f"{folder.name}/", replace(context, inherited=why and context.inherited)
            )
        elif (why == _GITS and folder.is_tracked) or context.ignores.names_a_file_in(folder.path):
            self._add_folder(Path(folder.path), f"{folder.name}/", replace(context, inherited=why))
        if len(self.entries) > sent:
            return None
        reasons = list(islice(reversed(self.left_out.values()), len(self.left_out) - left))
        if why := why or (_FETCHED if set(reasons) == {_FETCHED} else None):
            for _ in reasons:  # the folder's name stands for them
                self.left_out.popitem()
        return why

    def _why_never(self, entry: Entry) -> str | None:
        if entry.path.endswith("/.git"):
            return "git's own"
        if entry.path in self._private or re.fullmatch(BACKUP_NAME, entry.path.rpartition("/")[2]):
            return "private"
        is_storable = stat.S_IFMT(entry.status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)
        return None if is_storable else "not a file"

    def _leads_outside(self, entry: Entry) -> bool:
        if not stat.S_ISLNK(entry.status.st_mode):
            return False
        target = os.readlink(entry.path)
        return os.path.isabs(target) or not Path(os.path.realpath(entry.path)).is_relative_to(self.root)

    def _is_only_here(self, path: str) -> bool:
        if "DEVPOD_POD" in os.environ and os.path.isabs(path):  # a job has the pod's disks
            return False
        is_own = any(Path(path).is_relative_to(each) for each in ("..", self.root, Path.home()))
        # A place for results need not exist yet.
        return is_own and (os.path.isabs(path) or os.path.exists(path))


def _why_not(entry: Entry, context: _Context) -> str | None:
    """Why an entry is not sent, if it is not. .devpodignore has the last word, and then git's index."""
    is_folder = stat.S_ISDIR(entry.status.st_mode)
    if (by_us := context.ignores.by_us(entry.path, is_folder=is_folder)) is not None:
        return _OURS if by_us else None
    if context.inherited == _OURS:
        return _OURS
    if entry.is_tracked and (not is_folder or os.path.lexists(f"{entry.path}/.git")):  # a file or a submodule
        return None
    if context.inherited == _GITS or context.ignores.by_git(entry.path, is_folder=is_folder):
        return _GITS
    for record in context.records:
        if record.covers(entry.path.removeprefix(f"{record.root.as_posix()}/"), entry.status):
            return _FETCHED
    return _FETCHED if context.inherited else None


def _is_empty(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return not any(entries)
    return False


def _has_job_logs(folder: Path) -> bool:
    """Whether a folder with no fetch record is a job's outputs, as after `cp`, `rsync` or an earlier devpodctl."""
    return any(folder.glob("logs/attempt-[0-9]*/rank-[0-9]*.log"))


def _listed(names: list[str]) -> str:
    more = len(names) - _MAX_NAMED
    return printable(", ".join(names[:_MAX_NAMED])) + (
        f" and {more:,} more; --dry-run lists all" if more > 0 else ""
    )
