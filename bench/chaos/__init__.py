"""Twenty users at work while things break, and what must hold after each round."""

from collections import Counter
from collections.abc import Iterable

from bench.chaos.rounds import run
from bench.chaos.schedule import full_rounds
from bench.figures import Figure, once
from bench.setting import Setting

FAULTS = 200


def measure(setting: Setting) -> Iterable[Figure]:
    """Run rounds until enough faults have taken effect, unless a number of rounds is given."""
    rounds = setting.rounds(0)
    outcome = run(
        setting.sandbox,
        full_rounds(setting.seed, rounds or 20),
        seed=setting.seed,
        enough_faults=None if rounds else FAULTS,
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
