"""Copies between disks. They wait more than they compute, and a volume's traffic is not the pod's own."""

import contextlib
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path

from devpod_spawner.agent.probe.traffic import SAMPLES_IN_A_ROW

BYTES_IN_A_SECOND = 2**20
# FUSE and the page cache show only in the bytes of all reads and writes, which pipes and /proc add to.
WEIGHT_OF_ANY_BYTE = 0.25


def bytes_moved(pids: Iterable[int]) -> dict[int, float]:
    """Each count takes in the children that the process has reaped, so a loop of short commands shows too."""
    moved = {}
    for pid in pids:
        with contextlib.suppress(OSError, KeyError, ValueError):
            lines = (line.split(":") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
            counts = {name: int(count) for name, count in lines}
            to_disks, anywhere = (
                counts["read_bytes"] + counts["write_bytes"],
                counts["rchar"] + counts["wchar"],
            )
            moved[pid] = max(to_disks, anywhere * WEIGHT_OF_ANY_BYTE)
    return moved


class DiskTraffic:
    def __init__(self) -> None:
        self._counted: tuple[float, Mapping[int, float]] | None = None
        self._heavy: deque[bool] = deque([False], maxlen=SAMPLES_IN_A_ROW)

    def is_transfer(self, moved: Mapping[int, float], now: float) -> bool:
        before, self._counted = self._counted, (now, moved)
        if before:
            grown = sum(max(0, count - before[1].get(pid, 0)) for pid, count in moved.items())
            self._heavy.append(grown > BYTES_IN_A_SECOND * (now - before[0]))
        return all(self._heavy)
