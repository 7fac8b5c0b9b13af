"""Telling other pods, through a disk that they share, what this one is working on or still uses."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from devpod_spawner.agent.common.report import log

RENEW_SECONDS = 60


@contextlib.contextmanager
def locked(path: Path, task: str) -> Iterator[bool]:
    """Hold a lock for a task, such as "staging /data/x". Yields whether it had to wait for it."""
    with path.open("a") as lock:
        has_waited = False
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log(f"waiting for another job, which is {task}")
            fcntl.flock(lock, fcntl.LOCK_EX)
            has_waited = True
        except OSError as error:
            log(f"this disk has no locks ({error.strerror}), so it cannot wait for a job that is {task} too")
        yield has_waited


def keep_touching(files: Sequence[str]) -> None:
    """Renew these files' times for as long as this process lives."""

    def renew() -> None:
        while True:
            for file in files:
                with contextlib.suppress(OSError):
                    os.utime(file)
            time.sleep(RENEW_SECONDS)

    threading.Thread(target=renew, daemon=True).start()
