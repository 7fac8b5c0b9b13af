"""The record that `fetch` leaves in its folder. A later fetch goes on from it, and code snapshots omit its files."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

NAME = ".devpod-fetch"


class FetchRecord:
    """The files that were fetched into one folder, each with the version that the job's disk gave it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.arrived: set[str] = set()
        """The names that were added since this object was made."""
        self._folder = root / NAME
        self._files: dict[str, tuple[str, list[int]]] = {}
        self._journal: TextIO | None = None
        with suppress(FileNotFoundError, NotADirectoryError), (self._folder / "files").open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # one that was cut short
                    name, version, state = json.loads(line)
                    self._files[name] = version, state

    def covers(self, name: str, status: os.stat_result) -> bool:
        """Whether this file was fetched, and has not been changed here since."""
        return name in self._files and self._files[name][1] == _state(status)

    def has(self, name: str, version: str) -> bool:
        if name in self._files and self._files[name][0] == version:
            with suppress(OSError):
                return self.covers(name, os.lstat(f"{self.root}/{name}"))
        return False

    def add(self, name: str, version: str = "") -> None:
        """Note a file that has arrived. It is sure to be in the record only after `close`."""
        self._files[name] = version, _state(os.lstat(f"{self.root}/{name}"))
        self.arrived.add(name)
        self._journal = self._journal or (self._made() / "files").open("a", encoding="ascii")
        self._journal.write(json.dumps([name, *self._files[name]]) + "\n")

    def close(self) -> None:
        if journal := self._journal:
            self._journal = None
            journal.close()

    def draft(self, name: str, version: str) -> Path:
        """Where a file is until it is whole."""
        return self._made() / _draft_name(name, version)

    def with_offsets(self, files: Iterable[tuple[str, str]]) -> list[tuple[str, str, int]]:
        """Each name and version, and how much an earlier download left of that file."""
        sizes = {draft.name: draft.stat().st_size for draft in self._folder.glob("draft-*")}
        return [(*each, sizes.get(_draft_name(*each), 0) if sizes else 0) for each in files]

    def remove_drafts(self) -> None:
        for draft in self._folder.glob("draft-*"):
            with suppress(OSError):
                draft.unlink()

    def _made(self) -> Path:
        if not self._folder.is_dir():
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n")
        return self._folder


def _draft_name(name: str, version: str) -> str:
    return f"draft-{hashlib.sha256(ascii((name, version)).encode()).hexdigest()[:32]}"


def _state(status: os.stat_result) -> list[int]:
    return [status.st_size, int(status.st_mtime)] if stat.S_ISREG(status.st_mode) else []
