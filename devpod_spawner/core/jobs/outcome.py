"""What the ranks together say of an attempt, and the trials of a sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from devpod_spawner.core.api import results as api
from devpod_spawner.core.jobs.logs import only_lost_a_peer
from devpod_spawner.core.jobs.state import NODE_LOST, PREEMPTED, RECORD_LOST, TIME_LIMIT, UNPLACED, RankRecord
from devpod_spawner.core.queue.windows import MAINTENANCE

# A job that takes its node down with it must not do so for ever.
MOST_FREE_RESTARTS = 20
CANCELLED_BY_OWNER = "You cancelled it."
CUT_SHORT = (NODE_LOST, PREEMPTED, MAINTENANCE)
_USE_NO_RETRY = (*CUT_SHORT, UNPLACED, RECORD_LOST, TIME_LIMIT)


@dataclass(frozen=True)
class Outcome:
    """A job's state, with the reason for it."""

    state: api.JobState
    """`queued` means that the job goes again."""
    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    failed_rank: int | None = None
    gets_new_time: bool = False
    """It goes to the back of the queue, and has its whole time limit again."""


def progress_of(ranks: Sequence[RankRecord], *, stopping: bool) -> Outcome:
    """The state of a job whose attempt is under way. It runs once all its ranks do."""
    waiting = next((rank for rank in ranks if not rank.started_at or rank.state == "starting"), None)
    if stopping:
        return Outcome("starting" if waiting else "running", message="Stopping")
    return Outcome("starting", message=_about(waiting, ranks)) if waiting else Outcome("running")


def conclude(
    ranks: Sequence[RankRecord],
    last_output: Mapping[int, str],
    earlier: Sequence[api.Attempt],
    *,
    retries: int,
    cancel_message: str | None,
    time_left: timedelta | None = None,
    requeue: bool = True,
    requeues_left: int = 0,
) -> Outcome:
    """How an attempt ended, now that all its ranks have, and whether another follows."""
    if all(rank.state == "succeeded" for rank in ranks):
        return Outcome("succeeded", exit_code=0)
    if cancel_message:
        code = next((rank.exit_code for rank in ranks if rank.exit_code), ranks[0].exit_code)
        return Outcome("cancelled", "cancelled", cancel_message, code)

    def blame(rank: RankRecord) -> tuple[int, float]:
        is_echo = rank.reason == "peer_missing" or (
            rank.reason == "exit_code" and only_lost_a_peer(last_output.get(rank.rank, ""))
        )
        order = 0 if rank.reason in (*CUT_SHORT, UNPLACED) else {"exit_code": 2, None: 4}.get(rank.reason, 1)
        return 3 if is_echo else order, rank.ended_at.timestamp() if rank.ended_at else 0

    first = min((rank for rank in ranks if rank.state != "succeeded"), key=blame)
    free = sum(attempt.reason == NODE_LOST for attempt in earlier)
    used = sum(attempt.reason not in _USE_NO_RETRY for attempt in earlier)
    is_out_of_time = first.reason == TIME_LIMIT or (time_left is not None and time_left <= timedelta())
    if (
        first.reason == "image_not_found"
        or (is_out_of_time and requeues_left <= 0)
        or (first.reason in CUT_SHORT and not requeue and any(rank.started_at for rank in ranks))
    ):
        again = False
    elif first.reason in (UNPLACED, PREEMPTED, MAINTENANCE, TIME_LIMIT) or (
        first.reason == NODE_LOST and free < MOST_FREE_RESTARTS
    ):
        again = True
    else:
        again = used < retries
    reason, message = first.reason or "stopped", _about(first, ranks) or "Someone stopped its pods."
    state: api.JobState = "queued" if again else "failed"
    return Outcome(state, reason, message, first.exit_code, first.rank, again and is_out_of_time)


def _about(rank: RankRecord, ranks: Sequence[RankRecord]) -> str | None:
    return f"Rank {rank.rank}: {rank.message}" if len(ranks) > 1 and rank.message else rank.message


def sweep_outcome(counts: Mapping[str, int], cancel_message: str | None, dropped: int = 0) -> Outcome:
    """`dropped` counts the trials that their owner cancelled, which do not fail the sweep."""
    total, unfinished = sum(counts.values()), sum(counts.get(s, 0) for s in ("queued", "starting", "running"))
    if unfinished:
        return Outcome("queued" if counts.get("queued") == total else "running")
    if counts.get("succeeded") == total:
        return Outcome("succeeded", exit_code=0)
    if cancel_message:
        return Outcome("cancelled", "cancelled", cancel_message, 1)
    if dropped == total:
        return Outcome("cancelled", "cancelled", "You cancelled all of its trials.", 1)
    if not (failed := total - counts.get("succeeded", 0) - dropped):
        return Outcome("succeeded", message=f"You cancelled {dropped} of {total} trials.", exit_code=0)
    message = f"{failed} of {total} trials did not succeed." + f" You cancelled {dropped} more." * bool(
        dropped
    )
    return Outcome("failed", "trials_failed", message, 1)
