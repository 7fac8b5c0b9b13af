"""The built environments on a user's disk. One is never changed once it is whole, and old ones are removed."""

import contextlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import TypedDict

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.job.python_env.base import BasePython

# control/jobs/preparations.py counts on an environment for less than these.
MOST_KEPT = 20
KEPT_SECONDS = 14 * 24 * 3600
# A running job or build touches its environment every minute.
IN_USE_SECONDS = 3600


class Record(TypedDict):
    """What a whole environment was built from."""

    python: str
    sites: list[str]
    inherited: dict[str, str]
    """The packages of the base that it counts on."""
    scripts: list[str]
    code: str | None
    """The digest of the code as the build left it, if that is kept."""


class Built:
    """One environment's folder. Its time is that of its last use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.venv, self.code, self.code_archive = folder / "venv", folder / "code", folder / "code.tar.gz"
        self.record_file = folder / "built.json"

    def read(self) -> Record:
        record: Record = json.loads(self.record_file.read_bytes())
        return record

    def finish(self, record: Record) -> None:
        replace_file(self.record_file, json.dumps(record), 0o644)

    def is_usable(self) -> bool:
        """Whether it is whole, and what it counts on is unchanged: a tag can move, and a dev pod can upgrade."""
        try:
            record = self.read()
        except (OSError, ValueError):
            return False
        present = BasePython(record["python"], record["sites"]).packages()
        has_python = (self.venv / "bin" / "python").exists() and os.path.isdir(record["sites"][-1])
        return has_python and record["inherited"].items() <= present.items()

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self.record_file.unlink()  # first, so that nobody takes what is left for whole
        shutil.rmtree(self.folder, ignore_errors=True)


class Store:
    """The environments for one key, among all of a user's."""

    def __init__(self, root: str, key: str) -> None:
        self.root = Path(root)
        self._name = f"{key}-{os.uname().machine}"
        self.lock_file = self.root / f".{self._name}.lock"

    def find(self) -> Built | None:
        for built in map(Built, sorted(self.root.glob(f"{self._name}-*"))):
            if built.is_usable():
                with contextlib.suppress(OSError):
                    os.utime(built.folder)
                return built
        return None

    def new(self) -> Built:
        """An empty folder. No other build has its name, also on a disk with no locks."""
        (folder := self.root / f"{self._name}-{os.urandom(3).hex()}").mkdir()
        return Built(folder)

    def make_room(self) -> None:
        """Remove the long unused, the least recently used beyond the limit, and what killed builds have left."""
        ages = {}
        for entry in self.root.glob("*-*-*"):
            with contextlib.suppress(OSError):
                ages[entry] = time.time() - entry.stat().st_mtime
        for place, folder in enumerate(sorted(ages, key=ages.__getitem__), start=1):
            built, age = Built(folder), ages[folder]
            is_spare = place >= MOST_KEPT or age > KEPT_SECONDS or not built.record_file.exists()
            if is_spare and age > IN_USE_SECONDS:
                built.remove()
        for lock in self.root.glob(".*.lock"):
            if lock != self.lock_file and not any(self.root.glob(f"{lock.stem[1:]}-*")):
                lock.unlink(missing_ok=True)
