"""Twenty users at work while things break, and what must hold after each round."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from bench.chaos.rounds import Outcome, run
from bench.chaos.schedule import full_rounds
from bench.figures import Figure, once
from bench.setting import Setting
from tests.support.databases import BACKENDS

FAULTS = 1000


def measure(setting: Setting) -> Iterable[Figure]:
    """Run rounds on each database until enough faults have taken effect, unless a number of rounds is given."""
    rounds, outcome = setting.rounds(0), Outcome()
    for number, backend in enumerate(BACKENDS):
        seed = setting.seed + number
        run(
            setting.sandbox,
            full_rounds(seed, rounds or 20),
            seed=seed,
            enough_faults=None if rounds else FAULTS * (number + 1) // len(BACKENDS),
            keep_log=Path(tempfile.gettempdir(), f"devpod-chaos-{backend}.log"),
            backend=backend,
            outcome=outcome,
        )
    yield Figure(
        "faults",
        once(outcome.faults.total()),
        at_least=FAULTS,
        notes=[
            f"took effect, in {outcome.rounds} rounds: {listed(outcome.faults)}",
            f"met nothing, and are not counted: {listed(outcome.misses)}",
        ],
    )
    yield Figure(
        "violations",
        once(len(outcome.violations)),
        at_most=0,
        notes=[
            f"accepted requests: {listed(outcome.accepted)}",
            f"other answers: {listed(outcome.not_accepted)}",
            f"checked: {listed(outcome.checked)}",
            *map(str, outcome.violations),
        ],
    )


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items())) or "none"
