"""The disks that the hub mounted, and the container's mount table."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from devpod_spawner.agent.common.report import CannotStart

MOUNTS = Path("/proc/self/mountinfo")


class Disk(NamedTuple):
    """One of the user's disks, as DEVPOD_DISKS lists it."""

    name: str
    path: str
    read_only: bool
    size: int | None = None
    """Of the claim, where it is the user's own."""


def mounted_disks(environment: Mapping[str, str]) -> list[Disk]:
    listed = json.loads(environment.get("DEVPOD_DISKS") or "[]")
    return [Disk(disk["name"], disk["path"], disk["read_only"], disk.get("size")) for disk in listed]


def mount_table() -> dict[str, tuple[str, str]]:
    """Map each mount point to the type of its file system, and the folder of that which is mounted."""
    table = {}
    for line in os.fsdecode(MOUNTS.read_bytes()).splitlines():
        mount, _, source = line.partition(" - ")
        root, point = mount.split(" ")[3:5]
        table[point.replace(r"\040", " ")] = source.partition(" ")[0], root
    return table


def require_writable(disks: list[Disk]) -> None:
    """Raise CannotStart if a disk is closed to this uid. It writes nothing: a full disk must not stop a start."""
    for disk in disks:
        if not disk.read_only and not os.access(disk.path, os.W_OK | os.X_OK):
            raise CannotStart(
                f"The {disk.name} disk at {disk.path} is not writable by uid {os.getuid()}"
                f"{_ownership(disk.path)}; ask an administrator to give that uid write access to it."
            )


def _ownership(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError as error:
        return f" ({error.strerror})"
    return f" (owner {status.st_uid}, group {status.st_gid}, mode {status.st_mode & 0o7777:o})"
