"""Saying why a process died, where the kernel kills one process for memory and the container goes on."""

import contextlib
import re

from devpod_spawner.agent import paths
from devpod_spawner.agent.notices import Notice, leave_notice
from devpod_spawner.agent.report import log

_COUNTERS = ("memory.events", "memory/memory.oom_control")  # cgroup v2, v1
OUT_OF_MEMORY = (
    "This pod ran out of memory, so the kernel killed a process, usually the largest. "
    "Files in /dev/shm count as memory. More GPUs bring more memory."
)
_QUIET_SECONDS = 60


def count_oom_kills() -> int:
    for name in _COUNTERS:
        with contextlib.suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", (paths.CGROUP / name).read_text(), re.MULTILINE):
                return int(found[1])
    return 0


class MemoryKills:
    def __init__(self) -> None:
        self._seen = count_oom_kills()
        self._told_at = 0.0

    def tell_of_new(self, now: float) -> None:
        """Once a minute at most, since a pool of workers dies one by one."""
        before, self._seen = self._seen, count_oom_kills()
        if self._seen > before and now - self._told_at >= _QUIET_SECONDS:
            self._told_at = now
            log(OUT_OF_MEMORY)
            leave_notice(
                Notice(-int(now), "out_of_memory", OUT_OF_MEMORY, keep=False, at=now)
            )  # the hub's ids count up
