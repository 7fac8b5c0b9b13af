"""Which running jobs read which copy of staged data. A copy in use is never changed or deleted.

In a source's `uses` folder, a link named after a job's launch leads to its copy, and Kubernetes mounts that
link in the job's container. Beside it, each rank has a lease: a file that it touches while it lives.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.locks import keep_touching

# Nobody renews a lease while the job's image is being pulled.
LEASE_SECONDS = 2 * 3600


def copies_in_use(uses: Path) -> dict[str, Path]:
    """The copy that each launch reads. It also clears ended jobs' leases, so hold the source's lock."""
    live = set()
    for lease in uses.glob("*.rank-*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - lease.stat().st_mtime < LEASE_SECONDS:
                live.add(lease.stem)
            else:
                lease.unlink()
    links = [each for each in uses.glob("*") if each.is_symlink()]
    for link in links:
        if link.name not in live:
            link.unlink()
    return {link.name: link.resolve() for link in links if link.name in live}


class Leases:
    """One rank's leases. The stager takes them, and hands them to the job's wrapper with notes for its log."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._files: list[str] = []

    def take(self, uses: Path, launch: str, rank: str, copy: Path) -> None:
        uses.mkdir(exist_ok=True)
        (lease := uses / f"{launch}.rank-{rank}").touch()
        if not (uses / launch).is_symlink():
            (uses / launch).symlink_to(os.path.relpath(copy, uses))
        self._hold([str(lease)])

    def hand_over(self) -> None:
        paths.STAGED.write_text(json.dumps([self._files, self.notes]))

    def take_over(self, say: Callable[[str], None]) -> None:
        with contextlib.suppress(FileNotFoundError):
            files, notes = json.loads(paths.STAGED.read_bytes())
            self._hold(files)
            for note in notes:
                say(note)

    def release(self) -> None:
        for file in self._files:
            with contextlib.suppress(OSError):
                os.unlink(file)

    def _hold(self, files: list[str]) -> None:
        self._files += files
        keep_touching(files)
