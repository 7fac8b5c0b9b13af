"""A short history of GPU use, for sparklines. Old samples fall off its end."""

from dataclasses import dataclass
from datetime import datetime

POINTS = 48
SAMPLES_IN_A_POINT = 10


@dataclass(frozen=True, slots=True)
class Utilisation:
    """The GPU use of one pod or job over its last `POINTS` steps of time."""

    seconds_per_point: int = 0
    last_point: int = 0
    """Counted from 1970."""
    samples_in_last: int = 0
    percents: tuple[float | None, ...] = ()
    """Each the mean of its samples, oldest first. None where there was no sample."""

    def with_sample(self, percent: float | None, at: datetime, seconds_per_point: int) -> "Utilisation":
        point = int(at.timestamp()) // seconds_per_point
        passed = point - self.last_point
        if seconds_per_point != self.seconds_per_point or not 0 <= passed < POINTS:
            passed = POINTS
        percents = self.percents[passed:] + (None,) * passed
        mean = percents[-1]
        count = 0 if passed else self.samples_in_last
        if percent is not None:
            mean, count = round(((mean or 0) * count + percent) / (count + 1), 1), count + 1
        return Utilisation(seconds_per_point, point, count, (*percents[:-1], mean))
