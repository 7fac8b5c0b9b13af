"""Deciding when a container is about to reach its memory limit, and which processes are the cause."""

from collections.abc import Mapping
from typing import NamedTuple

from devpod_spawner.agent.init.memory.use import ProcessMemory, Use

MIB = 2**20
# With less than this for cached files, no program gets anything done, and that includes us.
LEAST_MARGIN = 16 * MIB
# The kernel's counters lag by up to this much for each of the node's CPUs.
LAG_PER_CPU = MIB // 4
MOST_MARGIN_OF_LIMIT = 0.25
# From one look to the effect of a kill at the next, on a node that runs us on time.
REACTION_SECONDS = 0.015
# Among many busy processes, we wait for a turn on the CPU to look, then to kill, and the killed for one to end.
TURNS_TO_REACT = 3
# Bytes a second that programs may take without warning. Memory's bandwidth bounds it.
BURST_PER_CPU, MOST_BURST = 6000 * MIB, 32_000 * MIB
PAUSE_WHILE_GROWING, PAUSE_WHILE_STEADY, LONGEST_PAUSE = 0.002, 0.01, 1.0
# Growth is remembered, since programs allocate in bursts.
HALF_LIFE_SECONDS = 0.5
# Of the limit. Processes' sizes are noted at each such step of the container's use.
STEP = 0.05
# Of the limit. The greedy process is the one that took most of this last part.
LAST_PART = 0.2
# Or of what has gone since the use was steady for this long, unless that is only a last straw.
STEADY_SECONDS = 20
LEAST_PART = 0.025


class Forecast:
    """Follows how fast the use grows, and says how long it may go unwatched and when a process must end."""

    def __init__(self, cpus: int) -> None:
        self._burst = min(cpus * BURST_PER_CPU, MOST_BURST)
        self._least_margin = LEAST_MARGIN + cpus * LAG_PER_CPU
        self._last: tuple[float, Use] | None = None
        self._rate = self._grown_while_late = 0.0
        self._free_after_kill: int | None = None
        self.pause = LONGEST_PAUSE

    def shortfall(self, use: Use, now: float) -> int:
        """The bytes that must be freed now, or 0. Call it again after `pause` seconds."""
        then, before = self._last or (now, use)
        self._last = now, use
        if (elapsed := now - then) > 0:
            fading = 0.5 ** (elapsed / HALF_LIFE_SECONDS)
            rate = max(0, before.free - use.free) / max(elapsed, self.pause)
            self._rate = max(rate, self._rate * fading)
            self._grown_while_late = max(rate * (elapsed - self.pause), self._grown_while_late * fading)
        ahead = self._rate * REACTION_SECONDS + TURNS_TO_REACT * self._grown_while_late
        margin = min(max(ahead, self._least_margin), MOST_MARGIN_OF_LIMIT * use.limit)
        shortest = PAUSE_WHILE_GROWING if self._rate > MIB else PAUSE_WHILE_STEADY
        self.pause = min(max((use.free - margin) / max(self._burst, 3 * self._rate), shortest), LONGEST_PAUSE)
        is_growing = use.free < before.free
        if self._awaits_release(use) or use.free >= margin or not is_growing:
            return 0
        return round(2 * margin - use.free)

    def note_kill(self, use: Use) -> None:
        """Record the use from just after a kill."""
        self._free_after_kill = use.free

    def _awaits_release(self, use: Use) -> bool:
        """Whether a killed process may still be giving its memory back. Its files in /dev/shm stay."""
        if self._free_after_kill is not None and use.free > self._free_after_kill + self._least_margin:
            self._free_after_kill = None
        # Unless others are using up the rest meanwhile.
        return self._free_after_kill is not None and use.free > 0.6 * self._free_after_kill


class _Step(NamedTuple):
    use: Use
    processes: Mapping[int, ProcessMemory]
    at: float
    is_steady: bool


class Growth:
    """The processes' sizes at steps on the way up to the present use."""

    def __init__(self) -> None:
        self._steps: list[_Step] = []

    def is_due(self, use: Use, now: float) -> bool:
        if not self._steps:
            return True
        last = self._steps[-1]
        moved = abs(use.used - last.use.used) / use.limit
        has_lasted = now - last.at >= STEADY_SECONDS
        return moved >= STEP or (has_lasted and (not last.is_steady or moved >= LEAST_PART / 2))

    def note(self, use: Use, processes: Mapping[int, ProcessMemory], now: float) -> None:
        is_steady = bool(self._steps) and abs(use.used - self._steps[-1].use.used) < STEP * use.limit
        self._steps = [step for step in self._steps if step.use.used < use.used]
        self._steps.append(_Step(use, processes, now, is_steady))

    def greediest(
        self, use: Use, processes: Mapping[int, ProcessMemory], shortfall: int
    ) -> list[ProcessMemory]:
        """The one that grew most, and as many like it as it takes to free `shortfall`.

        The largest process may be a training run that has not grown for days.
        """
        grown = self._grown(use, processes)
        ranked = sorted(grown, key=lambda pid: -grown[pid])
        alike = [pid for pid in ranked if grown[pid] >= grown[ranked[0]] / 2]
        chosen: list[ProcessMemory] = []
        # Half at a time, since the rest may be about to stop growing.
        for pid in alike[: (len(alike) + 1) // 2]:
            if shortfall <= 0:
                break
            chosen.append(processes[pid])
            shortfall -= processes[pid].size
        return chosen

    def _grown(self, use: Use, processes: Mapping[int, ProcessMemory]) -> dict[int, int]:
        """Each process's growth since the use was last steady or much lower.

        Whole sizes take its place if it explains too little.
        """
        earlier = [
            step
            for step in self._steps
            if use.used - step.use.used >= (LEAST_PART if step.is_steady else LAST_PART) * use.limit
        ]
        for start in earlier[-1:] or self._steps[:1]:
            grown = {pid: each.size - _size_before(each, start.processes) for pid, each in processes.items()}
            grown = {pid: size for pid, size in grown.items() if size > 0}
            # Closed files in /dev/shm are in nobody's size. Nor are the pages that a fork copies as it writes.
            to_explain = (use.used - use.shared) - (start.use.used - start.use.shared)
            if grown and sum(grown.values()) >= to_explain / 4:
                return grown
        return {pid: each.size for pid, each in processes.items()}


def _size_before(holder: ProcessMemory, before: Mapping[int, ProcessMemory]) -> int:
    if holder.pid in before:
        return before[holder.pid].size
    parent = before.get(holder.parent)
    # A fork begins with its parent's pages.
    return parent.size if parent and parent.name == holder.name and parent.size <= holder.size else 0
