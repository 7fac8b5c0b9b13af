"""Saving and restoring 2 GiB of tensors, beside `torch.save` and `torch.load`."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.figures import Figure, Spread, interleaved, ratio
from bench.setting import Setting
from sandbox.layout import REPO
from tests.agent.variables.pods import kernel_python


def measure(setting: Setting) -> Iterator[Figure]:
    python, folder = kernel_python(), setting.folder() / "saved"
    sides = {side: partial(_sample, python, side, folder) for side in ("ours", "torch")}
    samples = interleaved(sides, setting.rounds(5), warm_up=0)
    for step in ("save", "restore"):
        seconds = {side: [each[step]["seconds"] for each in taken] for side, taken in samples.items()}
        parts = {f"{side}, s": Spread.of(each) for side, each in seconds.items()}
        yield Figure(
            f"variables_{step}_ratio", ratio(seconds["ours"], seconds["torch"]), at_most=1.5, parts=parts
        )
    peaks = [max(each[step]["peak"] for step in each) for each in samples["ours"]]
    kernels = [each["save"]["before"] for each in samples["ours"]]
    yield Figure("variables_memory_ratio", ratio(peaks, kernels), at_most=1.1)


def _sample(python: str, side: str, folder: Path) -> dict[str, dict[str, float]]:
    folder.mkdir()
    command = [python, str(Path(__file__).with_name("kernel.py")), side]
    environment = os.environ | {"PYTHONPATH": str(REPO)}
    try:
        return {
            step: json.loads(subprocess.check_output([*command, step], cwd=folder, env=environment))
            for step in ("save", "restore")
        }
    finally:
        shutil.rmtree(folder)
