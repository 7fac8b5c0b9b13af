"""What the sidecar does for a job's wrapper that was killed, for memory or at the end of the grace period."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.job_log import append_last_line, own_log_file
from devpod_spawner.agent.job.kept_files import KeptFiles

# Once the grace period is over, Kubernetes gives the sidecar two seconds.
_WAIT_SECONDS = 1.3
_SEARCH_SECONDS = 0.2
_COLLECTOR_SECONDS = 10


def mark_running() -> None:
    """Take a lock that the wrapper holds for as long as it lives, by which the sidecar tells that it has gone."""
    fcntl.flock(os.open(paths.JOB_RUNNING, os.O_WRONLY | os.O_CREAT, 0o644), fcntl.LOCK_EX)


def finish_killed_job(environment: Mapping[str, str], print_tail: Callable[[], None]) -> None:
    """End the log with where the work is, and have `print_tail` pass that on before anything slow."""
    if "DEVPOD_OUTPUT_DIR" not in environment or not _was_killed():
        print_tail()
        return
    kept = KeptFiles(environment)
    if kept.workdir:
        kept.workdir.keep()
    if "DEVPOD_COLLECTOR" not in environment:  # otherwise it is not safe yet
        kept.announce(lambda line: append_last_line(own_log_file(environment), line), _SEARCH_SECONDS)
    print_tail()
    if kept.workdir:
        kept.workdir.tidy()
    if url := environment.get("DEVPOD_COLLECTOR"):
        from devpod_spawner.agent.job.collector import Collector, CollectorError

        ticket, rank = environment["DEVPOD_COLLECTOR_TICKET"], int(environment["NODE_RANK"])
        with contextlib.suppress(CollectorError):
            collector = Collector(url, ticket, environment, rank, _COLLECTOR_SECONDS)
            collector.send(Path(environment["DEVPOD_OUTPUT_DIR"]))


def _was_killed() -> bool:
    if paths.JOB_ENDED.exists() or not paths.JOB_READY.exists():
        return False
    deadline = time.monotonic() + _WAIT_SECONDS
    with contextlib.suppress(OSError), paths.JOB_RUNNING.open() as lock:
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return not paths.JOB_ENDED.exists()
            time.sleep(0.02)
    return False
