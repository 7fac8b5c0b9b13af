"""The state of each rank of a job, followed from its pod."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError

from devpod_spawner.core.api import results as api
from devpod_spawner.core.containers import main_container, main_termination
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import (
    Node,
    Obj,
    condition,
    container_time,
    has_ended,
    is_terminating,
    moment,
    name_of,
    termination_of,
)
from devpod_spawner.core.pods.diagnosis import Ending, explain_ending, main_status, out_of_memory
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.queue.allocations import is_stopping
from devpod_spawner.core.queue.windows import MAINTENANCE
from devpod_spawner.core.settings.devpod import JobSettings

Results = dict[str, str | bool | int | FiniteFloat | None]
_RESULTS: TypeAdapter[Results] = TypeAdapter(Results)

NODE_LOST = "node_lost"
UNPLACED = "unplaced"
PREEMPTED = "preempted"
TIME_LIMIT = "time_limit"
RECORD_LOST = "unknown"
_OUT_OF_TIME = (TIME_LIMIT, "It reached its time limit.")
_TIMEOUT_FOR_AN_EXIT_CODE = timedelta(seconds=30)


@dataclass(kw_only=True)
class RankRecord(api.Rank):
    """One rank's state. It is stored as it changes, because a pod can be gone before its attempt is over."""

    reason: str | None = None
    pod: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    results: Results = field(default_factory=dict)
    edited: str | None = None
    """The code that had changed between the submit and its start."""

    @property
    def is_over(self) -> bool:
        return self.state not in ("starting", "running")

    @property
    def is_doomed(self) -> bool:
        return self.reason is not None or self.state in ("failed", "stopped")


class _Report(BaseModel):
    """The job wrapper's termination message. The job's own code can write anything there."""

    at: datetime | None = None
    signalled: bool = False
    reason: (
        Literal[
            "cannot_start",
            "environment_failed",
            "peer_missing",
            "out_of_memory",
            "collection_failed",
            "time_limit",
            "abandoned",
        ]
        | None
    ) = None
    message: str | None = None
    results: object = None
    edited: str | None = Field(None, max_length=100, pattern=r"^[ -~]*$")


@dataclass(frozen=True)
class Surroundings:
    """What bears on a rank's state besides its own pod."""

    nodes: Mapping[str, Node]
    settings: JobSettings
    now: datetime
    launched_at: datetime
    job_is_alive: bool = True
    stopping: bool = False
    """The attempt is being ended, by a cancel or because another rank has failed."""
    preempted: bool = False
    maintenance: str | None = None
    """In words, the maintenance that it must stop for now."""
    expires_at: datetime | None = None


def follow_rank(
    known: RankRecord, pod: Obj | None, start: Progress | Refusal | None, around: Surroundings
) -> RankRecord:
    """Bring a rank's record up to date. `pod` may be the last that was seen of a deleted one; `start` is then None."""
    if known.is_over:
        return known
    rank = replace(known)
    # Its log can be read from then on. A short command is over, and its sidecar gone, before the status comes.
    has_just_begun = isinstance(start, Progress) and start.has_just_begun
    if pod:
        rank.pod, rank.node = name_of(pod), pod["spec"].get("nodeName")
        just_now = around.now.replace(microsecond=0) if has_just_begun else None  # as the kubelet counts
        rank.started_at = started_at(pod) or rank.started_at or just_now
        if not rank.reason and (interruption := _interruption(pod, around)):
            rank.reason, rank.message = interruption
    may_be_running = has_just_begun or known.state == "running"
    if pod and start and _awaits_its_exit_code(rank, pod, around):
        rank.state, rank.ended_at = "running", rank.ended_at or around.now
    elif pod and has_ended(pod):
        _note_end(rank, pod)
    elif _is_lost(rank.node, around):
        rank.state, rank.reason, rank.message = "failed", NODE_LOST, f"Its node {rank.node} was lost."
    elif start is None:
        _note_absence(rank, around)
    elif pod and (started_at(pod) or (may_be_running and (around.stopping or rank.reason))):
        rank.state, rank.message = "running", rank.message if rank.reason else None
    else:
        _note_wait(rank, start, around, _last_step_at(pod) if pod else None)
    if rank.is_over and not rank.ended_at:
        rank.ended_at = around.now
    return rank


def _awaits_its_exit_code(rank: RankRecord, pod: Obj, around: Surroundings) -> bool:
    """Whether to wait for an exit code: the kubelet can report a pod's end one update before its container's."""
    if not (has_ended(pod) and "running" in main_status(pod).get("state", {})) or _is_lost(rank.node, around):
        return False
    return around.now - (rank.ended_at or around.now) < _TIMEOUT_FOR_AN_EXIT_CODE


def started_at(pod: Obj) -> datetime | None:
    state = main_status(pod).get("state", {})
    return container_time(state.get("running") or state.get("terminated") or {}, "startedAt")


def _interruption(pod: Obj, around: Surroundings) -> tuple[str, str] | None:
    """Why someone else is ending this pod, unless its command had ended before they began."""
    if has_ended(pod) and (report := _report(pod)).at and not report.signalled:
        return None
    disruption, status = condition(pod, "DisruptionTarget"), pod.get("status", {})
    if disruption.get("status") == "True" and status.get("reason") != "Evicted":
        return (
            NODE_LOST,
            f"Its node {pod['spec'].get('nodeName')} was drained or taken away ({disruption['reason']}).",
        )
    if is_terminating(pod) and not around.stopping:
        return _deleted(pod["spec"].get("nodeName"), around)
    if around.maintenance and not (around.stopping or has_ended(pod)):
        return MAINTENANCE, around.maintenance
    if around.preempted and not (around.stopping or has_ended(pod)):
        return PREEMPTED, "It gave way to a regular request."
    if around.stopping or around.expires_at is None:
        return None
    # With the hub down, a rank ends itself.
    signalled_at = _report(pod).at if has_ended(pod) else around.now
    if signalled_at and signalled_at.timestamp() >= around.expires_at.timestamp():
        return _OUT_OF_TIME
    return None


def _deleted(node: str | None, around: Surroundings) -> tuple[str, str]:
    if node and not (node in around.nodes and around.nodes[node].in_service):
        return NODE_LOST, f"Its node {node} was drained or lost."
    return "deleted", "Its pod was deleted from the cluster."


def _is_lost(name: str | None, around: Surroundings) -> bool:
    if name is None or name not in around.nodes:
        return name is not None
    since = around.nodes[name].down_since
    # While its peers still run, the node may only have lost touch with the API server.
    return since is not None and (around.stopping or around.now - since >= around.settings.lost_node_after)


def _report(pod: Obj) -> _Report:
    try:
        return _Report.model_validate_json(main_termination(pod).get("message", ""))
    except ValidationError:
        return _Report()


def _note_end(rank: RankRecord, pod: Obj) -> None:
    ending, report = explain_ending(pod), _report(pod)
    kubelets_time = moment(main_termination(pod).get("finishedAt"))
    own_time = report.at if report.at and report.at.tzinfo else None
    rank.exit_code, rank.ended_at = ending.exit_code, own_time or (kubelets_time if rank.started_at else None)
    rank.results, rank.edited = _results(report), report.edited
    ended_by_itself = report.at is not None and not report.signalled
    if ended_by_itself and ending.exit_code is not None:
        # The pod's own reason may be a deadline or an eviction that came just too late to matter.
        rank.reason = None
        ending = _exit(pod, ending.exit_code, report)
    elif report.reason == "collection_failed" or (ending.reason == "cannot_start" and report.message):
        ending = Ending(report.reason or ending.reason, report.message or ending.message)

    if rank.reason:
        rank.state = "failed"
    elif ending.is_clean and not (report.signalled and is_terminating(pod)):
        rank.state, rank.message = "succeeded", None
    elif not ended_by_itself and is_stopping(pod):
        rank.state, rank.message = "stopped", report.message if report.reason == "collection_failed" else None
    else:
        rank.state, rank.message = "failed", ending.message[:1000].replace("\0", "")
        rank.reason = NODE_LOST if ending.reason in ("node_rejected", "lost") else ending.reason


def _exit(pod: Obj, code: int, report: _Report) -> Ending:
    if code == 0:
        return Ending("completed", "It finished.", 0)
    killed = main_termination(pod).get("reason") == "OOMKilled"
    if killed or report.reason == "out_of_memory":
        return out_of_memory(main_container(pod), code)
    return Ending(report.reason or "exit_code", report.message or f"It exited with code {code}.", code)


def _results(report: _Report) -> Results:
    try:
        results = _RESULTS.validate_python(report.results or {})
    except ValidationError:
        return {}
    return {} if "\\u0000" in json.dumps(results) else results


def _note_absence(rank: RankRecord, around: Surroundings) -> None:
    if rank.reason:
        rank.state = "failed"
    elif around.stopping:
        rank.state, rank.message = "stopped", None
    elif rank.pod or not around.job_is_alive:
        rank.state = "failed"
        rank.reason, rank.message = _deleted(rank.node, around)
    else:
        _note_wait(rank, Progress("node", "Finding a node"), around)


def _last_step_at(pod: Obj) -> datetime | None:
    """When an init container last ended well. Staging can take hours, and the image is pulled after it."""
    ends = filter(None, map(termination_of, pod["status"].get("initContainerStatuses", [])))
    return max(
        filter(None, (moment(end.get("finishedAt")) for end in ends if not end["exitCode"])), default=None
    )


def _note_wait(
    rank: RankRecord, start: Progress | Refusal, around: Surroundings, since: datetime | None = None
) -> None:
    if rank.reason:
        rank.state = "failed"
    elif isinstance(start, Refusal):
        unplaced = start.reason in ("unschedulable", "cannot_grow")
        rank.state, rank.message = "failed", start.message
        rank.reason = UNPLACED if unplaced else start.reason
    elif around.stopping:
        rank.state, rank.message = "stopped", None
    elif overdue := _overdue(start, rank.node, around.now - (since or around.launched_at), around.settings):
        rank.state, (rank.reason, rank.message) = "failed", overdue
    else:
        rank.message = start.message


def _overdue(
    start: Progress, node: str | None, waited: timedelta, settings: JobSettings
) -> tuple[str, str] | None:
    """The reason and the message for a rank that has waited too long."""
    if start.is_gated:
        return None
    if node is None and start.stage != "disks":
        is_late = waited > settings.placement_timeout
        return (UNPLACED, f"It got no node in time. The last stage: {start.message}") if is_late else None
    if (node is None or start.is_retrying) and waited > settings.start_timeout:
        limit = format_duration(settings.start_timeout)
        return "start_timeout", f"It did not start within {limit}. The last stage: {start.message}"
    return None
