"""What one user is offered: the GPUs that are free, the sizes that would start now, and their limits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.hardware.demand import Constraints, Demand, usual_requests
from devpod_spawner.core.hardware.profiling import may_profile
from devpod_spawner.core.queue.checks import waiting_under
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.explain import Candidates, shortfall
from devpod_spawner.core.queue.fit import Fit
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.leases import Kind, lease_view
from devpod_spawner.core.queue.quotas import Cap, LimitName
from devpod_spawner.core.queue.refusals import why_never
from devpod_spawner.core.queue.terms import classes_open_to
from devpod_spawner.core.queue.timelines.allowances import Allowances
from devpod_spawner.core.users.people import Person, is_open_to


def availability(fit: Fit, constraints: Constraints, kind: Kind = "pod") -> list[results.Gpu]:
    """What one user sees. `free` counts idle GPUs, while `fits` also heeds their disks and the queue's plan."""
    capacity, offers = fit.capacity, []
    types = capacity.catalog.open_to(fit.person.groups)
    choices = [GpuChoice(gpu, count) for gpu in types for count in gpu.counts_on_offer]
    demands = [Demand(choice, usual_requests(choice), constraints, fit.affinities) for choice in choices]
    answers = list(zip(choices, demands, fit.slots_now(demands, kind=kind), strict=True))
    caps = Allowances(replace(fit.cluster_state, people={fit.person.owner: fit.person})).caps(
        fit.person.owner
    )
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
            sizes=[
                _size(c, demand, bool(slot), fit, kind, nodes, _cap_against(c, kind, caps))
                for c, demand, slot in answers
                if c.type is gpu
            ],
        )
        offers.append(offer)
    return offers


def _cap_against(choice: GpuChoice, kind: Kind, caps: Sequence[Cap]) -> Cap | None:
    """A quota that could never allow this size, whatever else ends."""
    for cap in caps:
        has_no_budget = cap.limit == "weekly_gpu_hours" and not cap.allowed
        if has_no_budget or cap.share_of(kind, choice.type.name, choice.count) > cap.allowed:
            return cap
    return None


def _size(
    choice: GpuChoice,
    demand: Demand,
    has_slot: bool,
    fit: Fit,
    kind: Kind,
    nodes: Candidates,
    cap: Cap | None,
) -> results.Size:
    requests, never = choice.type.requests(choice.count), why_never(demand, 1, fit.capacity)
    over_quota = bool(cap and not never)
    never = never or (Refusal("over_quota", f"{cap}.") if cap else None)
    why_not = never or (
        None if has_slot else fit.why_closed(demand, kind) or shortfall(demand, 1, fit.capacity, nodes)
    )
    return results.Size(
        count=choice.count,
        cpu=requests["cpu"] / 1000,
        memory_bytes=requests["memory"],
        fits=not why_not,
        can_wait=not (never or has_slot),
        over_quota=over_quota,
        why_not=why_not.message if why_not else None,
    )


def limits_view(person: Person, waiting: Sequence[QueueItem], cluster_state: ClusterState) -> results.Limits:
    settings, groups, allowances = cluster_state.settings, person.groups, Allowances(cluster_state)
    types = [gpu.name for gpu in cluster_state.capacity.catalog.open_to(groups)]
    allowances.set_aside_for(waiting, person.owner)
    budgets = allowances.budgets(person.owner)
    return results.Limits(
        leases=[lease_view(settings.leases, name, groups) for name in (*types, None)],
        quotas=[
            results.Quota(
                group=cap.group,
                limit=cast(LimitName, cap.limit),
                gpu_type=cap.gpu_type,
                title=cap.title,
                allowed=cap.allowed,
                used=waiting_under(cap, waiting, cluster_state)
                if cap.limit == "waiting"
                else allowances.in_use(cap),
                set_aside=round(budgets[cap].hours_this_week - allowances.in_use(cap), 4)
                if cap in budgets
                else 0,
            )
            for cap in allowances.caps(person.owner)
        ],
        priorities=classes_open_to(settings.queue, groups),
        max_pod_nodes=settings.multi_node.max_nodes,
        may_book=is_open_to(settings.queue.booking_groups, groups),
        may_profile=may_profile(settings.profiling, groups),
        warning_seconds=sorted(
            (int(each.total_seconds()) for each in settings.leases.warnings), reverse=True
        ),
    )
