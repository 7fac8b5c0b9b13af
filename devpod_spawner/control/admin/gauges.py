"""The present state for Prometheus, read from memory at each scrape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from devpod_spawner.cluster.pacing import in_slices
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.doctor.network_check import NetworkCheck
from devpod_spawner.control.idle.culler import Idle
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.core import names
from devpod_spawner.core.admin.node_map import NodeMap
from devpod_spawner.core.admin.table import Row
from devpod_spawner.core.api.results import Activity
from devpod_spawner.core.objects import annotations_of, labels_of, name_of
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.usage import metrics
from devpod_spawner.core.users.people import Person

_GPUS = {
    "total": "GPUs on all nodes of this type, in service or not.",
    "held": "GPUs that this hub's dev pods and jobs hold.",
    "idle": "Held GPUs with no person and no compute just now.",
    "unknown": "Held GPUs whose activity is not known.",
    "foreign": "GPUs that pods from outside this hub hold.",
    "free": "GPUs that a new pod or job could have, as users see them.",
    "unavailable": "GPUs that nothing holds, but that no new pod or job could have.",
}
_QUEUE = {
    "length": ("devpod_queue_length", "Requests that wait."),
    "gpus": ("devpod_queue_gpus", "GPUs that the waiting requests ask for."),
    "longest_wait": ("devpod_queue_longest_wait_seconds", "How long the oldest request has waited."),
    "booked": ("devpod_queue_bookings", "Bookings whose time has not come."),
}
# Not `namespace` and `pod`, which the Prometheus Operator gives to the hub itself.
_POD_LABELS = ("pod_namespace", "pod_name", "user", "kind", "gpu_type")


class HubCollector(Collector):
    """The gauges and counters that we add to `/hub/metrics`. They name no user and no pod."""

    def __init__(self, context: Context, idle: Idle, queue: Queue, network: NetworkCheck) -> None:
        self._cluster, self._meters, self._idle, self._queue = context.cluster, context.meters, idle, queue
        self._loop, self._network = context.loop, network
        self._constraints = context.constraints

    def describe(self) -> list[Metric]:
        """Describe nothing. Without this method, registering the collector would scrape it."""
        return []

    def collect(self) -> Iterator[Metric]:
        is_current = self._cluster.trouble is None
        yield GaugeMetricFamily(
            "devpod_kubernetes_up", "Whether the hub's view of Kubernetes is current.", is_current
        )
        yield GaugeMetricFamily(
            "devpod_reconcile_age_seconds",
            "How long ago the slowest step of the reconcile loop last ran to its end.",
            self._loop.oldest_step().seconds,
        )
        yield GaugeMetricFamily(
            "devpod_starts_held",
            "Whether no work starts, because NetworkPolicies have not passed the hub's check.",
            self._network.hold is not None,
        )
        gpu_types = [*self._cluster.capacity().catalog, metrics.type_label(None)]
        # A gap in a graph is better than an old figure that looks new.
        if is_current:
            yield from self._gpus()
        if is_current and self._queue.has_planned:
            yield from self._waiting(gpu_types)
        yield from self._meters.collect(gpu_types)

    def _gpus(self) -> Iterator[Metric]:
        anyone = Person("", "")
        rows = (
            Row(each, anyone, self._idle.activity(key)) for key, each in self._cluster.allocations().items()
        )
        totals = NodeMap(self._cluster.capacity(), self._constraints).totals(rows, {})
        for state, text in _GPUS.items():
            family = GaugeMetricFamily(f"devpod_{state}_gpus", text, labels=["gpu_type"])
            for each in totals:
                family.add_metric([each.gpu_type], getattr(each, state))
            yield family

    def _waiting(self, gpu_types: list[str]) -> Iterator[Metric]:
        figures = metrics.queue_figures(self._queue.requests(), now())
        # A request can outlast the last node of its type.
        lines = sorted({*product(metrics.KINDS, gpu_types), *figures.length, *figures.booked})
        for figure, (name, text) in _QUEUE.items():
            family = GaugeMetricFamily(name, text, labels=["kind", "gpu_type"])
            for line in lines:
                family.add_metric(line, getattr(figures, figure).get(line, 0))
            yield family


async def owners_metrics(context: Context, idle: Idle) -> bytes:
    work = [(each, idle.activity(key)) for key, each in context.cluster.allocations().items()]
    return await in_slices(
        lambda pause: generate_latest(_OwnersCollector(context.cluster.api.namespace, work, pause))
    )


class _Samples(list[Sample]):
    """A list that pauses while it is read, since writing out thousands of samples takes long."""

    def __init__(self, pause: Callable[[], None]) -> None:
        self._pause = pause

    def __iter__(self) -> Iterator[Sample]:
        for sample in super().__iter__():
            self._pause()
            yield sample


@dataclass(eq=False)
class _OwnersCollector(Collector):
    """The owner of each pod with GPUs, which turns an exporter's figures by pod into figures by user.

    It holds one moment, so that another thread can write it out.
    """

    namespace: str
    work: Sequence[tuple[Allocation, Activity | None]]
    pause: Callable[[], None]

    def collect(self) -> Iterator[Metric]:
        held = GaugeMetricFamily("devpod_pod_gpus", "GPUs that a pod holds.", labels=_POD_LABELS)
        idle = GaugeMetricFamily("devpod_pod_idle_gpus", "Those of them that are idle.", labels=_POD_LABELS)
        held.samples, idle.samples = _Samples(self.pause), _Samples(self.pause)
        for allocation, activity in self.work:
            self.pause()
            for pod in allocation.pods if allocation.gpus else ():
                user, gpus = annotations_of(pod).get(names.USER, allocation.owner), labels_of(pod)[names.GPUS]
                labels = (self.namespace, name_of(pod), user, allocation.kind, allocation.gpu_type or "")
                held.add_metric(labels, int(gpus))
                if activity and activity.state != "unknown":
                    idle.add_metric(labels, int(gpus) if activity.state == "idle" else 0)
        yield from (held, idle)
