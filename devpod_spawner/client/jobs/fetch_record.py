"""The record that `fetch` leaves in its folder. A later fetch goes on from it, and code snapshots omit its files."""

import hashlib
import json
import os
import stat
from contextlib import suppress
from pathlib import Path

NAME = ".devpod-fetch"


class FetchRecord:
    """The files that were fetched into one folder, each with the version that the job's disk gave it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.arrived: set[str] = set()
        """The names that were added since this object was made."""
        self._folder = root / NAME
        self._files: dict[str, tuple[str, list[int]]] = {}
        with suppress(FileNotFoundError, NotADirectoryError), (self._folder / "files").open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # one that was cut short
                    name, version, state = json.loads(line)
                    self._files[name] = version, state

    def covers(self, name: str, status: os.stat_result) -> bool:
        """Whether this file was fetched, and has not been changed here since."""
        return name in self._files and self._files[name][1] == _state(status)

    def has(self, name: str, version: str) -> bool:
        with suppress(OSError):
            return self.covers(name, (self.root / name).lstat()) and self._files[name][0] == version
        return False

    def add(self, name: str, version: str = "") -> None:
        self._files[name] = version, _state((self.root / name).lstat())
        self.arrived.add(name)
        with (self._made() / "files").open("a", encoding="ascii") as lines:
            lines.write(json.dumps([name, *self._files[name]]) + "\n")

    def draft(self, name: str, version: str) -> Path:
        """Where a file is until it is whole."""
        return self._made() / f"draft-{hashlib.sha256(ascii((name, version)).encode()).hexdigest()[:32]}"

    def received(self, name: str, version: str) -> int:
        """How much an earlier download left of that file."""
        with suppress(OSError):
            return self.draft(name, version).stat().st_size
        return 0

    def remove_drafts(self) -> None:
        for draft in self._folder.glob("draft-*"):
            with suppress(OSError):
                draft.unlink()

    def _made(self) -> Path:
        if not self._folder.is_dir():
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n")
        return self._folder


def _state(status: os.stat_result) -> list[int]:
    return [status.st_size, int(status.st_mtime)] if stat.S_ISREG(status.st_mode) else []
