"""The order of the scale case, and its figures."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

from bench.figures import Figure, Spread, once, ratio
from bench.scale.churn import Churn
from bench.scale.population import LARGE, SMALL
from bench.scale.reads import READS, Readers, p95
from bench.scale.site import Site, Vitals
from bench.setting import Setting
from sandbox.console import step

_ROUND_SECONDS = 20
_CHURN_IN_A_ROUND = timedelta(minutes=1)
# The allocator's pools wander by this much with nothing kept.
_MEMORY_NOISE_MIB = 5
_HOURS = ("first hour", "second hour")

Round = Mapping[tuple[str, str], Sequence[float]]


def measure(setting: Setting) -> Iterator[Figure]:
    with ExitStack() as stack:
        sites = {"small": Site(stack, "small", SMALL), "large": Site(stack, "large", LARGE)}
        with step("Filling both clusters"), ThreadPoolExecutor() as pool:
            list(pool.map(Site.populate, sites.values()))
        hours = _HOURS if setting.wants("scale_memory_mib", "scale_growth_mib") else ()
        yield from figures(sites, setting.rounds(3), hours, random.Random(setting.seed))


def figures(
    sites: Mapping[str, Site], rounds: int, hours: Sequence[str], chance: random.Random
) -> Iterator[Figure]:
    large, readers = sites["large"], Readers(sites, chance)
    churn = Churn(large, chance)
    yield _start(sites)
    with step("Reading"):
        taken = [_round(readers, churn) for _ in range(rounds)]
    yield _p95_ratio(taken)
    spans, notes = {"reads": large.vitals()}, []
    for hour in hours:
        churn.begin_with_the_same_users()
        with step(f"Playing the {hour} of churn"), readers.reading(pause=2):
            notes.append(churn.play(timedelta(hours=1)))
        spans[hour] = large.vitals()
    yield from _health(spans)
    if hours:
        yield from _memory(*spans.values(), notes=notes)


def _start(sites: Mapping[str, Site]) -> Figure:
    stalls = {f"{name}, ms": once(site.vitals()["longest_stall_ms"]) for name, site in sites.items()}
    waits = {f"{name}, until it answers, s": once(site.start_seconds) for name, site in sites.items()}
    return Figure("scale_start_stall_ms", stalls["large, ms"], parts=stalls | waits)


def _round(readers: Readers, churn: Churn) -> Round:
    with readers.reading(pause=0.4) as times:
        churn.play(_CHURN_IN_A_ROUND, over_seconds=_ROUND_SECONDS)
    return times


def _p95_ratio(rounds: Sequence[Round]) -> Figure:
    parts, ratios = {}, {}
    for read in READS:
        small, large = ([p95(each[site, read]) for each in rounds] for site in ("small", "large"))
        ratios[read] = ratio(large, small)
        parts[f"{read}, ratio"] = ratios[read]
        parts[f"{read}, small, p95 ms"] = Spread.of(small)
        parts[f"{read}, large, p95 ms"] = Spread.of(large)
    worst = max(ratios, key=lambda read: ratios[read].median)
    return Figure("scale_p95_ratio", ratios[worst], at_most=2, parts=parts, notes=[f"The worst is {worst}."])


def _health(spans: Mapping[str, Vitals]) -> Iterator[Figure]:
    def of_all(name: str, combine: Callable[[Iterable[float]], float] = sum) -> Spread:
        return once(combine(span[name] for span in spans.values()))

    yield Figure(
        "scale_read_calls",
        of_all("calls_by_reads"),
        at_most=0,
        parts={"reads": of_all("reads"), "Kubernetes calls of all else": of_all("other_calls")},
    )
    stalls = {f"{name}, ms": once(span["longest_stall_ms"]) for name, span in spans.items()}
    yield Figure(
        "scale_stall_ms",
        of_all("longest_stall_ms", max),
        at_most=250,
        parts=stalls
        | {
            "longest in the hub's own CPU time, ms": of_all("longest_own_stall_ms", max),
            "longest garbage collection, ms": of_all("longest_gc_ms", max),
            "route checks": of_all("route_checks"),
        },
    )


def _memory(start: Vitals, before: Vitals, after: Vitals, *, notes: Sequence[str]) -> Iterator[Figure]:
    yield Figure(
        "scale_memory_mib", once(after["peak_mib"]), at_most=500, notes=["The peak, start included."]
    )
    yield Figure(
        "scale_growth_mib",
        once(after["resident_mib"] - before["resident_mib"]),
        at_most=_MEMORY_NOISE_MIB,
        parts={
            "resident at the start, MiB": once(start["resident_mib"]),
            "first hour, MiB": once(before["resident_mib"] - start["resident_mib"]),
            "second hour, Python's live blocks, %": once(100 * (after["blocks"] / before["blocks"] - 1)),
        },
        notes=notes,
    )
