"""What is stored of a job, and how it moves on. A later release must be able to read these models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pydantic import BaseModel

from devpod_spawner.core.api import results as api
from devpod_spawner.core.api.requests import NotifyWhen
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.jobs.interactive import Interactive
from devpod_spawner.core.jobs.logs import TAIL_BYTES, Tail, find_cause, last_lines
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.state import RECORD_LOST, UNPLACED, RankRecord, Results
from devpod_spawner.core.queue.leases import LeaseRule
from devpod_spawner.core.units import parse_duration

_PAUSE_AFTER_NO_PLACE = timedelta(seconds=20)
_MOST_DOUBLINGS = 8
_NO_FAULT_OF_A_NODE = ("preempted", "maintenance", "time_limit", "deleted", "stopped", "out_of_memory")


class JobChoice(BaseModel):
    """What a job would have on one of its GPU types."""

    gpu_type: str | None
    gpus: int
    image: str
    time_limit: timedelta | None


class JobFacts(BaseModel):
    """What is fixed about a job at its submit.

    `time_limit` changes by an extension. With `choices`, a launch sets it, `gpus` and `image` to what the job got.
    """

    name: str | None
    owner: str
    gpus: int
    nodes: int
    launcher: str
    image: str
    command: list[str]
    retries: int
    output_dir: str | None
    snapshot: str | None = None
    git_commit: str | None = None
    git_dirty: bool = False
    parameters: dict[str, str] = {}
    notices: list[str] = []
    max_parallel: int | None = None
    time_limit: timedelta | None = None
    at: datetime | None = None
    priority: str | None = None
    preemptible: bool = False
    profiling: bool = False
    requeue: bool = True
    notify: list[NotifyWhen] | None = None
    """None leaves it to its owner's default."""
    request_digest: str = ""
    interactive: Interactive | None = None
    requeues: int = 0
    after: list[str] = []
    after_any: list[str] = []
    upstream: dict[str, str] = {}
    """The ids of those, and of the steps before them, by the names that placeholders give them."""
    pipeline: str | None = None
    step_ids: list[str] = []
    best: str | None = None
    rerun_of: str | None = None
    output_id: str | None = None
    earlier_attempts: int = 0
    """Those of other jobs in its output folder. Its pods count on from there, so that their logs stay."""
    kept_trials: list[str] = []
    min_time: timedelta | None = None
    choices: list[JobChoice] = []
    """Empty unless the queue may choose its GPU type or shorten its time."""

    def asked_time(self, gpu_type: str | None) -> timedelta | None:
        """The time limit that was asked for, if the queue has given it less."""
        asked = next((each.time_limit for each in self.choices if each.gpu_type == gpu_type), None)
        return asked if asked and self.time_limit and self.time_limit < asked else None


@dataclass(kw_only=True)
class AttemptRecord(api.Attempt):
    """An attempt that has ended, as it is stored."""

    started_ranks: list[int]

    @property
    def seconds(self) -> float:
        if self.ran_seconds is None:  # a record of the first release
            return (self.finished_at - (self.started_at or self.finished_at)).total_seconds()
        return self.ran_seconds


class JobStatus(BaseModel):
    """What changes about a job: its ranks, its attempts and its outcome."""

    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    failed_rank: int | None = None
    last_lines: list[str] = []
    results: Results = {}
    edited: str | None = None
    """The code that an attempt found changed since the submit."""
    ranks: list[RankRecord] = []
    attempts: list[AttemptRecord] = []
    """Only launches in which some rank ran count as attempts."""
    trial_counts: dict[str, int] = {}
    launches: int = 0
    launched_at: datetime | None = None
    """Of the launch that is under way, if one is."""
    not_before: datetime | None = None
    failed_launches: list[api.Attempt] = []
    """Those that failed before any rank ran. They use up retries all the same."""
    starting_time: timedelta = timedelta()
    """What past launches spent on their nodes before any rank ran."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    waits_for: list[str] = []
    """While there are any, it is not in the queue."""
    upstream: dict[str, str] = {}
    """What it is told of the jobs that it came after. A trial has its sweep's."""
    queued_at: datetime | None = None
    """When it entered the queue, if not at its submit."""
    requeued: int = 0
    ran_before_requeue: timedelta = timedelta()
    best_trial: str | None = None
    steps: list[api.Step] = []
    preparing: bool = False
    """It takes no GPUs until its environment is built and its data staged."""
    preparation_stage: str = ""

    @property
    def next_attempt(self) -> int:
        """The number of the attempt that is under way, or else of the next."""
        return len(self.attempts) + 1

    @property
    def attempt(self) -> int:
        """The number of the latest attempt in which some rank has run."""
        return len(self.attempts) + (
            self.launched_at is not None and any(rank.started_at for rank in self.ranks)
        )

    @property
    def already_ran(self) -> timedelta:
        """How much of its time limit it has used."""
        return sum(
            (each.finished_at - (each.started_at or each.finished_at) for each in self.attempts),
            self.starting_time - self.ran_before_requeue,
        )

    @property
    def attempt_started_at(self) -> datetime | None:
        """When the first rank of the attempt that is under way started."""
        began = (rank.started_at for rank in self.ranks if rank.started_at and self.launched_at)
        return min(began, default=None)

    @property
    def ran_seconds(self) -> float:
        """For how long the command ran in the attempts that have ended."""
        return sum(each.seconds for each in self.attempts)

    def failed_on(self, within: timedelta) -> tuple[str, ...]:
        """The nodes that may be to blame for its last failure and those `within` this time of it, the latest first."""
        ended = sorted(
            (*self.attempts, *self.failed_launches), key=lambda each: each.finished_at, reverse=True
        )
        recent = (each for each in ended if ended[0].finished_at - each.finished_at < within)
        nodes = (each.failed_node for each in recent if each.reason not in _NO_FAULT_OF_A_NODE)
        return tuple(dict.fromkeys(filter(None, nodes)))

    def launched(self, nodes: int, now: datetime) -> "JobStatus":
        ranks = [RankRecord(rank=rank, state="starting", message="Finding a node") for rank in range(nodes)]
        fresh = {
            "launches": self.launches + 1,
            "launched_at": now,
            "not_before": None,
            "ranks": ranks,
            "last_lines": [],
        }
        return self.with_outcome(Outcome("starting", message="Finding a node"), now).model_copy(update=fresh)

    def skipped_to(self, launch: int, attempt: int, nodes: int, now: datetime) -> "JobStatus":
        """The status just before that launch, with blanks for the attempts that a restore has lost."""
        lost = [
            AttemptRecord(
                attempt=number,
                reason=RECORD_LOST,
                message="Its record was lost when the hub's database was restored.",
                exit_code=None,
                failed_rank=None,
                started_at=None,
                finished_at=now,
                started_ranks=list(range(nodes)),
            )
            for number in range(self.next_attempt, attempt)
        ]
        return self.model_copy(
            update={
                "launches": launch - 1,
                "attempts": self.attempts + lost,
                "ranks": [],
                "launched_at": None,
            }
        )

    def with_ranks(self, ranks: Sequence[RankRecord]) -> "JobStatus":
        began = self.started_at or min((rank.started_at for rank in ranks if rank.started_at), default=None)
        return self.model_copy(update={"ranks": list(ranks), "started_at": began})

    def with_outcome(self, outcome: Outcome, now: datetime) -> "JobStatus":
        is_final = outcome.state in ("succeeded", "failed", "cancelled")
        fields = {name: getattr(outcome, name) for name in ("reason", "message", "exit_code", "failed_rank")}
        return self.model_copy(update=fields | {"finished_at": now if is_final else None})

    def concluded(self, outcome: Outcome, tails: Mapping[int, Tail], now: datetime) -> "JobStatus":
        tail = tails.get(outcome.failed_rank) if outcome.failed_rank is not None else None
        cause = find_cause(last_lines(tail.data, TAIL_BYTES)) if tail else None
        if cause and cause.error and outcome.reason == "exit_code":
            outcome = replace(outcome, message=f"{outcome.message} Its last error: {cause.error}")
        status = self.with_outcome(outcome, now)
        started = {rank.rank: rank.started_at for rank in self.ranks if rank.started_at}
        attempt = AttemptRecord(
            attempt=self.next_attempt,
            reason=outcome.reason,
            message=outcome.message,
            exit_code=outcome.exit_code,
            failed_rank=outcome.failed_rank,
            started_at=min(started.values(), default=None),
            finished_at=now,
            started_ranks=list(started),
            nodes=[rank.node for rank in self.ranks if rank.node],
            failed_node=next((rank.node for rank in self.ranks if rank.rank == outcome.failed_rank), None),
        )
        # `now` is when the hub noticed, which is much later if it was down.
        ended_at = min(now, max(rank.ended_at or now for rank in self.ranks))
        attempt.ran_seconds = max(0, (ended_at - (attempt.started_at or now)).total_seconds())
        status.edited = self.ranks[0].edited or self.edited
        if started:
            status.attempts = [*self.attempts, attempt]
        elif outcome.reason != UNPLACED:
            status.failed_launches = [*self.failed_launches, attempt]
        if outcome.reason != UNPLACED and self.launched_at:
            status.starting_time += max(timedelta(), (attempt.started_at or now) - self.launched_at)
        if cause:
            status.last_lines = cause.lines
        status.launched_at, status.results = None, self.ranks[0].results
        if outcome.gets_new_time:
            status.ran_before_requeue += status.already_ran
            status.requeued, status.queued_at = self.requeued + 1, now
        if outcome.state == "queued":
            status.exit_code, status.ranks = None, []
            status.not_before = now + status._pause() if outcome.reason == UNPLACED else None
        return status

    def _pause(self) -> timedelta:
        """The wait before the next launch. It doubles, so a job that never fits mostly leaves its nodes to others."""
        unplaced = self.launches - len(self.attempts) - len(self.failed_launches)
        return _PAUSE_AFTER_NO_PLACE * (1 << min(max(0, unplaced - 1), _MOST_DOUBLINGS))


def job_terms_again(
    asked: str | None, facts: JobFacts, rule: LeaseRule, now: datetime
) -> dict[str, str | None]:
    """What *Run again* asks for: the job's time limit with its extensions, and its booking if that is still ahead."""
    limit = facts.time_limit
    if limit and any(each.time_limit and limit <= each.time_limit for each in facts.choices):
        limit = None  # it was the queue's choice
    if limit and rule.most and limit > rule.most:  # an admin's extension was for that job alone
        limit = max(rule.most, parse_duration(asked) if asked else timedelta())
    return {
        "duration": format_duration(limit) if limit else asked,
        "at": facts.at.isoformat() if facts.at and facts.at > now else None,
    }
