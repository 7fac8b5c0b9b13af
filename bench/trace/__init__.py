"""Job logs played through our queue, beside first fit and strict first come, first served."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from bench.figures import Figure, Spread, once
from bench.queue import outcome
from bench.queue.cluster import GPUS_PER_NODE, Cluster
from bench.queue.first_come import FirstCome
from bench.queue.ours import Ours
from bench.queue.replay import NEVER, Replay, Request, Scheduler
from bench.queue.workload import MINUTE
from bench.setting import Setting
from bench.trace.logs import Trace, read_trace
from sandbox.console import say

Measures = Mapping[str, float]

# Each figure is the first measure over the second.
_RATIOS = {
    "mean_wait_ratio": ("mean wait, min", "mean wait, min: first fit", 1.0),
    "large_p95_ratio": ("p95 over 8 GPUs, min", "p95 over 8 GPUs, min: first fit", 0.8),
    "longest_wait_ratio": ("longest wait, min", "longest wait, min: first come", 1.5),
    "likely_error_ratio": (
        "median error of the likely start, min",
        "median error of the estimate, min",
        1 / 3,
    ),
}
_SHARES = {"promises_kept": 0.95, "likely_range_holds": 0.8}
# So that where nobody waits, the ratio is 1.
_LEAST_MINUTES = 1 / 60


def measure(setting: Setting) -> Iterator[Figure]:
    traces = [read_trace(path, nodes, setting.seed) for path, nodes in setting.traces]
    if not traces:
        say("There is no trace to play. Name one with --trace FILE.")
        return
    played = [(trace, measures_of(trace)) for trace in traces]

    def by_trace(values: Sequence[float]) -> dict[str, Spread]:
        return {trace.name: once(value) for trace, value in zip(traces, values, strict=True)}

    for name, least in _SHARES.items():
        shares = [its[name] for _, its in played]
        # Where the made-up weeks are played too, `promises_kept` is theirs.
        is_taken = name == "promises_kept" and setting.wants(name)
        yield Figure(
            f"trace_{name}" if is_taken else name, once(min(shares)), at_least=least, parts=by_trace(shares)
        )
    for name, (ours, peers, most) in _RATIOS.items():
        ratios = [max(its[ours], _LEAST_MINUTES) / max(its[peers], _LEAST_MINUTES) for _, its in played]
        of_all = max(ratios) if name == "longest_wait_ratio" else statistics.geometric_mean(ratios)
        yield Figure(name, once(of_all), at_most=most, parts=by_trace(ratios))
    yield Figure(
        "promised_wait_min",
        once(statistics.mean(its["mean promised wait, min"] for _, its in played)),
        parts={f"{trace.name}: {name}": once(value) for trace, its in played for name, value in its.items()},
        notes=[f"{trace.name}: {note}" for trace in traces for note in trace.notes],
    )


def measures_of(trace: Trace) -> Measures:
    def play(scheduler: Scheduler) -> list[Request]:
        return [each for each in Replay(scheduler).play(trace.tasks) if each.made in trace.counted]

    ours = play(Ours(Cluster(trace.nodes)))
    found = {"nodes": trace.nodes, **_waits(ours), **_forecasts(ours)}
    for peer, may_pass in (("first fit", True), ("first come", False)):
        theirs = _waits(play(FirstCome(trace.nodes, may_pass=may_pass)))
        found |= {f"{name}: {peer}": value for name, value in theirs.items()}
    return found


def _waits(requests: Sequence[Request]) -> dict[str, float]:
    large = (each.wait for each in requests if each.task.gpus > GPUS_PER_NODE)
    return {
        "requests": len(requests),
        "mean wait, min": statistics.mean(each.wait for each in requests) / MINUTE,
        "p95 over 8 GPUs, min": outcome.percentile(large, 0.95) / MINUTE,
        "longest wait, min": max(each.wait for each in requests) / MINUTE,
    }


def _forecasts(requests: Sequence[Request]) -> dict[str, float]:
    """What those that waited were told at first. The mean also counts those that started at once."""
    waited = [each for each in requests if each.wait]
    told = [each for each in waited if each.promised < NEVER]

    def median(seconds: Iterable[float]) -> float:
        return outcome.percentile(seconds, 0.5) / MINUTE

    return {
        "waited": len(waited),
        "promises_kept": outcome.share_kept(waited),
        "likely_range_holds": outcome.share_in_range(waited),
        "mean promised wait, min": sum(each.promised - each.made for each in told) / len(requests) / MINUTE,
        "median promised wait of those that waited, min": median(each.promised - each.made for each in told),
        "median wait of those that waited, min": median(each.wait for each in waited),
        "median error of the estimate, min": median(abs(each.promised - each.started) for each in told),
        "median error of the likely start, min": median(abs(each.likely - each.started) for each in told),
        "median width of the likely range, min": median(
            each.likely_until - each.likely_from for each in told
        ),
    }
