"""From a request to JupyterLab and to a shell, beside stock KubeSpawner with the same image."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from functools import partial

from bench.beat import off_the_beat
from bench.figures import Figure, Spread, interleaved, ratio
from bench.setting import Setting
from bench.starts.images import PLAIN, TUNED, load_images
from bench.starts.sides import OURS, STOCK, Side, Start, open_sides


def measure(setting: Setting) -> Iterator[Figure]:
    images = load_images(setting)
    with ExitStack() as stack:
        _, _, sides = open_sides(setting, stack, images[TUNED], ours=f"c.DevPod.images = {images}")
        yield from _figures(_starts(sides, images[TUNED], setting.rounds(15)), "")
        yield from _figures(_starts(sides, images[PLAIN], setting.rounds(7)), f"_{PLAIN}")


def _starts(sides: Mapping[str, Side], image: str, rounds: int) -> dict[str, list[Start]]:
    def start(side: Side, pauses: Iterator[None]) -> Start:
        next(pauses)
        return side.start(image)

    return interleaved(
        {name: partial(start, side, off_the_beat(rounds)) for name, side in sides.items()}, rounds
    )


def _figures(taken: Mapping[str, Sequence[Start]], suffix: str) -> Iterator[Figure]:
    def times(side: str, step: str) -> list[float]:
        return [getattr(start, step) for start in taken[side]]

    def parts(*steps: str) -> dict[str, Spread]:
        return {f"{side}, {step}, s": Spread.of(times(side, step)) for side in taken for step in steps}

    to_lab = parts(*(step.name for step in fields(Start) if step.name != "shell"))
    lab, shell = (ratio(times(OURS, step), times(STOCK, step)) for step in ("lab", "shell"))
    lags = {
        # The hub may be the first to ask.
        side: Spread.of([max(0.0, start.hub_ready - start.server_answers) for start in starts])
        for side, starts in taken.items()
    }
    yield Figure(f"start_ratio{suffix}", lab, at_most=0.6, parts=to_lab)
    yield Figure(f"ready_lag{suffix}_s", lags[OURS], at_most=0.3, parts={f"{STOCK}, s": lags[STOCK]})
    yield Figure(f"shell_ratio{suffix}", shell, at_most=0.4, parts=parts("shell"))
