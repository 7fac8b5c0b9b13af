"""A disk's verified copy, beside `cp -a` and a flush. Both start with the disk's files out of the page cache."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import trees
from bench.figures import Figure, interleaved, seconds_of, worst_ratio
from bench.setting import Setting
from devpod_spawner.agent.storage.disk_copy import copy_tree

_MIB, _GIB = 2**20, 2**30
_PEER = "cp -a"
_DISKS: dict[str, dict[str, Callable[[Path], None]]] = {
    "copy_sparse_ratio": {f"{gib} GiB": partial(trees.plant_sparse, size=gib * _GIB) for gib in (2, 20)},
    "copy_large_ratio": {
        f"2 x {mib} MiB": partial(trees.plant_weights, files=2, size=mib * _MIB) for mib in (20, 200)
    },
    "copy_small_ratio": {
        f"{files:,} files": partial(trees.plant_sources, files=files, size=4096) for files in (1000, 10_000)
    },
}


def measure(setting: Setting) -> Iterator[Figure]:
    for name in filter(setting.wants, _DISKS):
        taken = {}
        for disk, plant in _DISKS[name].items():
            plant(source := setting.folder())
            sides = {side: partial(_timed, copy, source) for side, copy in (("ours", _ours), (_PEER, _plain))}
            taken[disk] = interleaved(sides, setting.rounds(3), warm_up=0)
        yield worst_ratio(name, taken, _PEER)


def _ours(source: Path, target: Path) -> None:
    copy_tree(bytes(source), bytes(target))


def _plain(source: Path, target: Path) -> None:
    subprocess.run(["cp", "-aT", "--reflink=never", source, target], check=True)
    subprocess.run(["sync", "--file-system", target], check=True)


def _timed(copy: Callable[[Path, Path], None], source: Path) -> float:
    (target := source.with_suffix(".copy")).mkdir()
    subprocess.run(["sync", "--file-system", source], check=True)
    for path in filter(Path.is_file, source.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    try:
        return seconds_of(partial(copy, source, target))
    finally:
        shutil.rmtree(target)
