"""Whether the hub's reconcile loop is at work."""

from dataclasses import dataclass

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check
from devpod_spawner.core.durations import format_duration

LOOP = Check("loop")

_STALLED_AFTER_SECONDS = 120


@dataclass(frozen=True)
class StepAge:
    """How long ago a step last ended well. It has no name before the loop's first pass."""

    name: str | None
    seconds: float
    error: str | None = None


def judge_loop(oldest: StepAge) -> Finding:
    age = format_duration(max(1, round(oldest.seconds)), rough=True)
    if oldest.seconds < _STALLED_AFTER_SECONDS:
        return LOOP.ok(f"The loop that runs the queue, leases and culling is at most {age} behind.")
    what = f"The step {oldest.name} of the hub's loop" if oldest.name else "The hub's loop"
    cause = f" Its last error: {oldest.error}" if oldest.error else ""
    return LOOP.fault(
        "loop_stalled",
        f"{what} has not run to its end for {age}.{cause}",
        "Repair the other findings first. Otherwise see the hub's log, and restart the hub: running work goes on.",
    )
