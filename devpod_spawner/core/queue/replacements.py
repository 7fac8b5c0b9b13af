"""The lease of a request that replaces a running dev pod."""

from dataclasses import replace
from datetime import datetime, timedelta

from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest, as_seconds


def as_planned(item: QueueItem, cluster_state: ClusterState) -> QueueItem:
    """The item as the plan counts it. One with a fixed end needs only the time that is left until then."""
    request = item.request
    if not (request.keeps_end or request.ends_at):
        return item
    end = _kept_end(request, cluster_state.allocations.get(request.replaces or "")) or request.ends_at
    if end is None:
        return item
    left = timedelta(seconds=max(1, as_seconds(end) - cluster_state.now))
    return replace(item, request=request.model_copy(update={"duration": left, "ends_at": end}))


def _kept_end(request: ResourceRequest, pod: Allocation | None) -> datetime | None:
    return pod.expires_at if request.keeps_end and pod and not pod.stopping else None


def with_fixed_end(request: ResourceRequest, pod: Allocation, now: datetime) -> ResourceRequest:
    """The request from the moment that its pod is stopped. However long that takes, it then delays nobody more."""
    if end := _kept_end(request, pod):
        fixed = {"ends_at": end, "duration": end - now, "leased_since": pod.leased_since}
        return request.model_copy(update=fixed | {"keeps_end": False})
    end = now + timedelta(seconds=request.handover) + request.duration if request.duration else None
    return request.model_copy(update={"ends_at": end})
