"""Results about GPU use: totals, past runs, and what runs now."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal

from devpod_spawner.core.api.results import Purpose


@dataclass(kw_only=True)
class UsageRow:
    """The GPU-hours of one user or group on one type."""

    user: str | None
    group: str | None
    gpu_type: str
    gpu_hours: float
    preemptible_gpu_hours: Annotated[float, "The part of `gpu_hours` that no budget counts."]
    idle_gpu_hours: Annotated[float, "The part of `gpu_hours` with no person and no compute."]
    cost: Annotated[float | None, "Null where the type had no price."]
    currency: str | None = None


@dataclass(kw_only=True)
class Usage:
    """GPU-hours and their cost over a period."""

    since: datetime
    until: datetime
    gpu_hours: float
    cost: Annotated[float | None, "Null with no prices, or with prices in several currencies."]
    currency: str | None
    rows: list[UsageRow]


@dataclass(kw_only=True)
class Run:
    """One run of a dev pod, or one attempt of a job."""

    kind: Literal["pod", "job"]
    name: Annotated[str, "The pod's name or the job's id."]
    owner: str
    gpu_type: str | None
    gpus: Annotated[int, "On all its nodes together."]
    preemptible: bool
    started_at: datetime
    ended_at: datetime | None
    gpu_hours: float
    cost: float | None
    reason: Annotated[
        str | None, "Why it ended, where that is known: `completed`, or a `reason` of a pod or a job."
    ]
    charged_gpus: Annotated[int, "`gpus`, and the others whose CPU or memory it took."]
    group: Annotated[str | None, "The one that it is billed to."]
    currency: str | None
    interactive: Annotated[Purpose | None, "Set for a job that is a GPU kernel or a shell."] = None
    nodes: Annotated[list[str], "Where it ran. In CSV, with spaces between them."] = field(
        default_factory=list
    )


@dataclass(kw_only=True)
class Use:
    """One running dev pod or job, over all its nodes. A figure that is not known is null."""

    kind: Literal["pod", "job"]
    name: Annotated[str, "The pod's name, or the job's id."]
    gpu_type: str | None
    gpus: Annotated[int, "On each node."]
    nodes: int
    activity: Literal["active", "idle", "unknown"]
    detail: Annotated[str, "What is active, or why that is unknown, in words."]
    gpu_percent: Annotated[float | None, "The mean over its GPUs."]
    gpu_memory_bytes: Annotated[int | None, "The sum over its GPUs."]
    gpu_memory_gb: Annotated[int | None, "What its GPUs have in all, as their maker states it."]
    cpu_cores: float | None
    started_at: datetime
    history: Annotated[list[float | None], "GPU use in percent, oldest first, from the first that is known."]
    history_step_seconds: Annotated[int, "The time that each point of `history` is the mean of."]
    history_until: Annotated[datetime | None, "The end of the last point, which may lie ahead."]
    interactive: Annotated[Purpose | None, "Set for a job that is a GPU kernel or a shell."] = None
