"""One side's save or restore, in a process of its own that has torch: `kernel.py ours|torch save|restore`."""

import importlib
import json
import os
import resource
import sys
import time
import types

from devpod_spawner.agent.variables.keeper import Keeper
from devpod_spawner.agent.variables.store import Store
from tests.agent.variables.plain_kernel import shell_of

TENSORS, FLOATS = 64, 2**23


def peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(side: str, step: str) -> None:
    torch, notebook = importlib.import_module("torch"), types.ModuleType("__main__")
    keeper, variables = Keeper(shell_of(notebook), Store({"DEVPOD_VARIABLES": "saves"})), vars(notebook)
    if step == "save":
        variables["tensors"] = [torch.full([FLOATS], float(number)) for number in range(TENSORS)]
    before, started = peak(), time.monotonic()
    match side, step:
        case "ours", "save":
            keeper.save("key")
        case "ours", "restore":
            keeper.open("key", is_clean=False)
        case "torch", "save":
            with open("tensors.pt", "wb") as file:
                torch.save(variables["tensors"], file)
                os.fsync(file.fileno())
        case "torch", "restore":
            variables["tensors"] = torch.load("tensors.pt")
    print(json.dumps({"seconds": time.monotonic() - started, "before": before, "peak": peak()}))
    assert [each[-1].item() for each in variables["tensors"]] == list(range(TENSORS))


if __name__ == "__main__":
    main(*sys.argv[1:])
