"""What pods and jobs use, keeping an idle pod, and notices."""

from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import ListNotices
from devpod_spawner.core.api.results.usage import Use
from devpod_spawner.core.objects import labels_of
from devpod_spawner.core.queue.allocations import pod_allocation
from devpod_spawner.core.usage import top
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("POST pods/{name}/keep", {200: results.Pod})
async def keep_pod(call: Call, name: str) -> results.Pod:
    """Start a pod's idle time again from zero, and call off a warning. Its lease stays as it is."""
    server = call.servers.server_named(name)
    pod = call.servers.running_pod(server)
    if names.KIND in labels_of(pod):  # one of plain KubeSpawner is never culled
        await call.control.idle.keep(pod_allocation(pod))
    return await call.servers.view(server)


@endpoint("GET notices", {200: list[results.Notice]}, query=ListNotices)
async def list_notices(call: Call, query: ListNotices) -> list[results.Notice]:
    """What the hub and its administrators have told you, newest first."""
    return await call.control.notices.newest(call.owner, query.limit)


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
