"""What an admin is shown of anyone's job.

A job's own messages may quote its output, its code or its variables. So a message is passed on only for the reasons
whose words are the hub's or Kubernetes', and the others get a fixed sentence.
"""

from collections.abc import Iterable, Sequence

from devpod_spawner.core.api import results
from devpod_spawner.core.api.results.operations import InspectedAttempt, InspectedJob, JobEvent, JobPart

_MOST_PARTS = 50
_IN_OUR_WORDS = {
    *("node_lost", "evicted", "deleted", "preempted", "unplaced", "cancelled", "out_of_memory"),
    *("maintenance", "image_not_found", "mount_failed", "trials_failed"),
}
_CAUSES = {
    "exit_code": "Its command failed. Its owner has the log.",
    "time_limit": "It reached its time limit.",
    "cannot_start": "Its command could not be started, or its data not staged. Its owner has the details.",
    "start_timeout": "It did not start in time. See its events.",
    "environment_failed": "Its Python environment could not be built. Its owner has the log.",
    "peer_missing": "One of its ranks did not reach the others.",
    "collection_failed": "Its outputs could not be stored.",
    "dependency": "It waits for another job.",
    "dependency_failed": "A job that it came after did not succeed.",
    "rejected_by_cluster": "Kubernetes refused its objects. Its owner has the answer.",
}


def inspected(
    job: results.Job,
    launches: Iterable[tuple[results.Attempt, bool]],
    events: Sequence[JobEvent],
    parts: Iterable[JobPart],
    why_it_waits: str | None,
) -> InspectedJob:
    """`launches` are those that have ended, each with whether its command began."""
    unsuccessful = (each for each in parts if each.state != "succeeded")
    return InspectedJob(
        id=job.id,
        kind=job.kind,
        owner=job.owner,
        state=job.state,
        reason=job.reason,
        cause=why_it_waits or _cause(job.reason, job.message),
        exit_code=job.exit_code,
        gpu_type=job.gpu_type,
        gpus=job.gpus,
        image=job.image,
        nodes=[rank.node for rank in job.ranks if rank.node],
        attempts=[_attempt(*each) for each in sorted(launches, key=lambda each: each[0].finished_at)],
        events=sorted(events, key=lambda each: each.at),
        parts=sorted(unsuccessful, key=lambda each: each.state != "failed")[:_MOST_PARTS],
    )


def _attempt(launch: results.Attempt, has_begun: bool) -> InspectedAttempt:
    return InspectedAttempt(
        attempt=launch.attempt if has_begun else None,
        finished_at=launch.finished_at,
        nodes=launch.nodes,
        failed_node=launch.failed_node,
        failed_rank=launch.failed_rank,
        exit_code=launch.exit_code,
        reason=launch.reason,
        cause=_cause(launch.reason, launch.message),
    )


def _cause(reason: str | None, message: str | None) -> str | None:
    return message if reason in _IN_OUR_WORDS else _CAUSES.get(reason or "")
