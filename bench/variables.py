"""Saving and restoring 2 GiB of tensors, beside `torch.save` with an fsync and `torch.load`.

python -m bench.variables
"""

import importlib
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from devpod_spawner.agent.variables.loading import load
from devpod_spawner.agent.variables.saving import save


def main() -> None:
    torch, module = importlib.import_module("torch"), sys.modules["__main__"]
    values = {"tensors": [torch.ones(2**23) for _ in range(64)]}
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with tempfile.TemporaryDirectory() as folder:
        times = [time.monotonic()]
        names = save(module, values, Path(folder), 2**32).names
        times.append(time.monotonic())
        with open(f"{folder}/torch", "wb") as file:
            torch.save(values, file)
            os.fsync(file.fileno())
        values.clear()
        times.append(time.monotonic())
        assert not load(module, Path(folder), names).failed
        times.append(time.monotonic())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        torch.load(f"{folder}/torch")
        times.append(time.monotonic())
    took = [times[at + 1] - times[at] for at in range(4)]
    ratios = {
        "save_ratio": took[0] / took[1],
        "restore_ratio": took[2] / took[3],
        "memory_ratio": peak / before,
    }
    print(json.dumps({**ratios, "seconds": took}))


if __name__ == "__main__":
    main()
