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
from devpod_spawner.core.queue.leases import lease_rule, seconds
from devpod_spawner.core.queue.likely import likely_starts
from devpod_spawner.core.queue.planner import Plan, make_plan
from devpod_spawner.core.usage.ledger import Tally
from devpod_spawner.core.usage.pod_times import UsageRecord


def _moment(offset: float) -> datetime:
    return MONDAY + timedelta(seconds=offset)


def _seconds(moment: datetime | None) -> float:
    return (moment - MONDAY).total_seconds() if moment else NEVER


class Ours:
    """The product's queue, leases and culling as a `Scheduler`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._settings = cluster, cluster.settings
        self._tally = Tally(self._settings.queue.half_life)
        self._requests: dict[str, Request] = {}
        self._waiting: dict[str, QueueItem] = {}
        self._usage_records: dict[str, list[UsageRecord]] = {}
        self._plan: Plan | None = None

    def _cluster_state(self, now: int) -> ClusterState:
        state = self._cluster.cluster_state(_moment(now), self._tally.recent_usages(_moment(now)))
        return replace(state, run_times=self._tally.run_times)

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
        self._tell_the_new(self._plan, now)
        started = []
        for key, placement in self._plan.placements.items():
            request = self._requests[key]
            if placement.is_ready and placement.slot:
                self._begin(self._waiting.pop(key), placement.slot.nodes, placement.passed, _moment(now))
                started.append(request)
            elif placement.has_news:
                self._waiting[key] = replace(
                    self._waiting[key], reservation=placement.reservation, promised=placement.promised
                )
        return started

    def _tell_the_new(self, plan: Plan, now: int) -> None:
        new = [each for key, each in plan.placements.items() if self._requests[key].made == now]
        likely = likely_starts(plan) if any(not each.is_ready for each in new) else {}
        explainer = Explainer(plan.cluster_state)
        for each in new:
            request, shown = (
                self._requests[each.item.id],
                explainer.view(each, likely=likely.get(each.item.id)),
            )
            request.promised, request.likely = _seconds(shown.latest_start), _seconds(shown.likely_start)
            request.likely_from, request.likely_until = (
                _seconds(shown.likely_from),
                _seconds(shown.likely_until),
            )

    def _begin(self, item: QueueItem, nodes: tuple[str, ...], passed: str | None, at: datetime) -> None:
        key, its = item.id, self._cluster.begin(item, nodes, at, passed)
        lease = seconds(item.request.duration)
        rank = UsageRecord(key, key, its.kind, its.owner, key, its.gpu_type, item.request.gpus, False, at)
        self._usage_records[key] = [replace(rank, lease_seconds=lease)] * len(nodes)
        for record in self._usage_records[key]:
            self._tally.add(record)

    def release(self, request: Request, now: int) -> None:
        self._cluster.end(request.id)
        for record in self._usage_records.pop(request.id):
            self._tally.remove(record)
            self._tally.add(replace(record, ended_at=_moment(now)))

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
