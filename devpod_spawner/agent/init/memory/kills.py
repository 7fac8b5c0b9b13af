"""Saying why a process died, where one is killed for memory, by the kernel or by us, and the container goes on."""

import contextlib
import re
import threading
from collections.abc import Callable

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.notices import Notice, leave_notice, read_notices
from devpod_spawner.agent.common.report import log
from devpod_spawner.agent.init.memory.use import ProcessMemory

_COUNTERS = ("memory.events", "memory/memory.oom_control")  # cgroup v2, v1
_ADVICE = "Files in /dev/shm count as memory. More GPUs bring more, as does --memory on resize or run."
OUT_OF_MEMORY = f"This pod ran out of memory, so the kernel killed a process, usually the largest. {_ADVICE}"
_KIND = "out_of_memory"
# A pool of workers dies one by one.
_QUIET_SECONDS = 10
# Ranks wait for a killed one for up to half an hour before they fail.
_BLAMED_SECONDS = 3600
_REPORTED_SECONDS = 24 * 3600


class MemoryKills:
    """The kills for memory since this was made. `say` writes to the container's or the job's log."""

    def __init__(self, say: Callable[[str], None] = log) -> None:
        self._say = say
        self._by_kernel = _count_kernel_kills()
        self._untold: str | None = None
        self._told_at: float | None = None
        self._killing, self._telling = threading.Lock(), threading.Lock()

    def kill(self, kill: Callable[[], list[ProcessMemory]]) -> None:
        """Run `kill`, and note whom it returns. Whoever sees one of them die and asks why waits until that is done."""
        with self._killing:
            if killed := kill():
                self._untold = _describe(killed)
                with contextlib.suppress(OSError):
                    replace_file(paths.MEMORY_KILL, f"devpod: {self._untold}\n")

    def report_new(self, now: float) -> None:
        if self._told_at is None or now - self._told_at >= _QUIET_SECONDS:
            self.report_now(now)

    def report_now(self, now: float) -> bool:
        """Report any new kill, and return whether there has been one lately."""
        with self._telling:
            with self._killing:
                message, self._untold = self._untold, None
            before, self._by_kernel = self._by_kernel, _count_kernel_kills()
            if message := message or (OUT_OF_MEMORY if self._by_kernel > before else None):
                self._told_at = now
                self._say(message)
                with contextlib.suppress(OSError):
                    # The hub's ids count up.
                    leave_notice(Notice(-int(now), _KIND, message, keep=False, at=now))
            return self._told_at is not None and now - self._told_at < _BLAMED_SECONDS


def last_kill(now: float) -> dict[str, object] | None:
    """The last kill for memory within a day, for the hub to show."""
    for notice in reversed(read_notices()):
        if notice.kind == _KIND and now - notice.at < _REPORTED_SECONDS:
            return {"ago": round(max(0, now - notice.at), 3), "what": notice.message}
    return None


def _count_kernel_kills() -> int:
    for name in _COUNTERS:
        with contextlib.suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", (paths.CGROUP / name).read_text(), re.MULTILINE):
                return int(found[1])
    return 0


def _describe(killed: list[ProcessMemory]) -> str:
    first, mebibytes = killed[0], sum(each.size for each in killed) >> 20
    name = "".join(filter(str.isprintable, first.name))
    fate = f"and {len(killed) - 1} more were" if killed[1:] else "was"
    return (
        f"This pod ran out of memory, so {name} (pid {first.pid}) {fate} killed, "
        f"holding {mebibytes:,} MiB. {_ADVICE}"
    )
