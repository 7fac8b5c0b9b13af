"""A made-up lab's notebooks and jobs. It is no trace: docs/performance.md states these assumptions.

Times are seconds from the midnight at which the measured week begins, a Monday's.
"""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from devpod_spawner.core.queue.leases import Kind

T = TypeVar("T")

MINUTE, HOUR, DAY = 60, 3600, 24 * 3600
WEEK = 7 * DAY
NODES, GPUS = 32, 256
# The days before the week fill the cluster, and the one after it competes with what still waits.
DAYS = range(-3, 8)

_USERS = 80
_NOTEBOOKS_A_WEEKDAY, _WEEKEND_PACE = 70, 0.3
_NOTEBOOK_GPUS = {1: 65, 2: 20, 4: 10, 8: 5}
_LEFT_RUNNING, _TAKEN_UP_AGAIN, _ENDS_IN_A_LONG_CELL = 0.3, 0.5, 0.1
# By GPUs in all. Larger jobs run longer.
_JOB_GPUS = {1: 40, 2: 15, 4: 15, 8: 22, 16: 6, 32: 2}
_MEDIAN_HOURS = {1: 1.5, 2: 2, 4: 3, 8: 4, 16: 6, 32: 6}
_SWEEPS, _FAILS_EARLY, _TAKES_THE_DEFAULT, _ASKS_TOO_LITTLE = 0.025, 0.2, 0.4, 0.05
_ROUND_HOURS = (1, 2, 4, 8, 12, 24, 48, 72, 120, 168)


@dataclass(frozen=True)
class Task:
    """What somebody wants to get done. Its own times run from when its pod is usable."""

    kind: Kind
    owner: str
    gpus: int
    arrives: int
    lease: int | None
    """None: the default."""
    work: tuple[tuple[int, int], ...]
    """The beginning and the end of each stretch in which a person or a program uses it."""
    length: int
    """When it ends, or its owner stops it."""
    sweep: str | None = None
    starting_up: int = 2 * MINUTE
    """From its turn until its pod is usable."""

    @property
    def gpu_seconds(self) -> int:
        return self.gpus * sum(end - begin for begin, end in self.work)


def workload(seed: int, load: float) -> list[Task]:
    """A lab's tasks. Jobs are added until the week's work is `load`, as a share of all its GPU-hours."""
    lab = Lab(seed)
    tasks = [lab.notebook(day) for day in DAYS for _ in range(round(_NOTEBOOKS_A_WEEKDAY * _pace(day)))]
    weekly_pace = sum(map(_pace, range(7)))
    for days in (range(DAYS.start, 0), range(7), range(7, DAYS.stop)):
        wanted = load * GPUS * WEEK * sum(map(_pace, days)) / weekly_pace
        wanted -= sum(task.gpu_seconds for task in tasks if task.arrives // DAY in days)
        while wanted > 0:
            for job in lab.submission(days):
                tasks.append(job)
                wanted -= job.gpu_seconds
    return sorted(tasks, key=lambda task: task.arrives)


def _is_weekday(day: int) -> bool:
    return day % 7 < 5


def _pace(day: int) -> float:
    return 1 if _is_weekday(day) else _WEEKEND_PACE


class Lab:
    """The people of the made-up week, and their habits."""

    def __init__(self, seed: int) -> None:
        self._chance = random.Random(seed)
        self._people = {f"user{number}": 1.0 for number in range(_USERS)}
        self._submitters = {name: 1 / rank for rank, name in enumerate(self._people, start=1)}

    def _pick(self, weights: Mapping[T, float]) -> T:
        return self._chance.choices(list(weights), list(weights.values()))[0]

    def _happens(self, share: float) -> bool:
        return self._chance.random() < share

    def _about(self, median: float, sigma: float, most: int) -> int:
        return max(MINUTE, min(most, round(self._chance.lognormvariate(math.log(median), sigma))))

    def _in_office_hours(self, day: int) -> int:
        return day * DAY + round(self._chance.triangular(8, 19, 10.5) * HOUR)

    def notebook(self, day: int) -> Task:
        arrives, length = self._in_office_hours(day), 0
        work: list[tuple[int, int]] = []
        while True:
            work += self._sitting(length)
            length = work[-1][1]
            if self._happens(_ENDS_IN_A_LONG_CELL):
                length += self._about(4 * HOUR, 0.6, 12 * HOUR)
                work[-1] = (work[-1][0], length)
            elif not self._happens(_LEFT_RUNNING):
                break
            length = self._next_morning(arrives + length) - arrives
            if not self._happens(_TAKEN_UP_AGAIN):
                break
        return Task(
            "pod", self._pick(self._people), self._pick(_NOTEBOOK_GPUS), arrives, None, (*work,), length
        )

    def _sitting(self, begin: int) -> Iterator[tuple[int, int]]:
        end = begin + self._about(3 * HOUR, 0.6, 10 * HOUR)
        while begin < end:
            pause_at = min(end, begin + self._about(45 * MINUTE, 0.7, 4 * HOUR))
            yield begin, pause_at
            begin = pause_at + self._about(12 * MINUTE, 1, 3 * HOUR)

    def _next_morning(self, after: int) -> int:
        day = (after - 9 * HOUR) // DAY + 1
        while not _is_weekday(day):
            day += 1
        return day * DAY + 9 * HOUR + self._chance.randrange(2 * HOUR)

    def submission(self, days: range) -> list[Task]:
        """One job, or the trials of a sweep."""
        day, owner = self._pick({day: _pace(day) for day in days}), self.submitter()
        arrives = (
            self._in_office_hours(day) if self._happens(0.75) else day * DAY + self._chance.randrange(DAY)
        )
        is_sweep = self._happens(_SWEEPS)
        gpus = 1 if is_sweep else self._pick(_JOB_GPUS)
        needs = self._about(_MEDIAN_HOURS[gpus] * HOUR, 0.8 if is_sweep else 1.2, 3 * DAY)
        job = Task("job", owner, gpus, arrives, self.limit_for(needs), (), 0)
        if not is_sweep:
            return [self._run(job, needs)]
        trial = replace(job, sweep=f"{owner}-{arrives}")
        trials = self._chance.choice([8, 16, 32, 64])
        return [self._run(trial, round(needs * self._chance.uniform(0.6, 1))) for _ in range(trials)]

    def submitter(self) -> str:
        return self._pick(self._submitters)

    def limit_for(self, needs: int) -> int | None:
        if self._happens(_ASKS_TOO_LITTLE):
            return max(HOUR, round(needs * 0.8))
        if needs < 16 * HOUR and self._happens(_TAKES_THE_DEFAULT):
            return None
        padded = needs * self._chance.uniform(1.2, 3) + 10 * MINUTE
        return HOUR * next((hours for hours in _ROUND_HOURS if hours * HOUR >= padded), _ROUND_HOURS[-1])

    def _run(self, job: Task, needs: int) -> Task:
        length = min(needs, self._about(4 * MINUTE, 1, HOUR)) if self._happens(_FAILS_EARLY) else needs
        return replace(job, work=((0, length),), length=length)
