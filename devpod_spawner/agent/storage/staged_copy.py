"""One copy of a staged source, with the record that tells the source's files from the user's own."""

import contextlib
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path

from devpod_spawner.agent.common.archives import walk
from devpod_spawner.agent.common.files import replace_file


class StagedCopy:
    """A folder of staged files. A file's version is what the source's listing said of it."""

    def __init__(self, folder: Path, record: Path) -> None:
        self.folder = folder
        self.record = record

    @cached_property
    def versions(self) -> dict[str, str]:
        """The version of each file that was fetched and that nobody has changed since."""
        recorded: dict[str, str] = {}
        with (
            contextlib.suppress(FileNotFoundError),
            self.record.open(encoding="ascii", errors="replace") as lines,
        ):
            for line in lines:
                with contextlib.suppress(ValueError):  # one that was cut short
                    key, recorded[key] = json.loads(line)
        found = ((name, recorded.pop(_key(name, status), None)) for name, status in files_in(self.folder))
        return {name: version for name, version in found if version is not None}

    def write_record(self, files: Iterable[tuple[str, os.stat_result, str]]) -> None:
        replace_file(self.record, "".join(_line(*each) for each in files), 0o644)

    def update(self, listing: Mapping[str, str], incoming: list[Path], aside: Path) -> None:
        """Drop what `listing` lacks, and move in the files under `incoming`. Others in their way go `aside`."""
        versions, arrived = self.versions, {}
        # Recorded first, so that the files still count as the source's if this is interrupted.
        with self.record.open("a", encoding="ascii") as record:
            record.write("\n")
            for name, status in chain.from_iterable(map(files_in, incoming)):
                arrived[name] = listing.get(name, "")
                record.write(_line(name, status, arrived[name]))
        self._remove([name for name, version in versions.items() if listing.get(name) != version])
        versions |= arrived
        for folder in incoming:
            if not os.path.lexists(self.folder):
                folder.rename(self.folder)
                continue
            for name, status in list(walk(folder)):
                self._move_in(folder, name, stat.S_ISDIR(status.st_mode), aside)
        self.write_record(
            (name, status, versions[name]) for name, status in files_in(self.folder) if name in versions
        )

    def link_into(self, name: str, folder: Path) -> None:
        """Put one file under `folder` too, if possible in no more space."""
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(self.folder / name, folder / name, follow_symlinks=False)
        except OSError:
            shutil.copy2(self.folder / name, folder / name, follow_symlinks=False)

    def discard(self, aside: Path) -> None:
        """Delete the source's files. What jobs wrote among them goes `aside`."""
        self._remove(list(self.versions))
        for name, _ in list(files_in(self.folder)):
            _put_aside(self.folder / name, aside / name)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.record.unlink(missing_ok=True)

    def _remove(self, names: list[str]) -> None:
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
            del self.versions[name]
            with contextlib.suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self.folder / parent).rmdir()

    def _move_in(self, source: Path, name: str, is_folder: bool, aside: Path) -> None:
        path = self.folder / name
        if is_folder and path.is_dir() and not path.is_symlink():
            return
        if os.path.lexists(path):
            _put_aside(path, aside / name)
        if is_folder:
            path.mkdir()
        else:
            (source / name).rename(path)


def files_in(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    return (each for each in walk(folder) if not stat.S_ISDIR(each[1].st_mode))


def _put_aside(path: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    path.rename(place)


def _key(name: str, status: os.stat_result) -> str:
    # Whole seconds, which a copy of the disk keeps.
    return f"{status.st_size} {int(status.st_mtime)} {name}"


def _line(name: str, status: os.stat_result, version: str) -> str:
    return json.dumps([_key(name, status), version]) + "\n"
