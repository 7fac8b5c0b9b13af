"""Syncing a folder whenever it changes. Nothing is sent in between, so the pod can still go idle.

It polls, since the client is pure Python and has no way to the systems' own notifications.
"""

import heapq
import os
import time
from collections.abc import Callable
from pathlib import Path

from ...agent.sync.protocol import stamp
from ..errors import DevPodError
from ..jobs.code_files import CodeFiles
from ..models.sync import Synced
from .session import SETTLING_NS, Session, is_settled, scan

PAUSE_SECONDS = 0.1
# A large folder is looked at less often, so that watching takes a tenth of a core at most.
PAUSE_FOR_EACH_SECOND = 10
# The entries that changed last are looked at after every pause, since the next edit is likely among them.
NEWEST = 50
# For what moves no entry's times: git's index, and ignore rules above the folder.
RESCAN_NS = 30 * 10**9


def follow(session: Session, root: Path, on_sync: Callable[[Synced], None], *, overwrite: bool) -> None:
    """Sync now and after each change, until the connection ends."""
    synced = None
    while synced is None or session.is_open:
        try:
            files = scan(root)
            state = {name: (stamp(status), is_settled(status, files)) for name, _, status, _ in files.entries}
            if state != synced:
                on_sync(session.sync(files, overwrite=overwrite))
                synced = state
        except DevPodError as error:
            if error.reason == "folder_changed" or (error.reason == "ssh_failed" and synced is not None):
                return
            raise
        _wait_for_change(session, files)


def _wait_for_change(session: Session, files: CodeFiles) -> None:
    """Return once another scan is due. That is far slower than these looks at the times of what it found."""
    known = {entry.path: _times(entry.status) for entry in files.entries}
    known[str(files.root)] = _times_of(str(files.root))
    # What changed just before the scan may have changed again with no trace in its times.
    settled_at = max(changed for _, _, changed in known.values()) + SETTLING_NS
    due = files.began_ns + RESCAN_NS
    due = min(due, settled_at) if settled_at >= files.began_ns else due
    newest = heapq.nlargest(NEWEST, known, key=lambda path: known[path][2])
    all_due = 0.0
    while session.is_open and time.time_ns() <= due:
        time.sleep(PAUSE_SECONDS)
        is_all = (began := time.monotonic()) >= all_due
        if any(_times_of(path) != known[path] for path in (known if is_all else newest)):
            return
        if is_all:
            all_due = time.monotonic() + (time.monotonic() - began) * PAUSE_FOR_EACH_SECOND


def _times(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _times_of(path: str) -> tuple[int, int, int]:
    try:
        return _times(os.lstat(path))
    except OSError:
        return -1, 0, 0
