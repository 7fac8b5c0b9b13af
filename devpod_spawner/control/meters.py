"""Counters and histograms of what has happened since this hub started."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric

from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.usage import metrics
from devpod_spawner.core.usage.metrics import one_of, type_label

_WAIT_BUCKETS = (5, 30, 120, 600, 1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 24 * 3600, 72 * 3600)
_START_BUCKETS = (2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800)


class Meters:
    """Counts waits, starts, culls and the outcomes of jobs, for Prometheus."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"devpod_{name}", text, ("gpu_type", *labels), registry=registry)

        def histogram(name: str, text: str, buckets: tuple[int, ...]) -> Histogram:
            return Histogram(f"devpod_{name}", text, ("gpu_type", "kind"), buckets=buckets, registry=registry)

        self._waits = histogram("queue_wait_seconds", "From a request to its turn.", _WAIT_BUCKETS)
        self._starts = histogram(
            "start_duration_seconds",
            "From its turn until a dev pod answers, or until all ranks of a job run.",
            _START_BUCKETS,
        )
        self._failures = counter("start_failures_total", "Starts that failed.", "kind", "reason")
        self._culls = counter("culls_total", "Dev pods stopped as idle, or at the end of a lease.", "reason")
        self._outcomes = counter("jobs_finished_total", "Jobs and trials that ended.", "outcome", "reason")
        self._restarts = counter("job_restarts_total", "Times that a job went back to the queue.", "reason")
        self._known_types: set[str] = set()

    def got_its_turn(self, item: QueueItem, now: datetime) -> None:
        if (waited := metrics.seconds_waited(item, now)) is not None:
            self._waits.labels(type_label(item.request.gpu_type), item.kind).observe(waited)

    def pod_started(self, gpu_type: str | None, seconds: float) -> None:
        self._starts.labels(type_label(gpu_type), "pod").observe(seconds)

    def pod_failed_to_start(self, gpu_type: str | None, reason: str) -> None:
        self._failures.labels(type_label(gpu_type), "pod", one_of(metrics.START_FAILURES, reason)).inc()

    def pod_stopped(self, gpu_type: str | None, reason: str) -> None:
        if cull := metrics.CULLS.get(reason):
            self._culls.labels(type_label(gpu_type), cull).inc()

    def job_changed(self, gpu_type: str | None, before: JobStatus, after: JobStatus, state: str) -> None:
        """Count a stored change of a job's state. A sweep does not count, but its trials do."""
        step, gpu = metrics.job_step(before, after, state), type_label(gpu_type)
        if step.started_in is not None:
            self._starts.labels(gpu, "job").observe(step.started_in)
        if step.start_failure:
            self._failures.labels(gpu, "job", step.start_failure).inc()
        if step.restart:
            self._restarts.labels(gpu, step.restart).inc()
        if step.outcome:
            self._outcomes.labels(gpu, *step.outcome).inc()

    def collect(self, gpu_types: Iterable[str]) -> Iterator[Metric]:
        for gpu in set(gpu_types) - self._known_types:
            self._begin_at_zero(gpu)
        for family in self._registry.collect():
            family.samples = [each for each in family.samples if not each.name.endswith("_created")]
            yield family

    def _begin_at_zero(self, gpu: str) -> None:
        """Create all of a type's series: `increase()` would miss the first event of one that began at 1."""
        self._known_types.add(gpu)
        for meter, rest in (
            (self._waits, product(metrics.KINDS)),
            (self._starts, product(metrics.KINDS)),
            (self._failures, product(metrics.KINDS, metrics.START_FAILURES)),
            (self._culls, product(metrics.CULLS.values())),
            (self._outcomes, metrics.JOB_OUTCOMES),
            (self._restarts, product(metrics.JOB_RESTARTS)),
        ):
            for labels in rest:
                meter.labels(gpu, *labels)
