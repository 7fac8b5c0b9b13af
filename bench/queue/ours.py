"""Our queue in the replay. Each decision is made by `core`, called as the hub calls it."""

from dataclasses import replace
from datetime import datetime, timedelta

from bench.queue.cluster import GPUS_PER_NODE, MONDAY, Cluster
from bench.queue.replay import NEVER, Request
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.idle import policy as idle
from devpod_spawner.core.idle.probe import Reading, Sighting
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.explain import Explainer
from devpod_spawner.core.queue.extensions import Extension
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.leases import lease_rule
from devpod_spawner.core.queue.planner import Plan, make_plan
from devpod_spawner.core.usage.ledger import Tally
from devpod_spawner.core.usage.pod_times import UsageRecord


def _moment(seconds: float) -> datetime:
    return MONDAY + timedelta(seconds=seconds)


def _seconds(moment: datetime | None) -> float:
    return (moment - MONDAY).total_seconds() if moment else NEVER


class Ours:
    """The product's queue, leases and culling as a `Scheduler`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._settings = cluster, cluster.settings
        self._tally = Tally(self._settings.queue.half_life)
        self._requests: dict[str, Request] = {}
        self._waiting: dict[str, QueueItem] = {}
        self._usage_records: dict[str, UsageRecord] = {}
        self._plan: Plan | None = None

    def _cluster_state(self, now: int) -> ClusterState:
        return self._cluster.cluster_state(_moment(now), self._tally.recent_usages(_moment(now)))

    def submit(self, request: Request) -> None:
        task, gpus = request.task, min(request.task.gpus, GPUS_PER_NODE)
        rule = lease_rule(self._settings.leases, task.kind, "h100", ())
        resources = self._cluster.request(
            gpus, task.gpus // gpus, rule.choose(f"{task.lease}s" if task.lease else None)
        )
        self._requests[request.id] = request
        self._waiting[request.id] = QueueItem(
            request.id, task.kind, task.owner, None, resources, _moment(request.made), sweep=task.sweep
        )

    def admit(self, now: int) -> list[Request]:
        if not self._waiting:
            self._plan = None
            return []
        self._plan = make_plan(self._cluster_state(now), list(self._waiting.values()), self._plan)
        explainer, started = Explainer(self._plan.cluster_state), []
        for key, placement in self._plan.placements.items():
            request = self._requests[key]
            if request.made == now:
                request.promised = _seconds(explainer.view(placement).estimated_start)
            if placement.is_ready and placement.slot:
                self._begin(self._waiting.pop(key), placement.slot.nodes, placement.passed, _moment(now))
                started.append(request)
            elif placement.reservation != placement.item.reservation:
                self._waiting[key] = replace(placement.item, reservation=placement.reservation)
        return started

    def _begin(self, item: QueueItem, nodes: tuple[str, ...], passed: str | None, at: datetime) -> None:
        key, its = item.id, self._cluster.begin(item, nodes, at, passed)
        self._usage_records[key] = UsageRecord(
            key, key, its.kind, its.owner, key, its.gpu_type, its.gpus, False, at
        )
        self._tally.add(self._usage_records[key])

    def release(self, request: Request, now: int) -> None:
        self._cluster.end(request.id)
        usage_record = self._usage_records.pop(request.id)
        self._tally.remove(usage_record)
        self._tally.add(replace(usage_record, ended_at=_moment(now)))

    def next_pass(self, now: int) -> float:
        """Return the next planned start, or when a request will have waited long enough to be held."""
        placements = self._plan.placements.values() if self._plan else ()
        starts = (each.start - MONDAY.timestamp() for each in placements)
        holds = (
            _seconds(each.queued_at + self._settings.queue.hold_after) for each in self._waiting.values()
        )
        return min((moment for moment in (*starts, *holds) if moment > now), default=NEVER)

    def lease_end(self, request: Request) -> float:
        return _seconds(self._cluster.allocations[request.id].expires_at)

    def extend(self, request: Request, by: int, now: int) -> bool:
        allocation, extra = self._cluster.allocations[request.id], timedelta(seconds=by)
        end = _moment(self.lease_end(request))
        most = lease_rule(self._settings.leases, allocation.kind, allocation.gpu_type, ()).most
        try:
            items, state = list(self._waiting.values()), self._cluster_state(now)
            Extension(allocation, end, end - allocation.started_at, most, items, state).check(extra)
        except Refusal:
            return False
        self._cluster.allocations[request.id] = replace(allocation, expires_at=end + extra)
        return True

    def cull_time(self, request: Request) -> float:
        """Return when the pod is culled. Pauses are sampled at the hub's pace, and nobody answers the warning."""
        policy, clock = self._settings.idle, idle.IdleClock()
        for begin, end in request.pauses() if request.task.kind == "pod" else ():
            for second in range(begin, end, int(policy.sample_every.total_seconds())):
                seen, now = Sighting(ago=second - begin), _moment(second)
                reading = Reading(
                    v=1, age=0, uptime=second - request.started, person=seen, compute=seen, blind=None
                )
                clock = idle.observe(clock, reading, policy, now)
                verdict = idle.judge(clock, policy, now)
                if verdict is idle.Verdict.STOP:
                    return second
                if verdict is idle.Verdict.WARN:
                    clock = idle.warned(clock, policy, now)
        return NEVER
