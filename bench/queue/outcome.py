"""What is reported of a replay: the hours within the week, and the requests that were made in it."""

import math
from collections.abc import Callable, Iterable, Sequence

from bench.queue.replay import NEVER, Request
from bench.queue.workload import GPUS, HOUR, MINUTE, WEEK, Task

WORKING_SHARE = "work, share of all GPU-hours"
_GROUPS: dict[str, Callable[[Task], bool]] = {
    "1 GPU": lambda task: task.gpus == 1,
    "2 or 4 GPUs": lambda task: task.gpus in (2, 4),
    "8 GPUs": lambda task: task.gpus == 8,
    "16 or 32 GPUs": lambda task: task.gpus > 8,
    "notebooks": lambda task: task.kind == "pod",
}


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(share * len(ordered)) - 1] if ordered else 0


def _within_the_week(begin: int, end: int) -> int:
    return max(0, min(end, WEEK) - max(begin, 0))


def of_the_week(requests: Iterable[Request]) -> list[Request]:
    return [each for each in requests if 0 <= each.made < WEEK]


def use(requests: Sequence[Request]) -> dict[str, float]:
    held = sum(each.task.gpus * _within_the_week(each.started, each.ended) for each in requests)
    working = sum(
        each.task.gpus * _within_the_week(begin, min(end, each.stopped))
        for each in requests
        for begin, end in each.work()
    )
    return {WORKING_SHARE: working / (GPUS * WEEK), "work, share of those held": working / held}


def waits(requests: Sequence[Request]) -> dict[str, float]:
    found = {}
    for name, belongs in _GROUPS.items():
        minutes = [each.wait / MINUTE for each in of_the_week(requests) if belongs(each.task)]
        found[f"wait of {name}, median, min"] = percentile(minutes, 0.5)
        found[f"wait of {name}, p95, min"] = percentile(minutes, 0.95)
    return found


def interruptions(requests: Sequence[Request]) -> dict[str, float]:
    made = of_the_week(requests)
    return {
        "requests": len(made),
        "culled": sum(each.was_culled for each in made),
        "stopped at work, as an extension was refused": sum(each.was_cut_short for each in made),
    }


def share_kept(requests: Sequence[Request]) -> float:
    """The share of requests that started as first promised. A start that was shown as unknown counts as late."""
    return sum(each.started <= each.promised < NEVER for each in requests) / len(requests) if requests else 1


def share_in_range(requests: Sequence[Request]) -> float:
    """The share of requests that started within the likely range that they were first shown."""
    within = sum(each.likely_from <= each.started <= each.likely_until for each in requests)
    return within / len(requests) if requests else 1


def that_waited(requests: Iterable[Request]) -> list[Request]:
    return [each for each in of_the_week(requests) if each.wait]


def promises(requests: Sequence[Request]) -> dict[str, float]:
    waited = that_waited(requests)
    promised = [each for each in waited if each.promised < NEVER]
    early = [(each.promised - each.started) / HOUR for each in promised if each.started <= each.promised]
    late = [(each.started - each.promised) / HOUR for each in promised if each.started > each.promised]
    return {
        "waited": len(waited),
        "waited with no promise": len(waited) - len(promised),
        "promises kept, of those that waited": share_kept(waited),
        "promises kept, of those that waited outside sweeps": share_kept(
            [w for w in waited if not w.task.sweep]
        ),
        "promises kept, with those that started at once": share_kept(of_the_week(requests)),
        "started in the likely range, of those that waited": share_in_range(waited),
        "promised wait, median, h": percentile(
            ((each.promised - each.made) / HOUR for each in promised), 0.5
        ),
        "earlier than promised, median, h": percentile(early, 0.5),
        "earlier than promised, p95, h": percentile(early, 0.95),
        "later than promised, median, h": percentile(late, 0.5),
        "later than promised, most, h": max(late, default=0),
    }
