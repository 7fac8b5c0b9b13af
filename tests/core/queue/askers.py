"""Asking the real queue about one request, on a cluster in which nothing else waits."""

from dataclasses import dataclass
from datetime import timedelta

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.hardware.node_selection import pin
from devpod_spawner.core.objects import Load
from devpod_spawner.core.queue.availability import availability
from devpod_spawner.core.queue.checks import check_could_ever_start
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.explain import Explainer
from devpod_spawner.core.queue.fit import Fit, QueueCache
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.queue.planner import make_plan
from tests.core.values import ADA, NOON, claim


@dataclass
class Wait:
    why: Refusal


@dataclass
class Refuse:
    why: Refusal


def fit_of(capacity, affinities=(), cache=None):
    """With the claims, the volumes and the pods that would give these affinities."""
    if users := [Load(d.in_use_on, {}, claims=frozenset([d.claim])) for d in affinities if d.in_use_on]:
        capacity = capacity.changed(
            capacity.settings, None, [*capacity.loads, *users], capacity.quotas, gone=[], new=users
        )
    claims = {disk.claim: claim(disk.claim, mode="ReadWriteOnce") for disk in affinities}
    terms = {f"pv-{disk.claim}": disk.terms for disk in affinities}
    cluster_state = ClusterState(NOON, capacity.settings, capacity, claims=claims, volume_terms=terms)
    return Fit(cluster_state, cache or QueueCache(), ADA, list(claims))


def offers(capacity, constraints=None, affinities=(), cache=None):
    return availability(fit_of(capacity, affinities, cache), constraints or Constraints())


def answer(demand, capacity, nodes=1):
    """What a start is told: its `Pin`, or why it must `Wait`, or a `Refuse`."""
    fit = fit_of(capacity, demand.affinities)
    request = ResourceRequest.of_demand(demand, nodes=nodes, claims=fit.claims, duration=timedelta(hours=8))
    item = QueueItem("new", "pod", ADA.owner, None, request, NOON)
    try:
        check_could_ever_start(item, fit.cluster_state)
    except Refusal as refusal:
        return Refuse(refusal)
    placement = make_plan(fit.cluster_state, [item]).placements[item.id]
    if not placement.is_ready:
        return Wait(Explainer(fit.cluster_state).why(placement))
    return pin(placement.slot.nodes, fit.affinities, fit.capacity, request.constraints, request.gpu_type)
