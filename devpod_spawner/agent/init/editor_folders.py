"""Gives each of a user's pods a ~/.vscode-server of its own, and the same for VS Code's forks.

Those folders hold locks, process ids and the addresses of running servers, which mean nothing in another pod. Once a
home has had two pods, each such folder becomes a link into /opt/devpod, and from there back to the pod's own in the
home. Until then they are left as they are, since machines other than our pods may mount the home.
"""

import contextlib
import fcntl
import os
import platform
import time
from collections.abc import Mapping
from pathlib import Path

from devpod_spawner.agent.common import paths

SERVER_FOLDERS = (
    ".vscode-server",
    ".vscode-server-insiders",
    ".cursor-server",
    ".windsurf-server",
    ".vscodium-server",
    ".positron-server",
    ".antigravity-server",
)
# Extensions, settings and files' local history stay the same in all pods.
SHARED_PARTS = ("extensions", "data/Machine", "data/User/History")
STORE = ".local/share/devpod-editors"
LINKS = paths.RUN / "editors"


def separate_editor_folders(environment: Mapping[str, str]) -> None:
    """Link the editors' folders to this pod's own. A home that is full or read-only stays as it is."""
    home = Path(environment["HOME"])
    store = home / STORE
    # Servers and extensions are built for one processor.
    shared = store / f"shared-{platform.machine()}"
    with contextlib.suppress(OSError):
        if (name := environment.get("DEVPOD_POD")) and "DEVPOD_JOB_ID" not in environment:
            own = store / "pods" / f"{name}-{environment.get('NODE_RANK', 0)}-{platform.machine()}"
            LINKS.unlink(missing_ok=True)
            LINKS.parent.mkdir(parents=True, exist_ok=True)
            LINKS.symlink_to(own)
            own.mkdir(parents=True, exist_ok=True)
            if others := [pod for pod in own.parent.iterdir() if pod != own and pod.is_dir()]:
                own.touch()
                _link_home(home, others, shared)
        else:  # a job's folders end with it, and the home may be linked while it runs
            for folder in SERVER_FOLDERS:
                (LINKS / folder).mkdir(parents=True, exist_ok=True)
        for folder in SERVER_FOLDERS:
            if _is_linked(home, folder):
                _prepare(LINKS / folder, shared / folder)


def _link_home(home: Path, others: list[Path], shared: Path) -> None:
    if all((home / folder).is_symlink() for folder in SERVER_FOLDERS):
        return
    # The pod that started last may be running an editor there, which then finds all its paths as before.
    heir = max(others, key=lambda pod: pod.stat().st_mtime)
    with (home / STORE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the ranks of a pod start together
        for folder in SERVER_FOLDERS:
            if not (home / folder).is_symlink():
                with contextlib.suppress(OSError):  # one that is a mount stays
                    if (home / folder).exists():
                        _move(home / folder, heir / folder, shared / folder)
                    (home / folder).symlink_to(LINKS / folder)
                    for pod in others:
                        _prepare(pod / folder, shared / folder)


def _move(source: Path, target: Path, shared: Path) -> None:
    if target.exists():  # the user has deleted the link, and the editor has started afresh
        target.rename(target.with_name(f"{target.name}.{time.time_ns()}"))
    source.rename(target)
    for part in SHARED_PARTS:
        if (target / part).is_dir() and not (shared / part).exists():
            (shared / part).parent.mkdir(parents=True, exist_ok=True)
            (target / part).rename(shared / part)


def _prepare(folder: Path, shared: Path) -> None:
    for part in SHARED_PARTS:
        if not (folder / part).exists():
            (shared / part).mkdir(parents=True, exist_ok=True)
            (folder / part).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                (folder / part).symlink_to(shared / part)


def _is_linked(home: Path, folder: str) -> bool:
    return (home / folder).is_symlink() and os.readlink(home / folder) == str(LINKS / folder)
