"""Staging a job's data from a server, beside rsync: the first time, and again when nothing has changed.

The agent is a local process. Both sides get a stand-in for ssh that runs the server's end here, so no network
hides our share.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import trees
from bench.figures import Figure, interleaved, seconds_of, worst_ratio
from bench.setting import Setting
from sandbox.layout import REPO

_PEER = "rsync"
_SSH = '#!/bin/sh\nwhile [ "$1" != rsync ]; do shift; done\nunset LD_PRELOAD\nexec "$@"\n'
_SOURCES = {
    "2,000 files": partial(trees.plant_sources, files=2000, size=4096),
    "20,000 files": partial(trees.plant_sources, files=20_000, size=4096),
    "2 x 200 MiB": partial(trees.plant_weights, files=2, size=200 * 2**20),
}


def measure(setting: Setting) -> Iterator[Figure]:
    first: dict[str, dict[str, list[float]]] = {}
    again: dict[str, dict[str, list[float]]] = {}
    home = setting.folder()
    (home / "ssh").write_text(_SSH)
    (home / "ssh").chmod(0o755)
    for name, plant in _SOURCES.items():
        plant(source := setting.folder())
        disks = {side: setting.folder() for side in ("ours", _PEER)}
        for taken, is_first in ((first, True), (again, False)):
            sides = {
                side: partial(_stage, side, source, disk, home, is_first) for side, disk in disks.items()
            }
            taken[name] = interleaved(sides, setting.rounds(3), warm_up=0)
    yield worst_ratio("staging_ratio", first, _PEER)
    yield worst_ratio("staging_again_ratio", again, _PEER)


def _stage(side: str, source: Path, disk: Path, home: Path, is_first: bool) -> float:
    if is_first:
        shutil.rmtree(disk)
        disk.mkdir()
    data = [{"url": f"ssh://localhost{source}", "path": str(disk / "corpus")}]
    environment = {"PATH": f"{home}:{os.environ['PATH']}", "HOME": str(home), "DEVPOD_DATA": json.dumps(data)}
    command = [sys.executable, "-m", "devpod_spawner.agent", "stage"]
    if side == _PEER:
        command = ["rsync", "-a", "--delete", "--rsh=ssh", f"localhost:{source}/", str(disk / "corpus")]
    return seconds_of(
        lambda: subprocess.run(command, cwd=REPO, env=environment, capture_output=True, check=True)
    )
