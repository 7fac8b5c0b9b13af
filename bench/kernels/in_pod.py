"""Takes the samples inside a dev pod, as an editor there would meet its kernels. Its argument is the rounds."""

import json
import statistics
import sys
import time
from collections import defaultdict
from typing import Any

from jupyter_client.manager import start_new_kernel

from devpod_spawner import Client

CELLS_IN_A_ROUND = 50
TIMEOUT_SECONDS = 300


def run_cell(kernel: Any, code: str) -> float:
    """The seconds until the cell's reply and all its output have come."""
    began = time.monotonic()
    reply = kernel.execute_interactive(code, output_hook=lambda _: None, timeout=TIMEOUT_SECONDS)
    if reply["content"]["status"] != "ok":
        raise RuntimeError(reply["content"])
    return time.monotonic() - began


def start_job(client: Client) -> float:
    """The seconds from the submit to the first line of the log."""
    began = time.monotonic()
    job = client.run("echo first line; sleep 2", gpu="gpu")
    next(client.stream_logs(client.wait_for_start(job, or_log=True)))
    seconds = time.monotonic() - began
    client.wait(job)
    return seconds


def wait_for_the_gpu(client: Client, pause: float) -> None:
    """Wait until it is free. The pause covers the kubelet's one-second beat evenly."""
    while not all(job.finished for job in client.jobs(interactive=True)):
        time.sleep(0.5)
    time.sleep(2 + pause)


def main(rounds: int) -> None:
    client, taken = Client(), defaultdict(list)
    managers, (gpu, local) = zip(
        *(start_new_kernel(TIMEOUT_SECONDS, name) for name in ("devpod-gpu-1", "python3")), strict=True
    )
    for kernel in (local, gpu):
        run_cell(kernel, "x = 0")
    for number in range(rounds):
        wait_for_the_gpu(client, number / rounds)
        taken["a job's start, s"].append(start_job(client))
        wait_for_the_gpu(client, number / rounds)
        taken["waking, s"].append(run_cell(gpu, "x += 1; x"))
        pairs = [[run_cell(kernel, "x += 1; x") for kernel in (gpu, local)] for _ in range(CELLS_IN_A_ROUND)]
        for side, samples in zip(
            ("GPU kernel, ms", "local kernel, ms"), zip(*pairs, strict=True), strict=True
        ):
            taken[side].append(1000 * statistics.median(samples))
    for manager in managers:
        manager.shutdown_kernel()
    print(json.dumps(taken))


if __name__ == "__main__":
    main(int(sys.argv[1]))
