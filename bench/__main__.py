"""./scripts/bench"""

import argparse
import importlib
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path

from bench.cases import CASES
from bench.figures import Figure
from bench.setting import Setting
from bench.trace.logs import traces_beside_the_project
from sandbox.console import say
from sandbox.errors import SandboxError
from sandbox.host import prerequisites
from sandbox.host.root import become_root


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./scripts/bench",
        description="Measures devpod-spawner beside its peers, in one run. See docs/performance.md.",
        epilog="cases and their figures:\n" + "\n".join(f"  {c.name:8}{' '.join(c.figures)}" for c in CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [name for case in CASES for name in (case.name, *case.figures)]
    parser.add_argument(
        "--only", action="append", choices=names, metavar="NAME", help="a case or a figure; may be repeated"
    )
    parser.add_argument("--json", action="store_true", help="print JSON alone on stdout")
    parser.add_argument("--rounds", type=int, metavar="N", help="in place of each case's own number")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the replay and the faults")
    parser.add_argument(
        "--trace",
        action="append",
        type=Path,
        default=[],
        metavar="FILE",
        help="a job log in CSV, for the case trace; may be repeated (default: ../shared/traces/*.csv)",
    )
    parser.add_argument(
        "--nodes",
        action="append",
        type=int,
        default=[],
        metavar="N",
        help="nodes of 8 GPUs, once for each --trace (default: as many as give 85%% load)",
    )
    options = parser.parse_args(arguments)
    if options.nodes and (len(options.nodes) != len(options.trace) or min(options.nodes) < 1):
        parser.error("give --nodes, of 1 or more, once for each --trace")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def wanted(only: list[str] | None) -> frozenset[str]:
    return frozenset(
        figure for case in CASES for figure in case.figures if not only or {case.name, figure} & set(only)
    )


def describe(figure: Figure) -> str:
    bounds = (("at least", figure.at_least), ("at most", figure.at_most))
    target = " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)
    verdict = f"{'met' if figure.is_met else 'MISSED'}: {target}" if target else ""
    lines = [f"{figure.name:24}{figure.value!s:36}{verdict}".rstrip()]
    lines += [f"    {name}: {spread}" for name, spread in figure.parts.items()]
    return "\n".join([*lines, *(f"    {note}" for note in figure.notes)])


def as_json(figures: list[Figure], failed: list[str]) -> str:
    medians = {figure.name: figure.value.median for figure in figures}
    details = {figure.name: {**asdict(figure), "met": figure.is_met} for figure in figures}
    return json.dumps({**medians, "details": details, "failed": failed}, indent=2)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send stdout to stderr, also for the programs that a case starts."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def main(arguments: list[str]) -> None:
    options = parse(arguments)
    names = wanted(options.only)
    cases = [case for case in CASES if names.intersection(case.figures)]
    if any(case.needs_root for case in cases):
        prerequisites.explain()
        become_root()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each run of devpodctl would compile it
    traces = list(zip_longest(options.trace, options.nodes)) or traces_beside_the_project()
    figures: list[Figure] = []
    failed = []
    with stdout_to_stderr(), ExitStack() as stack:
        setting = Setting(stack, names=names, rounds=options.rounds, seed=options.seed, traces=traces)
        for case in cases:
            say(f"Measuring {case.name}")
            started = time.monotonic()
            try:
                for figure in importlib.import_module(f"bench.{case.name}").measure(setting):
                    figures.append(figure)
            except SandboxError as error:
                say(str(error))
                failed.append(case.name)
            except Exception:  # the other cases' figures are worth having
                traceback.print_exc()
                failed.append(case.name)
            say(f"{case.name} took {time.monotonic() - started:.0f} s")
    print(as_json(figures, failed) if options.json else "\n".join(map(describe, figures)))
    if failed:
        sys.exit(f"These cases did not finish: {', '.join(failed)}. Their errors are above.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main(sys.argv[1:])
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
