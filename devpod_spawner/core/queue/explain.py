"""A plan in the words and fields that users see. Nothing here decides: it says what a waiting request lacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import from_attributes
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware import node_selection, profiling
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType
from devpod_spawner.core.hardware.demand import Demand
from devpod_spawner.core.hardware.fabric import largest_domain, topology_key
from devpod_spawner.core.hardware.node_selection import is_to_come
from devpod_spawner.core.objects import Node
from devpod_spawner.core.queue import forms, long_work
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, ResourceRequest, as_moment, as_seconds
from devpod_spawner.core.queue.leases import seconds
from devpod_spawner.core.queue.likely import outlook_of
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.refusals import why_never
from devpod_spawner.core.queue.timelines.allowances import WEEKS_IN_SIGHT, Limited
from devpod_spawner.core.queue.window_waits import why_closed

_UNKNOWN = "Its start is unknown: a node is away, or pods that are not ours or have no end are in the way."
BEHIND = Refusal("waiting_in_line", "What is free is kept for a booking or a request ahead of it.")
NO_ROOM = Refusal(
    "no_room", "The CPU and memory for work without GPUs are taken, or kept for a request ahead of it."
)


def place_of(waiting: results.Waiting) -> results.Place:
    return from_attributes(results.Place, waiting)


class Explainer:
    """The explanation of one plan: where each placement stands, and why it waits."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state = cluster_state
        self._shortages: dict[str, Refusal] = {}

    def view(
        self, placement: Placement, stalled: Refusal | None = None, likely: float | None = None
    ) -> results.Waiting:
        item, request, slot = placement.item, placement.item.request, None if stalled else placement.slot
        why = stalled or self.why(placement)
        if item.failed_on:
            avoided = f"It avoids {', '.join(item.failed_on)}, where it has just failed."
            why = Refusal(why.reason, f"{why.message} {avoided}")
        outlook = outlook_of(placement, likely, self._cluster_state.now) if slot else results.Outlook()
        return results.Waiting(
            **vars(outlook),
            id=item.id,
            kind=item.kind,
            interactive=request.interactive,
            name=item.name,
            owner=self._cluster_state.person(item.owner).name,
            gpu_type=request.gpu_type,
            gpus=request.gpus,
            nodes=request.nodes,
            duration_seconds=seconds(request.duration),
            priority=request.priority,
            preemptible=request.preemptible,
            moved=None if not item.moved else "front" if item.moved > 0 else "back",
            queued_at=item.queued_at,
            position=placement.position,
            estimated_start=as_moment(slot.start) if slot else None,
            held=bool(placement.reservation and slot),
            booked_for=request.at,
            reason=why.reason,
            message=f"{why.message} {forms.in_words(item)}".strip() if slot else why.message,
            planned_nodes=[name for name in slot.nodes if not is_to_come(name)] if slot else [],
        )

    def why(self, placement: Placement) -> Refusal:
        item, now = placement.item, self._cluster_state.now
        if placement.is_ready:
            return Refusal("its_turn", "Its turn has come.")
        if placement.start == now:
            return Refusal("preempting", "A preemptible job is making way for it.")
        if item.request.at and placement.start == as_seconds(item.request.at):
            return Refusal("booked", "It is booked, and starts by itself.")
        if placement.limited:
            return self._limit(item, placement.limited)
        if closed := why_closed(item, self._cluster_state, placement.start):
            return closed
        if item.request.at and as_seconds(item.request.at) > now:
            return Refusal(
                "booking_at_risk", "The cluster has lost what this booking needs, so it will be late."
            )
        if item.not_before and placement.start == as_seconds(item.not_before):
            return Refusal("unplaced", "It was not placed whole in time, so it gave its GPUs back.")
        why = self._shortage(item.request)
        if placement.slot or why.reason not in ("no_free_gpus", NO_ROOM.reason, BEHIND.reason):
            return why
        return Refusal(why.reason, f"{why.message} {_UNKNOWN}")

    def _limit(self, item: QueueItem, limited: Limited) -> Refusal:
        cap, request = limited.cap, item.request
        if cap is None:
            return Refusal("max_parallel", "Its sweep is running as many trials as it may.")
        if limited.frees_at == NEVER and limited.is_budget:
            frees = f"It has no room for this in the next {WEEKS_IN_SIGHT} weeks."
        elif limited.frees_at == NEVER:
            frees = "It has room only when other work is stopped or the quota is raised."
        else:
            wait = limited.frees_at - self._cluster_state.now
            frees = f"It has room within {format_duration(wait - wait % 60 or wait, rough=True)}."
        if limited.is_budget:
            need = round(request.gpu_hours, 2)
            return Refusal(
                "weekly_budget",
                f"{cap}, with {round(limited.used, 2):g} used or set aside, and this could use {need:g}. {frees} "
                "A shorter request may start sooner.",
            )
        need = cap.share_of(item.work, request.gpu_type, request.charged_gpus)
        kept = " The rest is kept for requests ahead of it." if limited.used + need <= cap.allowed else ""
        fact = f"{cap}, with {limited.used:g} in use, and this needs {need}.{kept} {frees}"
        if cap.longer_than:
            return Refusal(long_work.REASON, f"{fact} {long_work.other_ways(item, cap)}")
        return Refusal("user_quota", fact)

    def _shortage(self, request: ResourceRequest) -> Refusal:
        if request.replaces and request.replaces in self._cluster_state.allocations:
            return Explainer(self._cluster_state.without(request.replaces))._shortage(request)
        if not (demand := self._cluster_state.demand(request)):
            return Refusal("no_nodes", f"No node offers {request.gpu_type} now.")
        key = repr((request.gpu_type, request.nodes, request.requests, demand.constraints, demand.affinities))
        if key not in self._shortages:
            capacity = self._cluster_state.capacity
            if never := why_never(demand, request.nodes, capacity):  # the cluster has changed since it came
                self._shortages[key] = Refusal(never.reason, first_sentence(never))
            else:
                self._shortages[key] = shortfall(demand, request.nodes, capacity)
        return self._shortages[key]


@dataclass(frozen=True)
class Candidates:
    """The nodes of a demand's GPU type that could take it."""

    usable: Sequence[Node]
    reachable: Sequence[Node]
    """Those of them that its disks allow now."""
    roomiest: Sequence[Node]
    """Some of those. If it fits on none of these, it fits on none."""


def first_sentence(why: Refusal) -> str:
    """A refusal's fact without its advice, which is for those who cannot wait."""
    return why.message.partition(". ")[0].rstrip(".") + "."


def shortfall(each: Demand, size: int, capacity: Capacity, nodes: Candidates | None = None) -> Refusal:
    """What `size` ranks that need `each` are waiting for. A caller that knows the `nodes` saves a search."""
    for ranks in (1, size):
        for quota in capacity.quotas:
            if (need := each.requests.get(quota.resource, 0) * ranks) > quota.left:
                return Refusal("quota_exceeded", first_sentence(quota.refusal(need)))
    if each.gpu:
        return _with_gpus(each.gpu, each, size, capacity, nodes or _candidates(each.gpu.type, each))
    if not node_selection.could_reach_gpus(each, capacity):
        return BEHIND
    if disk := next((disk for disk in each.affinities if disk.in_use_on), None):
        return Refusal("no_room", f"{NO_ROOM.message} The disk {disk.claim} holds it to {disk.in_use_on}.")
    return NO_ROOM


def _candidates(gpu: GpuType, demand: Demand) -> Candidates:
    usable = node_selection.usable_nodes(gpu, demand.constraints)
    reachable = [node for node in usable if all(disk.reaches(node) for disk in demand.affinities)]
    return Candidates(usable, reachable, reachable)


def _with_gpus(choice: GpuChoice, each: Demand, size: int, capacity: Capacity, nodes: Candidates) -> Refusal:
    gpu, key = choice.type, topology_key(choice.type, size)
    free = [n for n in nodes.roomiest if all(capacity.free(n, r) >= x for r, x in each.requests.items())]
    together = len(largest_domain(free, key))
    unclaimed = _unclaimed_nodes_to_come(choice, each, capacity)
    if together + unclaimed >= size:
        return BEHIND
    if free or unclaimed:
        fact = f"{choice} are free on {together} of the {size} nodes that it needs"
        return Refusal("no_free_gpus", f"{fact} with the same {key}." if together < len(free) else f"{fact}.")
    if not nodes.usable:
        obstacles = (
            f"{n.name} {each.constraints.obstacle(n, gpu) or 'shows no GPUs'}" for n in gpu.nodes[:3]
        )
        why = "; ".join(obstacles) or "the pool is at its limit"
        return Refusal("no_nodes", f"No {gpu.title} node can take a pod now ({why}).")
    if not nodes.reachable:
        return _disk_out_of_reach(gpu, each, nodes.usable)
    return Refusal("no_free_gpus", _too_full(choice, each, capacity, nodes))


def _unclaimed_nodes_to_come(choice: GpuChoice, demand: Demand, capacity: Capacity) -> int:
    """How many ranks the pool could grow for, after the pods that already wait for a new node."""
    gpu, per_node = choice.type, choice.type.settings.gpus_per_node or 0
    if choice.count > per_node or not node_selection.new_node_suits(
        gpu, demand.constraints, demand.affinities
    ):
        return 0
    pending = sum(n.requests.get(gpu.resource, 0) for n in capacity.loads_on(None) if n.gpu_type == gpu.name)
    return max(0, (gpu.count_to_come * per_node - pending - choice.count) // per_node + 1)


def _disk_out_of_reach(gpu: GpuType, demand: Demand, usable: Sequence[Node]) -> Refusal:
    disk = next(each for each in demand.affinities if not all(map(each.reaches, usable)))
    if disk.in_use_on:
        return Refusal(
            "disk_in_use",
            f"The disk {disk.claim} attaches to one node at a time and is in use on {disk.in_use_on}, "
            f"which has no {gpu.title} to give.",
        )
    fact = f"The disk {disk.claim} is {disk.place}, where no {gpu.title} node can take a pod now."
    return Refusal("disk_elsewhere", fact)


def _too_full(choice: GpuChoice, demand: Demand, capacity: Capacity, nodes: Candidates) -> str:
    gpu, where = choice.type, ""
    if len(nodes.reachable) < len(nodes.usable):
        disk = next(each for each in demand.affinities if not all(map(each.reaches, gpu.nodes)))
        place = f"on {disk.in_use_on}" if disk.in_use_on else disk.place
        where = f" within reach of the disk {disk.claim} ({place})"
    if profiling.selects_dedicated(demand.constraints.node_selector):
        where = f" for profiling{where}"
    most = max(capacity.obtainable(gpu, node) for node in nodes.roomiest)
    if most >= choice.count:
        on_fabric = gpu.settings.fabric and demand.requests.keys() & gpu.settings.fabric.resources
        short_of = "CPU, memory, network devices or huge pages" if on_fabric else "CPU or memory"
        return f"The nodes with {choice} free{where} lack the {short_of} that this pod needs."
    if most:
        return f"{choice} are not free on one node{where}; the most is {most}."
    return f"No {gpu.title} is free{where}."
