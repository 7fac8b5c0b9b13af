"""What counts for the hub's metrics. Label values come from closed sets, so series cannot multiply."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.jobs.state import NODE_LOST, PREEMPTED, TIME_LIMIT, UNPLACED
from devpod_spawner.core.queue.items import QueueItem

KINDS = ("pod", "job")
OTHER = "other"
CULLS = {"idle": "idle", "culled_by_admin": "admin", "expired": "lease"}
"""The label for each reason of a stop that counts as a cull."""
START_FAILURES = ("image_not_found", "cannot_start", "mount_failed", "unschedulable", "start_timeout", OTHER)
JOB_FAILURES = ("exit_code", "out_of_memory", TIME_LIMIT, NODE_LOST, "evicted", "image_not_found", OTHER)
JOB_OUTCOMES = (("succeeded", ""), ("cancelled", ""), *(("failed", reason) for reason in JOB_FAILURES))
JOB_RESTARTS = (PREEMPTED, NODE_LOST, UNPLACED, OTHER)


def type_label(gpu_type: str | None) -> str:
    return gpu_type or "cpu"


def one_of(known: Collection[str], reason: str | None) -> str:
    return reason if reason and reason in known else OTHER


def seconds_waited(item: QueueItem, now: datetime) -> float | None:
    """The wait since a request could first have started. None where its own user has asked that it wait."""
    if item.max_parallel or (item.request.at and item.request.at > now):
        return None
    since = max(filter(None, (item.queued_at, item.requeued_at, item.request.at)))
    return max(0, (now - since).total_seconds())


@dataclass
class QueueFigures:
    """The queue's gauges, by kind and GPU type."""

    length: Counter[tuple[str, str]] = field(default_factory=Counter)
    gpus: Counter[tuple[str, str]] = field(default_factory=Counter)
    booked: Counter[tuple[str, str]] = field(default_factory=Counter)
    longest_wait: dict[tuple[str, str], float] = field(default_factory=dict)


def queue_figures(items: Iterable[QueueItem], now: datetime) -> QueueFigures:
    figures = QueueFigures()
    for item in items:
        line = (item.kind, type_label(item.request.gpu_type))
        if item.request.at and item.request.at > now:
            figures.booked[line] += 1
            continue
        figures.length[line] += 1
        figures.gpus[line] += item.request.all_gpus
        waited = seconds_waited(item, now) or 0
        figures.longest_wait[line] = max(waited, figures.longest_wait.get(line, 0))
    return figures


@dataclass(frozen=True)
class JobStep:
    """What one stored change of a job means for the metrics."""

    started_in: float | None = None
    start_failure: str | None = None
    restart: str | None = None
    outcome: tuple[str, str] | None = None


def job_step(before: JobStatus, after: JobStatus, state: str) -> JobStep:
    """Compare a job's status before and after, where `state` is the new one. One step can hold its start and end."""
    started_in = None
    if before.launched_at and not _all_started(before) and (latest := _all_started(after)):
        # The kubelet's times are in whole seconds.
        started_in = max(0, (latest - before.launched_at).total_seconds())
    is_requeued = state == "queued" and before.launched_at is not None
    never_ran = len(after.failed_launches) > len(before.failed_launches) or (
        state == "failed" and before.launched_at is None
    )
    outcome = None
    if after.finished_at and not before.finished_at:
        outcome = (state, one_of(JOB_FAILURES, after.reason) if state == "failed" else "")
    return JobStep(
        started_in,
        one_of(START_FAILURES, after.reason) if never_ran and state != "cancelled" else None,
        one_of(JOB_RESTARTS, after.reason) if is_requeued else None,
        outcome,
    )


def _all_started(status: JobStatus) -> datetime | None:
    times = [rank.started_at for rank in status.ranks if rank.started_at]
    return max(times) if times and len(times) == len(status.ranks) else None
