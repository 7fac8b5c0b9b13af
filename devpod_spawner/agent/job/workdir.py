"""The folder in which a job's code snapshot runs.

It is on the outputs disk, so what the job writes there is safe at once, however the pod ends. Afterwards it moves
into the output folder and the snapshot's own files are taken out, which leaves what the job created or changed.
"""

import contextlib
import json
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import TypedDict

from devpod_spawner.agent.common.code_folders import NAME
from devpod_spawner.agent.common.files import replace_file

# For what the job wrote to `../out` and the like.
BESIDE = f"beside-{NAME}"
# For a job that made a folder of the usual name itself.
_OTHER_NAME = f"{NAME}-2"
# Of a file that is not whole yet.
DRAFT_PREFIX = ".devpod-"
_CACHE_NAMES = {".cache", ".ipynb_checkpoints", ".nox", ".pixi", ".tox", "__pycache__", "node_modules"}
# A virtual environment, a conda environment, and the caches of pytest, mypy, ruff, uv and cargo.
_CACHE_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
# A write must change a file's time, also on a disk that counts whole seconds.
_BACKDATE_SECONDS = 2

Unpack = Callable[[Path, Callable[[str], str | None], float], None]
"""Takes the folder, a filter for names, and the time to give the files."""


class _Index(TypedDict):
    """What was put in the folder before the command started."""

    time: float
    files: dict[str, list[int]]


def is_cache(folder: Path) -> bool:
    """Whether a folder is a cache or an environment, which can be made again."""
    if folder.name in _CACHE_NAMES or folder.suffix == ".egg-info":
        return True
    return any(os.path.lexists(folder / mark) for mark in _CACHE_MARKS)


def files_in(root: Path, skip: Callable[[Path], bool] = is_cache) -> Iterator[tuple[str, os.stat_result]]:
    """Everything under `root` but folders, by relative name. No link is followed."""
    for folder, folders, files in os.walk(root):
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        folders[:] = sorted(name for name in folders if name not in links and not skip(Path(folder, name)))
        prefix = f"{os.path.relpath(folder, root)}/".removeprefix("./")
        for name in sorted(files + links):
            with contextlib.suppress(OSError):
                yield prefix + name, os.lstat(f"{folder}/{name}")


class Workdir:
    """One rank's copy of the code. Ranks do not share one, so each can build and prepare data in its own."""

    def __init__(self, running_place: Path, kept_place: Path | None) -> None:
        self.folder = running_place / NAME
        self._running, self._kept_place = self.folder, kept_place
        self._index_file = running_place.with_suffix(".json")
        # A stop can come while another thread fills the folder.
        self._busy = threading.Lock()
        self._is_finished = False

    def populate(self, unpack: Unpack, others: list["Workdir"]) -> None:
        """Put the snapshot around what earlier attempts wrote, here and in the folders of `others`."""
        with self._busy:
            if self._is_finished:
                return
            self._move_back()
            earlier = self._read_index()
            self._remove_unchanged(earlier)
            # The job's own time and path, so that no cache can take these files for another job's.
            index = _Index(time=earlier["time"] or self._unused_time(), files={})
            replace_file(self._index_file, json.dumps(index), 0o644)
            added = [name for other in others for name in self._link_to_work_of(other)]
            is_empty = not self.folder.exists()

            def place(name: str) -> str | None:
                if not (is_empty or self._is_free(name)):
                    return None
                added.append(name)
                return name

            try:
                unpack(self.folder, place, index["time"])
            except Exception:  # on a full disk, no index could tell these files from the job's
                for name in added:
                    with contextlib.suppress(OSError):
                        (self.folder / name).unlink()
                raise
            index["files"] = {name: _version(os.lstat(f"{self.folder}/{name}")) for name in added}
            replace_file(self._index_file, json.dumps(index), 0o644)

    def keep(self) -> None:
        """Move it into the output folder, which takes no time however much it holds."""
        with self._busy:
            self._is_finished = True
            if not (place := self._kept_place):
                return
            with contextlib.suppress(OSError):
                if self._running.is_dir():
                    place.mkdir(parents=True, exist_ok=True)
                    self._running.rename(place / (_OTHER_NAME if os.path.lexists(place / NAME) else NAME))
                self.folder = self._kept_folder(place)
                if any(self._running.parent.iterdir()):
                    self._running.parent.rename(place / BESIDE)

    def work(self, seconds: float) -> list[tuple[str, os.stat_result]]:
        """The files that the job has created or changed. Once there is one, the search has `seconds`."""
        with self._busy:
            files, deadline, found = self._read_index()["files"], time.monotonic() + seconds, []
            for name, status in files_in(self.folder):
                if not _is_ours(name, status, files):
                    found.append((name, status))
                if found and time.monotonic() > deadline:
                    break
            return found

    def tidy(self) -> None:
        """Remove all but the job's work, after `keep`."""
        with self._busy:
            self._remove_unchanged(self._read_index())
            with contextlib.suppress(OSError):
                self._index_file.unlink()
            if not (place := self._kept_place):
                return
            if self.folder.name == _OTHER_NAME:  # so that the next attempt leaves the job's own folder alone
                with contextlib.suppress(OSError):
                    self.folder.mkdir()
            for folder in (*self._running.parents[:2], *[place] * place.name.startswith("rank-")):
                with contextlib.suppress(OSError):
                    folder.rmdir()

    @staticmethod
    def _kept_folder(place: Path) -> Path:
        return place / (_OTHER_NAME if (place / _OTHER_NAME).is_dir() else NAME)

    def _unused_time(self) -> float:
        """A recent time, in a second when no file here was written: other ranks tell code from work by that."""
        taken = {int(status.st_mtime) for _, status in files_in(self.folder)}
        moment = time.time() - _BACKDATE_SECONDS
        while int(moment) in taken:
            moment -= 1
        return moment

    def _move_back(self) -> None:
        """Bring back what an earlier attempt wrote. After a lost node it has never left."""
        running, place = self._running, self._kept_place
        running.parent.mkdir(parents=True, exist_ok=True)
        if place and not running.exists():
            for kept, target in ((place / BESIDE, running.parent), (self._kept_folder(place), running)):
                if kept.is_dir() and not (target.exists() and any(target.iterdir())):
                    kept.rename(target)

    def _read_index(self) -> _Index:
        try:
            found = json.loads(self._index_file.read_bytes())
            return _Index(time=found["time"], files=found["files"])
        except (OSError, ValueError, TypeError, KeyError):
            return _Index(time=0, files={})

    def _remove_unchanged(self, index: _Index) -> None:
        def remove_if_cache(folder: Path) -> bool:
            if found := is_cache(folder):
                shutil.rmtree(folder, ignore_errors=True)
            return found

        for name, status in files_in(self.folder, remove_if_cache):
            if _is_ours(name, status, index["files"]):
                with contextlib.suppress(OSError):
                    (self.folder / name).unlink()
            elif stat.S_ISLNK(status.st_mode):
                with contextlib.suppress(OSError, ValueError):
                    self._make_relative(self.folder / name)
        for folder, _, _ in os.walk(self.folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def _make_relative(self, link: Path) -> None:
        """Make a link such as `latest` survive the move. Raises ValueError for one that leads elsewhere."""
        target = self.folder / link.readlink().relative_to(self._running)
        link.unlink()
        link.symlink_to(os.path.relpath(target, link.parent))

    def _link_to_work_of(self, other: "Workdir") -> Iterator[str]:
        """Link to another rank's files, so that every rank finds a checkpoint, whole or in shards. Yields the names."""
        # In this order, since that rank may be moving its folder back.
        kept = [other._kept_folder(other._kept_place)] if other._kept_place else []
        found = dict(each for folder in (*kept, other.folder) for each in files_in(folder))
        # Only now: that rank may be unpacking, and it notes the time before it begins.
        unpacked_at = int(other._read_index()["time"])
        for name, status in found.items():
            source = other.folder / name
            is_work = int(status.st_mtime) != unpacked_at and not source.name.startswith(DRAFT_PREFIX)
            if is_work and not stat.S_ISLNK(status.st_mode) and self._is_free(name):
                (link := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.relpath(source, link.parent))
                yield name

    def _is_free(self, name: str) -> bool:
        parents = (self.folder / parent for parent in PurePosixPath(name).parents)
        return not os.path.lexists(self.folder / name) and not any(
            parent.is_symlink() or parent.is_file() for parent in parents
        )


def _version(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _is_ours(name: str, status: os.stat_result, files: Mapping[str, list[int]]) -> bool:
    return files.get(name) == _version(status) or os.path.basename(name).startswith(DRAFT_PREFIX)
