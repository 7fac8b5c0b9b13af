"""The operator's settings for leases and idleness, as the hub passes them to a pod."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from devpod_spawner.agent.common.report import log

SHORTEST_PROBE_SECONDS = 0.1


class Rules(NamedTuple):
    """The settings for one pod's lease and its idle probe. Times are in seconds."""

    warnings: tuple[float, ...]
    leeway: float
    grace: float
    gpus: int
    gpu_percent: float
    cpu_cores: float
    probe_seconds: float

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "Rules":
        def numbers(name: str, *default: float) -> tuple[float, ...]:
            if name not in environment:
                return default
            try:
                values = tuple(float(word) for word in environment[name].split(",") if word)
                if all(0 <= value < math.inf for value in values):
                    return values
            except ValueError:
                pass
            log(f"{name} must hold numbers of 0 or more, so its default applies")
            return default

        def number(name: str, default: float) -> float:
            return next(iter(numbers(name)), default)

        return cls(
            warnings=numbers("DEVPOD_LEASE_WARNINGS", 1800, 300),
            leeway=number("DEVPOD_LEASE_LEEWAY", 120),
            grace=number("DEVPOD_GRACE", 30),
            gpus=int(number("DEVPOD_GPUS", 0)),
            gpu_percent=number("DEVPOD_IDLE_GPU_PERCENT", 5),
            cpu_cores=number("DEVPOD_IDLE_CPU_CORES", 0.25),
            probe_seconds=max(SHORTEST_PROBE_SECONDS, number("DEVPOD_PROBE_SECONDS", 5)),
        )
