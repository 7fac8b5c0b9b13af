"""Noticing transfers over the network and between disks, which take too little CPU to count as compute."""

import contextlib
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path

# In each second. More goes out unasked than comes in, as when a screen redraws.
RECEIVED_BYTES = 64 * 1024
SENT_BYTES = 256 * 1024
DISK_BYTES = 2**20
# FUSE and the page cache show only in the bytes of all reads and writes, which pipes and /proc add to.
WEIGHT_OF_ANY_BYTE = 0.25
# A page that reloads, or an autosave, is one burst.
SAMPLES_IN_A_ROW = 3


class NetworkTraffic:
    """Tells steady traffic with the outside from bursts and background noise."""

    def __init__(self) -> None:
        self._counted: tuple[float, int, int] | None = None
        self._heavy: deque[bool] = deque([False], maxlen=SAMPLES_IN_A_ROW)

    def is_transfer(self, counters: str, now: float) -> bool:
        """Whether the last few samples were all heavy. `counters` is the text of /proc/net/dev."""
        devices = (line.partition(":") for line in counters.splitlines())
        rows = [figures.split() for name, _, figures in devices if figures and name.strip() != "lo"]
        received, sent = (sum(int(row[column]) for row in rows) for column in (0, 8))
        before, self._counted = self._counted, (now, received, sent)
        if before:
            seconds = now - before[0]
            self._heavy.append(
                received - before[1] > RECEIVED_BYTES * seconds or sent - before[2] > SENT_BYTES * seconds
            )
        return all(self._heavy)


def bytes_moved(pids: Iterable[int]) -> dict[int, float]:
    """Each process's bytes of I/O, with those of the children it has reaped, so a loop of short commands shows."""
    moved = {}
    for pid in pids:
        with contextlib.suppress(OSError, KeyError, ValueError):
            lines = (line.split(":") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
            counts = {name: int(count) for name, count in lines}
            to_disks = counts["read_bytes"] + counts["write_bytes"]
            moved[pid] = max(to_disks, (counts["rchar"] + counts["wchar"]) * WEIGHT_OF_ANY_BYTE)
    return moved


class DiskTraffic:
    """Notices steady copying between disks. A network volume's traffic does not show among the pod's own."""

    def __init__(self) -> None:
        self._counted: tuple[float, Mapping[int, float]] | None = None
        self._heavy: deque[bool] = deque([False], maxlen=SAMPLES_IN_A_ROW)

    def is_transfer(self, moved: Mapping[int, float], now: float) -> bool:
        before, self._counted = self._counted, (now, moved)
        if before:
            grown = sum(max(0, count - before[1].get(pid, 0)) for pid, count in moved.items())
            self._heavy.append(grown > DISK_BYTES * (now - before[0]))
        return all(self._heavy)
