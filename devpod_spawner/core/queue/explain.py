"""A plan, in the words and fields that users see."""

from datetime import timedelta

from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import from_attributes
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.node_selection import is_to_come
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, ResourceRequest, as_moment, as_seconds
from devpod_spawner.core.queue.leases import seconds
from devpod_spawner.core.queue.planner import Placement
from devpod_spawner.core.queue.refusals import why_never
from devpod_spawner.core.queue.shortfall import BEHIND, NO_ROOM, first_sentence, shortfall
from devpod_spawner.core.queue.timelines.allowances import Limited
from devpod_spawner.core.queue.timelines.budget import WEEKS_IN_SIGHT

_UNKNOWN = "Its start is unknown: a node is away, or pods that are not ours or have no end are in the way."


def place_of(waiting: results.Waiting) -> results.Place:
    return from_attributes(results.Place, waiting)


class Explainer:
    """Says of each placement in one plan where it stands and why it waits."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state = cluster_state
        self._shortages: dict[str, Refusal] = {}

    def view(self, placement: Placement, stalled: Refusal | None = None) -> results.Waiting:
        item, request, slot = placement.item, placement.item.request, None if stalled else placement.slot
        why = stalled or self.why(placement)
        return results.Waiting(
            id=item.id,
            kind=item.kind,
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
            message=why.message,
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
            wait = timedelta(seconds=limited.frees_at - self._cluster_state.now)
            frees = f"It has room within {format_duration(wait, rough=True)}."
        if limited.is_budget:
            need = round(request.gpu_hours, 2)
            return Refusal(
                "weekly_budget",
                f"{cap}, with {round(limited.used, 2):g} used or set aside, and this could use {need:g}. {frees} "
                "A shorter request may start sooner.",
            )
        need = cap.share_of(item.kind, request.gpu_type, request.charged_gpus)
        kept = " The rest is kept for requests ahead of it." if limited.used + need <= cap.allowed else ""
        return Refusal(
            "user_quota", f"{cap}, with {limited.used:g} in use, and this needs {need}.{kept} {frees}"
        )

    def _shortage(self, request: ResourceRequest) -> Refusal:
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
