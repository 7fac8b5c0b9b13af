"""One's own place in the queue, and the limits that one asks within."""

from devpod_spawner.control.context import now
from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import from_attributes
from devpod_spawner.core.api.requests import ForecastStart, ListQueue, PodOptions
from devpod_spawner.core.errors import about
from devpod_spawner.core.hardware.catalog import SIDECAR_REQUESTS, choose_gpu
from devpod_spawner.core.hardware.demand import Demand, usual_requests
from devpod_spawner.core.hardware.fabric import fabric_requests
from devpod_spawner.core.hardware.gpu_lists import each_choice
from devpod_spawner.core.hardware.profile_gpus import check_selector_reaches
from devpod_spawner.core.hardware.profiling import check_profiling
from devpod_spawner.core.images.builds import BuildNeeds, settle_build
from devpod_spawner.core.images.choice import resolve_image
from devpod_spawner.core.jobs.overrides import asked_requests
from devpod_spawner.core.manifests.workload import cpu_only_requests
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.queue.terms import settle_terms
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.api.pods import placements
from devpod_spawner.hub.config.homes import home_claim_names


@endpoint("GET queue", {200: list[results.Waiting]}, query=ListQueue)
async def list_queue(call: Call, query: ListQueue) -> list[results.Waiting]:
    """Your bookings, and your pods and jobs that wait, in their order."""
    await call.control.queue.first_plan()
    return [waiting for _, waiting in call.control.queue.items(call.owner)[: query.limit]]


@endpoint("GET queue/forecast", {200: results.Forecast}, query=ForecastStart)
async def forecast_start(call: Call, query: ForecastStart) -> results.Forecast:
    """When a dev pod would start, if you asked for it now. One that would be refused is refused here too."""
    control, person = call.control, call.servers.person
    await control.cluster.current()
    control.context.directory.note(person)
    choices = each_choice(query.gpu, control.cluster.capacity().catalog)
    request = ResourceRequest.any_of([await _request_on(each, call, query) for each in choices])
    planned, waiting = await control.queue.try_out(
        QueueItem("forecast", "pod", person.owner, None, request, now())
    )
    return results.Forecast(
        **vars(from_attributes(results.Outlook, waiting)),
        starts_now=planned.is_ready,
        position=None if planned.is_ready else waiting.position,
        estimated_start=waiting.estimated_start,
        message=None if planned.is_ready else waiting.message,
    )


async def _request_on(choice: str | None, call: Call, query: ForecastStart) -> ResourceRequest:
    control, person, spawner = call.control, call.servers.person, call.current_user.spawner
    placement = (await placements(call, query))[0]
    with about("gpu"):
        gpu = choose_gpu(choice, control.cluster.capacity().catalog, person.groups)
        if gpu:
            check_selector_reaches(placement.own_selector, gpu.type)
    if query.profiling:
        check_profiling(call.plugin.settings.profiling, gpu, person.groups)
    gpu_type = gpu.type.name if gpu else None
    asked = PodOptions(**query.model_dump(exclude={"profile", "profile_options"}))
    terms = settle_terms(asked, gpu_type, person.groups, call.plugin.settings, now())
    disks = control.disks.plan(person, "", home_claim_names(spawner.user), query.disk, query.persist)
    claims = [disk.claim for disk in disks]
    control.multi_node.check(query.nodes, person, disks, claims)
    requests = usual_requests(gpu)
    if gpu is None:
        requests.update(
            cpu_only_requests(
                spawner.cpu_guarantee or spawner.cpu_limit, spawner.mem_guarantee or spawner.mem_limit
            )
        )
    size = query.model_dump(include={"cpu", "memory"})
    for resource, amount in asked_requests(size, call.plugin.settings).items():
        requests[resource] = amount + SIDECAR_REQUESTS[resource]
    fit = control.context.fit(person, claims)
    demand = Demand(gpu, requests, placement.constraints.for_profiling(query.profiling), fit.affinities)
    with about("image"):
        image = resolve_image(query.image, call.plugin.settings, spawner.image, person.groups)
    build = settle_build(image, demand, fit, BuildNeeds(query.nodes, duration=query.duration))
    return ResourceRequest.of_demand(
        demand,
        nodes=query.nodes,
        requests={**requests, **(fabric_requests(gpu) if gpu and query.nodes > 1 else {})},
        blocked_gpus=gpu.type.blocked_by(gpu.count, requests) if gpu else 0,
        claims=claims,
        **vars(demand.constraints.held_to(build.architectures)),
        **vars(terms),
    )


@endpoint("GET limits", {200: results.Limits})
async def read_limits(call: Call) -> results.Limits:
    """Your leases, your quotas with their use, and your priority classes."""
    await call.control.cluster.current()
    return await call.control.queue.limits(call.servers.person)
