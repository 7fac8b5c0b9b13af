"""How much memory a container and its processes hold under cgroup v2, leaving out what the kernel can take back."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from devpod_spawner.agent.common import paths

# Files in /dev/shm are on neither of these lists, and memory given up with MADV_FREE is.
_RECLAIMABLE = re.compile(rb"^(?:active_file|inactive_file|slab_reclaimable) (\d+)", re.MULTILINE)
_SHARED = re.compile(rb"^shmem (\d+)", re.MULTILINE)
# A data loader has thousands open, and time is short. It maps them too, which is counted anyway.
_MOST_DESCRIPTORS = 32


class Use(NamedTuple):
    """A container's memory, in bytes. `shared` is the part of `used` that is in /dev/shm and the like."""

    used: int
    limit: int
    shared: int = 0

    @property
    def free(self) -> int:
        return self.limit - self.used


class ProcessMemory(NamedTuple):
    """A process, and the bytes that it holds."""

    pid: int
    parent: int
    name: str
    size: int


class MemoryCgroup:
    """The memory controller's files for one cgroup."""

    def __init__(self, folder: Path) -> None:
        self._folder = os.fspath(folder)
        self._last: tuple[int, Use] | None = None

    def is_killed_as_a_whole(self) -> bool:
        """Whether it has a limit, at which the kernel would kill every process."""
        try:
            return int(self._read("memory.oom.group")) == 1 and int(self._read("memory.max")) > 0
        except (OSError, ValueError):
            return False

    def use(self) -> Use:
        current = int(self._read("memory.current"))
        # Near the limit, programs take the place of cached files and the total stays as it is.
        if self._last and self._last[0] == current and current < 0.9 * self._last[1].limit:
            return self._last[1]
        stat = self._read("memory.stat")
        # Cached files that were dropped between the two reads must not look like programs' memory.
        total = min(current, int(self._read("memory.current")))
        used = total - sum(map(int, _RECLAIMABLE.findall(stat)))
        limit = int(self._read("memory.max")) + self._free_swap()
        self._last = current, Use(used, limit, sum(map(int, _SHARED.findall(stat))))
        return self._last[1]

    def processes(self, *, with_shared_files: bool) -> dict[int, ProcessMemory]:
        """The cgroup's processes by pid, without this one and the container's first."""
        found = {}
        for pid in set(map(int, self._read("cgroup.procs").split())) - {0, 1, os.getpid()}:
            try:
                status = _read(f"/proc/{pid}/status")
                own, mapped = _number(status, b"\nRssAnon:") << 10, _number(status, b"\nRssShmem:") << 10
            except (OSError, ValueError):  # it has ended
                continue
            size = own + max(mapped, _shared_files(pid) if with_shared_files else 0)
            name = status[len("Name:\t") : status.index(b"\n")].decode(errors="replace")
            found[pid] = ProcessMemory(pid, _number(status, b"\nPPid:"), name, size)
        return found

    def _free_swap(self) -> int:
        try:
            if (most := self._read("memory.swap.max").strip()) == b"0":
                return 0
            taken = int(self._read("memory.swap.current"))
        except FileNotFoundError:  # a kernel that does not count swap
            most, taken = b"max", 0
        on_node = sum(int(kib) << 10 for kib in re.findall(rb"SwapFree:\s*(\d+)", _read("/proc/meminfo")))
        return on_node if most == b"max" else min(on_node, int(most) - taken)

    def _read(self, name: str) -> bytes:
        return _read(f"{self._folder}/{name}")


def _shared_files(pid: int) -> int:
    """The size of its open files in /dev/shm, since what `cp` writes there is in no process's memory."""
    sizes = {}
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd")[:_MOST_DESCRIPTORS]:
            link = f"/proc/{pid}/fd/{number}"
            # By name first, because a look at a file on NFS can hang.
            if (name := os.readlink(link)).startswith(f"{paths.SHARED_MEMORY}/"):
                sizes[name] = os.stat(link).st_blocks * 512
    return sum(sizes.values())


def _number(status: bytes, label: bytes) -> int:
    return int(status[status.index(label) + len(label) :].split(None, 1)[0])


def _read(path: str) -> bytes:
    """Read a file with no file object: on a busy node, a look at every process must fit in one turn on the CPU."""
    descriptor, text = os.open(path, os.O_RDONLY), b""
    try:
        while part := os.read(descriptor, 2**16):
            text += part
        return text
    finally:
        os.close(descriptor)
