"""Where saved variables are kept: a folder for each key, and in it one for each save, which is whole or not there."""

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

FORMAT = 1
MANIFEST, VALUES, MEMORY_FILE, LAYOUT = "manifest.json", "values.pickle", "memory.bin", "layout.json"
# The records after the variables': one of this name, and then one with this prefix for each module's global.
LIBRARY_STATES, OF_A_MODULE = "the random states and settings", "the global "

# Marks beside a save's files: cells ran after it; its kernel was restarted or shut down; the name that is being
# loaded; and the names whose loading ended a kernel.
STALE, DISMISSED, LOADING, CRASHED = "stale", "dismissed", "loading", "crashed"

# In a key's folder: why its newest save was pruned.
PRUNED = "pruned"
PRUNED_SECONDS = 365 * 86400
# A save this young may be all that a released kernel's open notebook has.
IN_USE_SECONDS = 86400

# Names the folder whose notebooks end with the pod, if any.
SCRATCH_VARIABLE = "DEVPOD_VARIABLES_SCRATCH"
SAVES_KEPT = 2
ABANDONED_SECONDS = 3600
# A save never takes the last of the disk, which the notebook itself needs.
SPARE_SHARE, MOST_SPARE_BYTES = 0.05, 2 * 2**30


def describe_error(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


class Cancelled(BaseException):
    """A save was given up. No value's own code takes it for an error of its own."""


@dataclass
class Contents:
    """What a save holds, in the order of its records, and what it leaves out and why."""

    names: list[str] = field(default_factory=list)
    unsaved: dict[str, str] = field(default_factory=dict)
    caveats: dict[str, list[str]] = field(default_factory=dict)
    """What does not come back with a value, and the names that hold one."""
    shared: list[str] = field(default_factory=list)
    """The last records: modules' globals that the variables hold too."""
    size: int = 0

    @property
    def records(self) -> list[str]:
        return [*self.names, *self.shared]


class Save:
    """One save on disk. Raises OSError or ValueError if it cannot be read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if self.manifest.get("format") != FORMAT:
            raise ValueError(f"{folder} has another format")
        self.contents = Contents(**self.manifest["contents"])

    def mark(self, name: str, text: str = "") -> None:
        with contextlib.suppress(OSError):
            (self.folder / name).write_text(text, encoding="utf-8")

    def unmark(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / name).unlink()

    def marked(self, name: str) -> str | None:
        try:
            return (self.folder / name).read_text(encoding="utf-8")
        except OSError:
            return None

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.folder.parent.rmdir()


class Store:
    """One user's saves, within the operator's bounds."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.root = Path(environment["DEVPOD_VARIABLES"])
        self.most_bytes = int(environment.get("DEVPOD_VARIABLES_BYTES", 20 * 2**30))
        self._keep_seconds = float(environment.get("DEVPOD_VARIABLES_SECONDS", 30 * 86400))

    @property
    def is_off(self) -> bool:
        return (self.root / "off").exists()

    def switch(self, *, on: bool) -> None:
        if on:
            (self.root / "off").unlink(missing_ok=True)
            return
        for save in self.saves():
            save.remove()
        self._create()
        (self.root / "off").touch()

    def saves(self, key: str | None = None) -> list[Save]:
        """The saves of one key, or of all, the newest first."""
        found = []
        for folder in self.root.glob(f"{digest(key) if key else '*'}/[0-9]*"):
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
                found.append(Save(folder))
        return sorted(found, key=lambda save: save.folder.name, reverse=True)

    def free_bytes(self) -> int:
        self._create()
        disk = shutil.disk_usage(self.root)
        return max(0, disk.free - min(int(disk.total * SPARE_SHARE), MOST_SPARE_BYTES))

    @contextlib.contextmanager
    def draft(self, key: str) -> Iterator[Path]:
        """A folder to write a save in. It is removed unless it is committed."""
        self._create()
        (folder := self.root / digest(key) / f".draft-{os.urandom(6).hex()}").mkdir(0o700, parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def commit(self, draft: Path, contents: Contents, facts: dict[str, Any]) -> Save:
        with (draft / MANIFEST).open("w") as file:
            json.dump({"format": FORMAT, "at": time.time(), "contents": asdict(contents), **facts}, file)
            file.flush()
            os.fsync(file.fileno())
        (draft.parent / PRUNED).unlink(missing_ok=True)
        # Another pod's clock may be ahead of ours.
        latest = max((int(each.name) for each in draft.parent.glob("[0-9]*")), default=0)
        return Save(draft.rename(draft.with_name(str(max(time.time_ns(), latest + 1)))))

    def prune(self) -> list[str]:
        """Remove what is too old or beyond the bounds. Returns the keys whose newest save went for lack of room."""
        for draft in self.root.glob("*/.draft-*"):
            with contextlib.suppress(OSError):
                if (
                    time.time() - max(each.stat().st_mtime for each in (draft, *draft.iterdir()))
                    > ABANDONED_SECONDS
                ):
                    shutil.rmtree(draft)
        for mark in self.root.glob(f"*/{PRUNED}"):
            with contextlib.suppress(OSError):
                if time.time() - mark.stat().st_mtime > PRUNED_SECONDS:
                    mark.unlink()
                    mark.parent.rmdir()
        ranked: list[tuple[int, Save]] = []
        for save in self.saves():
            ranked.append((sum(each.folder.parent == save.folder.parent for _, each in ranked), save))
        room, evicted = self.most_bytes, []
        for rank, save in sorted(ranked, key=lambda each: each[0]):
            is_old, key = time.time() - save.manifest["at"] > self._keep_seconds, save.manifest["key"]
            # An earlier save goes with the newest, or it would be restored in its place.
            if not (is_old or rank >= SAVES_KEPT or save.contents.size > room or key in evicted):
                room -= save.contents.size
                continue
            if not rank and save.marked(DISMISSED) is None:
                reason = f"after {self._keep_seconds / 86400:g} days" if is_old else "to make room for others"
                with contextlib.suppress(OSError):
                    save.folder.with_name(PRUNED).write_text(reason)
            evicted += [] if rank or is_old else [key]
            save.remove()
        return evicted

    def crowded_out_by(self, key: str, size: int) -> list[str]:
        """The other keys whose latest work, saved within a day, would be pruned after a new save of this size."""
        room, seen, lost = self.most_bytes - size, {key}, []
        for save in self.saves():
            if (other := save.manifest["key"]) in seen:
                continue
            seen.add(other)
            is_wanted = save.marked(DISMISSED) is None and save.marked(STALE) is None
            if save.contents.size <= room:
                room -= save.contents.size
            elif is_wanted and time.time() - save.manifest["at"] < IN_USE_SECONDS:
                lost.append(other)
        return lost

    def take_reason_for_pruning(self, key: str) -> str | None:
        """Why a key's saves were pruned, if they were. It is given once."""
        try:
            reason = (file := self.root / digest(key) / PRUNED).read_text()
            file.unlink()
        except OSError:
            return None
        return reason

    def make_private(self) -> None:
        """Close the folder to others, also after `fsGroup` has opened it to a group."""
        with contextlib.suppress(OSError):
            self.root.chmod(0o700)

    def _create(self) -> None:
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        self.make_private()
        if not (ignored := self.root / ".gitignore").exists():
            ignored.write_text("*\n")


def digest(key: str) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
