"""The end of a pod's lease or of a job's time, which the kubelet copies from an annotation to a file."""

import math
from datetime import datetime, timezone

from devpod_spawner.agent.common import paths
from devpod_spawner.core.durations import format_duration


def read_end() -> datetime | None:
    try:
        moment = datetime.fromisoformat(paths.EXPIRES_AT.read_text().strip().replace("Z", "+00:00"))
    except (OSError, ValueError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def is_overdue(end: datetime | None, now: datetime, leeway: float) -> bool:
    """Whether the hub should have stopped the pod by now."""
    return end is not None and (now - end).total_seconds() >= leeway


class Warnings:
    """Decides when to warn of a lease's end: once for each threshold. Several that pass together make one warning."""

    def __init__(self, thresholds: tuple[float, ...]) -> None:
        self._thresholds = thresholds
        self._given: tuple[datetime, float] | None = None

    def passed_threshold(self, end: datetime | None, now: datetime) -> float | None:
        """The nearest threshold that has been passed."""
        left = (end - now).total_seconds() if end else math.inf
        return min((each for each in self._thresholds if left <= each), default=None)

    def take_due(self, end: datetime | None, now: datetime) -> bool:
        threshold = self.passed_threshold(end, now)
        if end is None or threshold is None or self._given == (end, threshold):
            return False
        self._given = end, threshold
        return True


def describe_end(end: datetime, now: datetime) -> str:
    return f"in {format_duration(end - now, rough=True)}, at {end.astimezone(timezone.utc):%H:%M} UTC"
