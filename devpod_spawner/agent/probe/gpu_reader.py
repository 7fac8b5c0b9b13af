"""The process that talks to the GPU driver, where a call may crash or never return.

It answers each byte on its input with a line of JSON, and ends with its input.
"""

import json
import os
import resource
import select
import time

from devpod_spawner.agent.common.processes import GPU_READER, rename
from devpod_spawner.agent.probe.gpu_sources import (
    Gpu,
    Lost,
    Missing,
    Nvml,
    Source,
    Unreadable,
    amd_smi,
    nvidia_smi,
)

# NVML's figure covers the last second at most, so it is also read between questions.
NVML_SECONDS = 1
# Readings are spaced out until they take no more of a core. amd-smi needs that.
SHARE_OF_A_CORE = 0.005
LONGEST_PAUSE_SECONDS = 300


class Reader:
    """Reads the GPUs through the first source that works, no more often than its cost allows."""

    def __init__(self) -> None:
        self._nvml = Nvml()
        self._sources: list[Source] = [self._nvml, nvidia_smi, amd_smi]
        self._readings: list[list[Gpu]] = []
        self._last: list[Gpu] = []
        self._problem: str | None = None
        self._missed: str | None = None
        self._lost: str | None = None
        self._most_listed = 0
        self._rested_at = 0.0

    @property
    def has_nvml(self) -> bool:
        return self._nvml.is_open

    def seconds_to_next_reading(self) -> float | None:
        if self._sources[0] is not self._nvml or not self._last:
            return None
        return max(NVML_SECONDS, self._rested_at - time.monotonic())

    def read(self) -> None:
        if time.monotonic() < self._rested_at:
            return
        before, was_open = _cpu_seconds(), self._nvml.is_open
        self._last, self._problem = self._query_sources()
        self._readings.append(self._last)
        self._missed = self._missed or self._problem
        # Opening NVML can take seconds, and happens once.
        pause = (_cpu_seconds() - before) / SHARE_OF_A_CORE if was_open == self._nvml.is_open else 0
        self._rested_at = time.monotonic() + min(pause, LONGEST_PAUSE_SECONDS)

    def answer(self) -> dict[str, object]:
        """A summary of all readings since the last answer, or the latest one again."""
        self.read()
        percents = [
            gpu.percent for gpus in self._readings or [self._last] for gpu in gpus if gpu.percent is not None
        ]
        memory = [gpu.memory_bytes for gpu in self._last if gpu.memory_bytes is not None]
        problem = self._missed or self._problem
        self._readings, self._missed = [], None
        return {
            "listed": len(self._last),
            "mean": sum(percents) / len(percents) if percents else None,
            "peak": max(percents, default=None),
            "memory_bytes": sum(memory) if memory else None,
            "problem": problem,
            "lost": self._lost,
            "cpu_seconds": _cpu_seconds(),
        }

    def _query_sources(self) -> tuple[list[Gpu], str | None]:
        problems, self._lost = [], None
        for source in self._sources:
            try:
                gpus = source()
            except Missing:
                continue
            except Unreadable as error:
                problems.append(str(error))
                self._lost = str(error) if isinstance(error, Lost) else self._lost
                continue
            # Not against the pod's own count, which with time-slicing is more than the driver ever lists.
            if len(gpus) < self._most_listed:
                self._lost = f"the driver lists {len(gpus)} of the {self._most_listed} GPUs that it had"
            self._most_listed = max(self._most_listed, len(gpus))
            if gpus:
                self._sources.sort(key=lambda other: other is not source)
                silent = any(gpu.percent is None for gpu in gpus)
                return gpus, "a GPU does not report its use, as under MIG" if silent else None
            problems.append("the driver lists no GPU")
        return [], next(iter(problems), "the container has no NVML, nvidia-smi or amd-smi")


def _cpu_seconds() -> float:
    tools = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + tools.ru_utime + tools.ru_stime


def serve_readings() -> int:
    rename(GPU_READER)
    # A driver's own messages must not mix with the answers.
    answers = os.dup(1)
    os.dup2(2, 1)
    reader = Reader()
    while True:
        if not select.select([0], [], [], reader.seconds_to_next_reading())[0]:
            reader.read()
        elif os.read(0, 1):
            os.write(answers, json.dumps(reader.answer()).encode() + b"\n")
        else:
            return 0
