"""GPUs, images and dev pods, with their activity and notices."""

from urllib.parse import parse_qsl

from devpod_spawner.control.pods.lifecycle import once_it_takes_ssh
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import (
    EnterPod,
    ExtendPod,
    ListGpus,
    ListNotices,
    StartPod,
    StopPod,
    WithWorkspace,
)
from devpod_spawner.core.api.results.usage import Use
from devpod_spawner.core.errors import Refusal, StillStarting
from devpod_spawner.core.images.choice import images_on_offer, policy_for
from devpod_spawner.core.objects import labels_of
from devpod_spawner.core.pods.multi_node import pod_of_rank
from devpod_spawner.core.pods.repeats import pod_again
from devpod_spawner.core.queue.allocations import Allocation, pod_allocation
from devpod_spawner.core.usage import top
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.config.options import UNLISTED, as_user_options, profile_in, profiles_of
from devpod_spawner.hub.config.placement import Placement, placements_of
from devpod_spawner.hub.config.profiles import profile_view
from devpod_spawner.hub.pages.picker import gpus_for
from devpod_spawner.hub.pods.base_pod import build_base_pod
from devpod_spawner.hub.upstream.private import dry_run_spawner


@endpoint("GET gpus", {200: list[results.Gpu]}, query=ListGpus)
async def list_gpus(call: Call, query: ListGpus) -> list[results.Gpu]:
    """The GPU types that you may use, and how many are free."""
    spawner, person = call.current_user.spawner, call.servers.person
    return await gpus_for(
        spawner, person, query.image, query.disk, query.persist, await placements(call, query), query.kind
    )


@endpoint("GET profiles", {200: list[results.Profile]})
async def list_profiles(call: Call) -> list[results.Profile]:
    """The operator's profiles that you may choose. Most hubs have none."""
    return [profile_view(each) for each in await profiles_of(call.current_user.spawner)]


async def placements(call: Call, query: WithWorkspace) -> list[Placement]:
    """The placement of the profile that a start would have and, unless the query names one, those of the others."""
    spawner = call.current_user.spawner
    given = {"profile": query.profile, "profile_options": dict(parse_qsl(query.profile_options)) or None}
    has_profiles = spawner.profile_list or any(given.values())
    chosen = await call.servers.options_for("", given) if has_profiles else {}
    return await placements_of(spawner, chosen, with_others=not any(given.values()))


@endpoint("GET images/policy", {200: results.ImagePolicy})
async def read_image_policy(call: Call) -> results.ImagePolicy:
    """Whether you may bring an image that is not on the list."""
    return policy_for(call.plugin.settings, call.servers.person.groups)


@endpoint("GET images", {200: list[results.Image]})
async def list_images(call: Call) -> list[results.Image]:
    """The images that you may use."""
    return images_on_offer(
        call.plugin.settings.images, call.current_user.spawner.image, call.servers.person.groups
    )


@endpoint("GET pods", {200: list[results.Pod]})
async def list_pods(call: Call) -> list[results.Pod]:
    """Your dev pods, stopped ones too."""
    return await call.servers.view_all()


@endpoint("POST pods", {202: results.Pod, 200: results.DryRun}, body=StartPod)
async def start_pod(call: Call, request: StartPod) -> results.Pod | results.DryRun:
    """Start a dev pod. The answer comes once it is admitted or `queued`; read the pod to follow it."""
    servers, server = call.servers, names.server_of_pod(request.name)
    servers.check_may_start()
    await servers.check_name(server, call)
    given = request.model_dump(exclude={"name", "again", "dry_run"}, exclude_none=True)
    if request.again:
        asked = given.pop("profile_options", None)
        options = pod_again(request.name, (await servers.view(server)).request, given)
        if asked:
            profile = profile_in(options, await profiles_of(call.current_user.spawner))
            options = {n: value for n, value in options.items() if n.removesuffix(UNLISTED) not in asked}
            options |= as_user_options(asked, profile)
    else:
        options = await servers.options_for(server, given)
    if request.dry_run:
        spawner = await dry_run_spawner(servers.user, server, options, call)
        return await call.control.starts.preview(*await build_base_pod(spawner))
    await servers.start(server, options, call)
    return await servers.view(server)


@endpoint("GET pods/{name}", {200: results.Pod})
async def read_pod(call: Call, name: str) -> results.Pod:
    """One dev pod."""
    return await call.servers.view(call.servers.server_named(name))


@endpoint("DELETE pods/{name}", {202: results.Pod}, query=StopPod)
async def stop_pod(call: Call, query: StopPod, name: str) -> results.Pod:
    """Stop a dev pod, or cancel its start, its wait or its booking. Its disks stay; scratch is lost."""
    server = call.servers.server_named(name)
    if query.if_waiting:
        await call.servers.cancel_wait(server, "cancelled", "You cancelled it.", must_wait=True)
    await call.servers.stop(server, "stopped", "You stopped it.")
    return await call.servers.view(server)


@endpoint("POST pods/{name}/remove", {204: None})
async def remove_pod(call: Call, name: str) -> None:
    """Forget a named dev pod that has stopped, with its last choices. Disks stay."""
    await call.servers.remove(name)


@endpoint("GET pods/{name}/extension", {200: results.Extension})
async def read_pods_extension(call: Call, name: str) -> results.Extension:
    """The most that could be added to a pod's lease now."""
    return await call.control.leases.offer(await _allocation_of(call, call.servers.server_named(name)))


async def _allocation_of(call: Call, server: str) -> Allocation | None:
    await call.control.cluster.current()
    return call.control.cluster.allocations().get(call.servers.running_pod(server)["metadata"]["uid"])


@endpoint("POST pods/{name}/extend", {200: results.Pod}, body=ExtendPod)
async def extend_pod(call: Call, request: ExtendPod, name: str) -> results.Pod:
    """Add to a pod's lease, unless that would break a booking or a held start."""
    server = call.servers.server_named(name)
    await call.control.leases.extend(await _allocation_of(call, server), request.by)
    pod = await call.servers.view(server)
    if pod.started_at and pod.expires_at:
        await call.control.pods.note_lease(call.owner, server, pod.expires_at - pod.started_at)
    return await call.servers.view(server)


@endpoint("POST pods/{name}/ticket", {200: results.Ticket}, body=EnterPod)
async def issue_ticket(call: Call, request: EnterPod, name: str) -> results.Ticket:
    """A ticket that opens SSH connections to this pod, with your present keys, for a minute."""
    pod = call.servers.running_pod(call.servers.server_named(name))
    if names.KIND not in labels_of(pod):
        raise Refusal(
            "conflict", f"The pod {name} was started before this hub had SSH. Stop it and start it again."
        )
    pod = pod_of_rank(pod, call.control.cluster.peers_of(pod), request.rank)
    if not (running := await once_it_takes_ssh(call.control.cluster, pod)):
        raise StillStarting(f"The pod {name} is still starting. Try again in a moment.")
    return await call.ticket_for(running, "ssh")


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
