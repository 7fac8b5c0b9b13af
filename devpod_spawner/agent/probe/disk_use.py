"""How full the user's own disks are."""

import contextlib
import json
import os
import stat
import time
from collections.abc import Mapping
from typing import Any

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.disks import Disk, mount_table, mounted_disks
from devpod_spawner.agent.common.files import replace_file

FIGURES = paths.RUN / "disks.json"
# A file system this much larger than its claim is a server's, shared with others. The hub has the same rule.
MOST_OWN_SIZE = 1.1
# What a network file system says of its size may be the whole server's, whichever folder is mounted.
LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs")
# Counting files rests this many times as long as it took, which keeps it to 2% of the time.
REST_FACTOR = 50
LEAST_REST_SECONDS = 10


class DiskGauge:
    """Measures the user's own disks, and writes the figures to a file for the sidecar and the banner."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._disks = [disk for disk in mounted_disks(environment) if disk.size]
        # A sweep's hundreds of trials must not all walk one file server.
        self._may_count = "DEVPOD_POD" in environment and "DEVPOD_JOB_ID" not in environment
        self._counter = ThrottledCounter()

    def publish(self) -> None:
        if self._disks:
            replace_file(FIGURES, json.dumps(self.measure()))

    def measure(self) -> list[dict[str, object]]:
        figures: list[dict[str, object]] = []
        for disk in self._disks:
            with contextlib.suppress(OSError):
                status = os.statvfs(disk.path)
                total, unit = status.f_blocks * status.f_frsize, status.f_frsize
                is_counted = self._may_count and not has_own_figures(disk, total)
                figures.append(
                    {
                        "path": disk.path,
                        "total": total,
                        "used": total - status.f_bfree * unit,
                        "free": status.f_bavail * unit,
                        "counted": self._counter.count(disk.path) if is_counted else None,
                        "is_whole": is_whole_file_system(disk.path),
                    }
                )
        return figures


class ThrottledCounter:
    """Adds up the files of folders, and gives the last sum while it rests."""

    def __init__(self) -> None:
        self._counts: dict[str, tuple[float, int]] = {}

    def count(self, folder: str) -> int:
        began = time.monotonic()
        due, count = self._counts.get(folder, (began, 0))
        if began >= due:
            count, took = bytes_under(folder), time.monotonic() - began
            self._counts[folder] = (began + max(LEAST_REST_SECONDS, took * REST_FACTOR), count)
        return count


def has_own_figures(disk: Disk, total: int) -> bool:
    """Whether a file system of `total` bytes holds this disk alone. One with a quota gives exactly its size."""
    is_small_enough = 0 < total <= (disk.size or 0) * MOST_OWN_SIZE
    return total == disk.size or (is_small_enough and is_whole_file_system(disk.path))


def is_whole_file_system(path: str) -> bool:
    """Whether a local file system is mounted there from its top, rather than one of its folders."""
    kind, root = mount_table().get(path, ("", ""))
    return root == "/" and kind in LOCAL_FILE_SYSTEMS


def bytes_under(root: str) -> int:
    """The space under a folder, as `du` counts it, except that each name of a hard link takes a share of the file."""
    total, folders = 0.0, [root]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    is_folder = stat.S_ISDIR(status.st_mode)
                    total += status.st_blocks * 512 / (1 if is_folder else max(1, status.st_nlink))
                    if is_folder and not os.path.ismount(entry.path):
                        folders.append(entry.path)
    return round(total)


def published_figures() -> Any:
    with contextlib.suppress(OSError, ValueError):
        return json.loads(FIGURES.read_bytes())
    return []
