"""The GPUs that a user is shown: how many are free, and which sizes would start now."""

from devpod_spawner.core.api import results
from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.hardware.demand import Constraints, Demand, usual_requests
from devpod_spawner.core.queue.fit import Fit
from devpod_spawner.core.queue.refusals import why_never
from devpod_spawner.core.queue.shortfall import Candidates, shortfall
from devpod_spawner.core.users.people import is_open_to


def availability(fit: Fit, constraints: Constraints) -> list[results.Gpu]:
    """What one user sees. `free` counts idle GPUs, while `fits` also heeds their disks and the queue's plan."""
    capacity, offers = fit.capacity, []
    types = [gpu for gpu in capacity.catalog.values() if is_open_to(gpu.settings.groups, fit.person.groups)]
    choices = [GpuChoice(gpu, count) for gpu in types for count in gpu.counts_on_offer]
    demands = [Demand(choice, usual_requests(choice), constraints, fit.affinities) for choice in choices]
    answers = list(zip(choices, demands, fit.slots_now(demands), strict=True))
    for gpu in types:
        pool = fit.cache.pool(gpu, capacity)
        nodes = pool.candidates(constraints, fit.affinities)
        offer = results.Gpu(
            name=gpu.name,
            title=gpu.title,
            resource=gpu.resource,
            memory_gb=gpu.memory_gb,
            total=sum(node.allocatable[gpu.resource] for node in nodes.usable),
            free=capacity.free_gpus(gpu, (pool.obtainable[node.name] for node in nodes.usable)),
            shared=gpu.shared,
            can_grow=gpu.can_grow,
            sizes=[_size(c, demand, bool(slot), fit, nodes) for c, demand, slot in answers if c.type is gpu],
        )
        offers.append(offer)
    return offers


def _size(choice: GpuChoice, demand: Demand, has_slot: bool, fit: Fit, nodes: Candidates) -> results.Size:
    requests, never = choice.type.requests(choice.count), why_never(demand, 1, fit.capacity)
    why_not = never or (None if has_slot else shortfall(demand, 1, fit.capacity, nodes))
    return results.Size(
        count=choice.count,
        cpu=requests["cpu"] / 1000,
        memory_bytes=requests["memory"],
        fits=not why_not,
        can_wait=not (never or has_slot),
        why_not=why_not.message if why_not else None,
    )
