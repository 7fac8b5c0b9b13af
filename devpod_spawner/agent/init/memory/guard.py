"""Killing the greedy process just before the kernel would kill the whole container.

Under cgroup v2 the kubelet sets memory.oom.group, and a container may not change its cgroup, nor
ask to be told before it reaches its limit. So we look, the more often the nearer it is.
"""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.init.memory.forecast import STEP, Forecast, Growth
from devpod_spawner.agent.init.memory.kills import MemoryKills
from devpod_spawner.agent.init.memory.use import MemoryCgroup, ProcessMemory, Use
from devpod_spawner.agent.probe.cgroup import v2_file


class MemoryGuard:
    """Watches a cgroup and kills in time. Call `look` again and again, with a pause of the seconds that it returns."""

    def __init__(self, cgroup: MemoryCgroup, kills: MemoryKills) -> None:
        self._cgroup, self._kills = cgroup, kills
        self._forecast, self._growth = Forecast(os.cpu_count() or 1), Growth()

    def look(self) -> float:
        use, now = self._cgroup.use(), time.monotonic()
        if shortfall := self._forecast.shortfall(use, now):
            self._kills.kill(lambda: self._kill_greediest(use, shortfall))
        elif self._growth.is_due(use, now):
            self._growth.note(use, self._processes(use), now)
        return self._forecast.pause

    def _kill_greediest(self, use: Use, shortfall: int) -> list[ProcessMemory]:
        killed = []
        for each in self._growth.greediest(use, self._processes(use), shortfall):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(each.pid, signal.SIGKILL)
                killed.append(each)
        self._forecast.note_kill(self._cgroup.use())
        return killed

    def _processes(self, use: Use) -> dict[int, ProcessMemory]:
        return self._cgroup.processes(with_shared_files=use.shared > STEP * use.limit)


def memory_guard(kills: MemoryKills) -> Callable[[], float] | None:
    """The guard's `look`, or None where the kernel itself kills one process at a time."""
    cgroup = MemoryCgroup(v2_file(paths.CGROUP, Path("/proc/self/cgroup").read_text(), "memory.max").parent)
    return MemoryGuard(cgroup, kills).look if cgroup.is_killed_as_a_whole() else None
