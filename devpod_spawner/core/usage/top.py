"""What a user's running pods and jobs use, for `devpodctl top` and the dashboard's charts."""

from collections.abc import Iterable
from datetime import UTC, datetime

from pydantic import Field

from devpod_spawner.core.api.requests import Query
from devpod_spawner.core.api.results import Activity
from devpod_spawner.core.api.results.usage import Use
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.usage.utilisation import Utilisation


class ReadTop(Query):
    """How many pods and jobs to list."""

    limit: int = Field(200, ge=1, le=10_000)


def in_order(allocations: Iterable[Allocation], owner: str) -> list[Allocation]:
    """An owner's allocations in an order that stays put: with GPUs first, then pods before jobs, then by age."""
    own = (each for each in allocations if each.owner == owner and each.pods)
    return sorted(own, key=lambda each: (not each.gpus, each.kind != "pod", each.started_at, each.name))


def use_view(
    allocation: Allocation, activity: Activity | None, past: Utilisation, gpu: GpuType | None
) -> Use:
    activity = activity or Activity(state="unknown", detail="It is starting.")
    first = next((index for index, each in enumerate(past.percents) if each is not None), len(past.percents))
    history, nodes = list(past.percents[first:]), max(len(allocation.nodes), len(allocation.pods))
    until = (past.last_point + 1) * past.seconds_per_point
    return Use(
        kind=allocation.kind,
        interactive=allocation.interactive,
        name=allocation.name,
        gpu_type=allocation.gpu_type,
        gpus=allocation.gpus // nodes,
        nodes=nodes,
        activity=activity.state,
        detail=activity.detail,
        gpu_percent=activity.gpu_percent,
        gpu_memory_bytes=activity.gpu_memory_bytes,
        gpu_memory_gb=gpu.memory_gb * allocation.gpus if gpu and gpu.memory_gb else None,
        cpu_cores=activity.cpu_cores,
        started_at=allocation.started_at,
        history=history,
        history_step_seconds=past.seconds_per_point,
        history_until=datetime.fromtimestamp(until, UTC) if history else None,
    )
