"""One look at the GPUs, the CPU, terminals, disks and the network. What is busy is marked, so no burst is lost."""

import contextlib
import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.marks import mark
from devpod_spawner.agent.common.processes import descendants
from devpod_spawner.agent.common.rules import Rules
from devpod_spawner.agent.common.terminals import last_input
from devpod_spawner.agent.probe.cgroup import container_cpu_seconds
from devpod_spawner.agent.probe.gpu_watch import GpuUse, GpuWatch
from devpod_spawner.agent.probe.traffic import DiskTraffic, NetworkTraffic, bytes_moved

# The figures for display are means of this many samples, which is about what the hub skips.
SAMPLES_IN_A_MEAN = 6
# For the GPUs' answer. Without persistence mode, nvidia-smi takes seconds.
LEAST_TIMEOUT_SECONDS = 5
MOST_TIMEOUT_SECONDS = 20


class Sampler:
    """Takes a sample at each call, and writes it to a file for the sidecar."""

    def __init__(
        self, rules: Rules, environment: Mapping[str, str], servers_cpu_seconds: Callable[[], float]
    ) -> None:
        self._rules = rules
        self._servers_cpu_seconds = servers_cpu_seconds
        timeout = min(max(4 * rules.probe_seconds, LEAST_TIMEOUT_SECONDS), MOST_TIMEOUT_SECONDS)
        self._longest_gap = 2 * (timeout + rules.probe_seconds)
        self._gpus = GpuWatch(environment, timeout)
        self._traffic, self._disk_traffic = NetworkTraffic(), DiskTraffic()
        self._typed_at = 0.0
        self._percents: deque[float | None] = deque(maxlen=SAMPLES_IN_A_MEAN)
        self._cores: deque[float | None] = deque(maxlen=SAMPLES_IN_A_MEAN)
        self._counted: tuple[float, float] | None = None
        self._watching_since = self._sampled_at = time.monotonic()

    def sample(self) -> None:
        gpus = self._look_at_gpus() if self._rules.gpus else GpuUse()
        # After the GPUs, whose reader has by then said how much of the CPU time was its own.
        cpu_problem = self._look_at_cpu()
        self._look_for_a_person()
        blind = gpus.problem or cpu_problem or _jupyters_problem()
        now = time.monotonic()
        if blind or now - self._sampled_at > self._longest_gap:
            self._watching_since = now
        sample = {
            "at": now,
            "uptime": round(now - self._watching_since, 3),
            "blind": blind,
            **({"lost_gpu": gpus.lost} if gpus.lost else {}),
            "gpu_percent": None if gpus.problem else _mean(self._percents),
            "gpu_memory_bytes": gpus.memory_bytes,
            "cpu_cores": None if cpu_problem else _mean(self._cores),
        }
        replace_file(paths.SAMPLE, json.dumps(sample))
        self._sampled_at = now

    def _look_for_a_person(self) -> None:
        # The terminal that was typed in last may have been closed since.
        if (typed_at := last_input(time.time())) and typed_at > self._typed_at:
            self._typed_at = typed_at
            mark("terminal", typed_at)
        if self._disk_traffic.is_transfer(bytes_moved(each.pid for each in descendants()), time.monotonic()):
            mark("transfer")
        with contextlib.suppress(OSError):
            if self._traffic.is_transfer(paths.NETWORK_COUNTERS.read_text(), time.monotonic()):
                mark("transfer")

    def _look_at_gpus(self) -> GpuUse:
        use = self._gpus.read()
        self._percents.append(use.mean)
        if use.peak is not None and use.peak > self._rules.gpu_percent:
            mark("gpu")
        if not use.problem and use.listed > self._rules.gpus:
            return use._replace(problem=f"the driver lists {use.listed} GPUs, so some are not this pod's")
        if not use.problem and use.listed < self._rules.gpus:
            return use._replace(problem=f"the driver lists {use.listed} of the pod's {self._rules.gpus} GPUs")
        return use

    def _look_at_cpu(self) -> str | None:
        try:
            total = container_cpu_seconds(paths.CGROUP, Path("/proc/self/cgroup").read_text())
        except (OSError, ValueError) as error:
            return f"the container's CPU time cannot be read: {error}"
        ours = time.process_time() + self._gpus.cpu_seconds + self._servers_cpu_seconds()
        before, self._counted = self._counted, (time.monotonic(), total - ours)
        if before:
            cores = max(0, self._counted[1] - before[1]) / (self._counted[0] - before[0])
            self._cores.append(cores)
            if cores > self._rules.cpu_cores:
                mark("cpu")
        return None


def _jupyters_problem() -> str | None:
    return "this image's Jupyter does not tell of its kernels" if paths.JUPYTER_UNWATCHED.exists() else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(sum(known) / len(known), 3) if known else None
