"""A cluster made of values, in which time passes and the real plan decides what starts."""

from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import count

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.hardware.demand import usual_requests
from devpod_spawner.core.hardware.node_selection import is_to_come
from devpod_spawner.core.objects import Load
from devpod_spawner.core.queue import checks
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.explain import Explainer
from devpod_spawner.core.queue.extensions import Extension
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest, as_moment
from devpod_spawner.core.queue.planner import make_plan
from devpod_spawner.core.queue.recent_usage import RecentUsage, week_start
from devpod_spawner.core.queue.run_times import RunTimes
from devpod_spawner.core.queue.windows import Windows
from devpod_spawner.core.users.people import Person
from tests.core.values import NOON, node, settings

HOUR = 3600
GRACE = 30


@dataclass
class Run:
    item: QueueItem
    allocation: Allocation
    loads: list[Load]
    ends: int


class World:
    """Its clock starts at noon on a Sunday."""

    def __init__(self, *nodes, groups=(), **given):
        self.settings = settings(**given)
        self.nodes = [node(f"n{i}", each) if isinstance(each, int) else each for i, each in enumerate(nodes)]
        self.people = {name: Person(name, name, frozenset(its)) for name, its in dict(groups).items()}
        self.foreign, self.resource_quotas, self.claims, self.volume_terms = [], [], {}, {}
        self.began = self.now = int(NOON.timestamp())
        self.waiting, self.running, self.started, self.preempted = {}, {}, {}, []
        self.recent_usages, self.run_times, self.plan = {}, RunTimes(), None
        self.windows, self.cut_short = {}, {}
        self._ids, self._lengths = count(), {}

    def cluster_state(self):
        loads = [*self.foreign, *(load for run in self.running.values() for load in run.loads)]
        return ClusterState(
            as_moment(self.now),
            self.settings,
            Capacity(self.settings, self.nodes, loads, self.resource_quotas),
            {key: run.allocation for key, run in self.running.items()},
            self.people,
            self.recent_usages,
            self.claims,
            self.volume_terms,
            run_times=self.run_times,
            windows=Windows.of(self.windows.values(), as_moment(self.now)),
        )

    def submit(
        self, owner, gpus, hours=8, *, kind="job", runs=None, sweep=None, max_parallel=None, **request
    ):
        """It `runs` for that many hours, or else to the end of its lease and its grace period."""
        cluster_state, types = (
            self.cluster_state(),
            request.pop("gpu_type", "h100").split(",") if gpus else [None],
        )
        self.people.setdefault(owner, Person(owner, owner))
        if (in_hours := request.pop("in_hours", None)) is not None:
            request["at"] = as_moment(self.now + int(in_hours * HOUR))
        if least := request.pop("min_hours", None):
            request["min_duration"] = timedelta(hours=min(least, hours))
        own, duration = request.pop("requests", {}), timedelta(hours=hours) if hours else None

        def on(gpu_type):
            choice = GpuChoice(cluster_state.capacity.catalog[gpu_type], gpus) if gpus else None
            requests = dict(usual_requests(choice)) | own
            return ResourceRequest(
                gpu_type=gpu_type, gpus=gpus, requests=requests, duration=duration, **request
            )

        request = ResourceRequest.any_of([on(each) for each in types])
        key = f"{sweep}-{next(self._ids)}" if sweep else f"{owner}{next(self._ids)}"
        item = QueueItem(
            key, kind, owner, key, request, cluster_state.at, sweep=sweep, max_parallel=max_parallel
        )
        checks.check_could_ever_start(item, cluster_state, list(self.waiting.values()))
        if request.at:
            item = replace(item, reservation=checks.book(item, list(self.waiting.values()), cluster_state))
        self.waiting[key], self._lengths[key] = item, runs
        return key

    def start(self, *arguments, **options):
        key = self.submit(*arguments, **options)
        self.step()
        assert key in self.running, self.view(key)
        return key

    def extension(self, key, most_hours=None):
        allocation, most = self.running[key].allocation, most_hours and timedelta(hours=most_hours)
        end, items = allocation.expires_at, list(self.waiting.values())
        return Extension(allocation, end, end - allocation.started_at, most, items, self.cluster_state())

    def extend(self, key, hours):
        run, extra = self.running[key], timedelta(hours=hours)
        self.extension(key).check(extra)
        run.allocation = replace(run.allocation, expires_at=run.allocation.expires_at + extra)
        run.ends += int(extra.total_seconds())

    def step(self):
        """One pass of the hub. Only what it does to the world may be read from the plan afterwards."""
        self.plan = make_plan(self.cluster_state(), list(self.waiting.values()), self.plan)
        for key, placement in self.plan.placements.items():
            self.waiting[key] = replace(
                self.waiting[key], reservation=placement.reservation, promised=placement.promised
            )
            if placement.is_ready:
                item = self.waiting.pop(key)
                item = (
                    replace(item, request=placement.item.request)
                    if placement.item.asked or placement.cut_by
                    else item
                )
                self.begin(item, placement.slot.nodes, placement.passed)
        for key in self.plan.victims:
            self._stop(self.running[key])
            self.preempted.append(key)
        for key, run in self.running.items():
            if why := self.plan.cluster_state.windows.why_stop(run.allocation, as_moment(self.now)):
                self._stop(run)
                self.cut_short[key] = why
        return self.plan

    def _stop(self, run):
        gone = [{"metadata": {"deletionTimestamp": as_moment(self.now + GRACE).isoformat()}}]
        run.allocation, run.ends = replace(run.allocation, stopping=True, pods=gone), self.now + GRACE

    def begin(self, item, nodes, passed=None):
        request, at = item.request, as_moment(self.now)
        end = at + request.duration if request.duration else None
        facts = (item.id, item.kind, item.owner, item.id, request.gpu_type, request.all_gpus, nodes, at, end)
        allocation = Allocation(
            *facts, request.grace, request.preemptible, stopping=False, pods=[], passed=passed
        )
        each = Load(None, request.requests, False, request.gpu_type, frozenset(request.claims), item.id)
        loads = [replace(each, node=None if is_to_come(name) else name) for name in nodes] or [each]
        runs = self._lengths.get(item.id)
        length = request.seconds + GRACE if runs is None else min(request.seconds, max(1, int(runs * HOUR)))
        self.running[item.id] = Run(item, allocation, loads, self.now + length)
        self.started.setdefault(item.id, self.now)

    def run_for(self, hours, after_each=lambda: None):
        """A pass is made at each moment at which something can change."""
        end = self.now + int(hours * HOUR)
        while True:
            self.step()
            after_each()
            if self.now == end:
                return
            self._move_to(min([end, *(each for each in self._moments() if each > self.now)]))

    def _moments(self):
        yield from (run.ends for run in self.running.values())
        for window in self.windows.values():
            yield from (window.since - GRACE, window.since, window.until)
        for placement in self.plan.placements.values():
            yield from (placement.start - GRACE, placement.start)
            yield int((placement.item.queued_at + self.settings.queue.hold_after).timestamp())
        yield int(week_start(as_moment(self.now)).timestamp()) + 7 * 24 * HOUR

    def _move_to(self, moment):
        for key, run in list(self.running.items()):
            if not run.allocation.preemptible:
                before = self.recent_usages.get(run.item.owner, RecentUsage())
                hours = run.allocation.gpus * (moment - self.now) / HOUR
                self.recent_usages[run.item.owner] = RecentUsage(
                    before.recent_gpu_hours + hours, before.week_gpu_hours + hours
                )
            if run.ends <= moment:
                del self.running[key]
                if run.allocation.stopping:
                    self.waiting[key] = run.item
        if week_start(as_moment(moment)) != week_start(as_moment(self.now)):
            self.recent_usages = {
                owner: replace(its, week_gpu_hours=0) for owner, its in self.recent_usages.items()
            }
        self.now = int(moment)

    def view(self, key):
        return Explainer(self.plan.cluster_state).view(self.plan.placements[key])

    def starts_in(self, key):
        """In hours, without the grace periods and the slack between requests."""
        return round((self.plan.placements[key].start - self.now) / HOUR, 1)

    def started_after(self, key):
        return round((self.started[key] - self.began) / HOUR, 1)


def refusal(action, *arguments, **options):
    with pytest.raises(Refusal) as raised:
        action(*arguments, **options)
    return f"{raised.value.reason}: {raised.value.message}"


def order(world):
    return list(world.step().placements)
