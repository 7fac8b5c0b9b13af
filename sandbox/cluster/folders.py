"""The folders behind volumes and snapshots."""

import shutil
from pathlib import Path

from sandbox.process import run


def make(folder: Path, source: Path | None = None, memory_bytes: int | None = None) -> None:
    """Make a volume's folder afresh, as an earlier try may have been cut short. Only one in memory has a size."""
    remove(folder)
    folder.mkdir()
    if memory_bytes:
        run("mount", "-t", "tmpfs", "-o", f"size={memory_bytes}", "tmpfs", folder)
    folder.chmod(0o777)
    if source:
        run("cp", "--archive", "--reflink=auto", f"{source}/.", folder)


def grow(folder: Path, size: int) -> None:
    if folder.is_mount():
        run("mount", "-o", f"remount,size={size}", folder)


def remove(folder: Path) -> None:
    while folder.is_mount():  # a test may have put a full disk on top
        run("umount", "--lazy", folder)
    shutil.rmtree(folder, ignore_errors=True)
