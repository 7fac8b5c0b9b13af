"""Changing a running dev pod's size."""

from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests.resizes import ResizePod
from devpod_spawner.core.errors import StillStarting
from devpod_spawner.core.pods.resizes import check_can_resize, resized_options
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.pods.base_pod import build_base_pod
from devpod_spawner.hub.upstream.private import dry_run_spawner


@endpoint("POST pods/{name}/resize", {200: results.Resize}, body=ResizePod)
async def resize_pod(call: Call, request: ResizePod, name: str) -> results.Resize:
    """Restart a pod at another size when its turn comes. It works on until then; read the pod to follow it."""
    servers, server = call.servers, call.servers.server_named(name)
    servers.check_may_start()
    await call.control.cluster.current()
    running = servers.running_pod(server)
    check_can_resize(name, running)
    if request.model_dump(exclude_defaults=True).keys() == {"end"}:
        return await call.control.resizes.agree((call.owner, server), request.end)
    last, pod = await servers.view(server), call.control.cluster.allocations().get(running["metadata"]["uid"])
    if last.state != "running" or pod is None:
        raise StillStarting(f"The pod {name} is still starting. Try again in a moment.")
    options = resized_options(name, last.request, request, f"{last.gpu_type}:{last.gpus}")
    base_pod, chosen = await build_base_pod(await dry_run_spawner(servers.user, server, options, call))
    return await call.control.resizes.ask(pod, base_pod, chosen, options, last.request or {}, request)


@endpoint("DELETE pods/{name}/resize", {200: results.Pod})
async def cancel_resize(call: Call, name: str) -> results.Pod:
    """Call off a resize that has not stopped the pod yet."""
    server = call.servers.server_named(name)
    await call.control.resizes.cancel((call.owner, server))
    return await call.servers.view(server)
