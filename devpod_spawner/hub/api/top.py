"""A user's own GPU use."""

from devpod_spawner.core.api.results.usage import Use
from devpod_spawner.core.usage import top
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("GET top", {200: list[Use]}, query=top.ReadTop)
async def read_top(call: Call, query: top.ReadTop) -> list[Use]:
    """What your running pods and jobs use, now and over the last hours. Those with GPUs come first."""
    await call.control.queue.first_plan()  # by then the cluster has been read
    cluster, idle = call.control.cluster, call.control.idle
    catalog = cluster.capacity().catalog
    return [
        top.use_view(each, idle.activity(each.key), idle.past_use(each.key), catalog.get(each.gpu_type or ""))
        for each in top.in_order(cluster.allocations().values(), call.owner)[: query.limit]
    ]
