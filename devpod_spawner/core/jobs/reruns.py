"""Running a job again: which trials and steps are repeated, and in which output folders."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal

ITSELF = 0
"""Stands for the job or the sweep itself, among the numbers of trials."""


@dataclass(frozen=True)
class Folder:
    """An output folder, by the id that it is named after, and the attempts that have left their logs there."""

    output_id: str
    attempts: int = 0


@dataclass(frozen=True)
class Reuse:
    """What a new job takes over from an earlier one."""

    folders: Mapping[int, Folder] = field(default_factory=dict)
    """By a trial's number. If there are any, a sweep has only those trials."""
    kept_trials: Sequence[str] = ()
    """The earlier trials that are not repeated. They still count towards the best one."""


def none_failed(fact: str) -> Refusal:
    """The refusal of a rerun of what has failed, when nothing has."""
    return Refusal("conflict", f"{fact} Run all of it again, not only what failed (--failed).", "failed")


def has_failed(job: results.Job) -> bool:
    return job.state in ("failed", "cancelled")


def reuse_of(
    job: results.Job,
    trials: Sequence[results.Job],
    attempts: Mapping[str, int],
    *,
    resume: bool,
    failed: bool,
) -> Reuse:
    """`trials` include those that the sweep has kept, and `attempts` has each folder in use, by its output id."""
    if resume and not job.output_dir:
        raise Refusal("no_disk", "This hub has no outputs disk, so there is nothing to go on from.", "resume")
    if job.kind != "sweep":
        if failed and not has_failed(job):
            raise none_failed(f"The job {job.id} has not failed.")
        return Reuse({ITSELF: _same_folder(job, attempts)} if resume else {})
    if not (repeated := [trial for trial in trials if has_failed(trial) or not failed]):
        raise none_failed(f"No trial of {job.id} has failed.")
    # The new sweep would end, and name its best trial, without those.
    if failed and (pending := next((trial for trial in trials if not trial.finished_at), None)):
        message = f"The trial {pending.id} is still {pending.state}. Wait for its end, or rerun one trial by its id."
        raise Refusal("conflict", message, "failed")
    # New folders go beside the old ones, so that the sweep's folder has all of its results.
    sweep = job.output_id or job.id
    last = max(_number(each) for each in attempts if names.sweep_of(each) == sweep)
    folders = {
        _number(trial.id): _same_folder(trial, attempts) if resume else Folder(names.trial(sweep, number))
        for number, trial in enumerate(repeated, start=last + 1)
    }
    kept = [trial.id for trial in trials if _number(trial.id) not in folders]
    return Reuse({ITSELF: Folder(sweep), **folders}, kept)


def _same_folder(job: results.Job, attempts: Mapping[str, int]) -> Folder:
    output_id = job.output_id or job.id
    return Folder(output_id, attempts[output_id])


def _number(trial_id: str) -> int:
    return int(trial_id.rpartition("-")[2])


def steps_to_repeat(
    steps: Mapping[str, results.Job], ancestors: Mapping[str, Collection[str]], named: str | None
) -> list[str]:
    """The steps that failed, the one that is `named`, and all that come after those. With none such, all."""
    first = {name for name, job in steps.items() if has_failed(job) or name == named} or set(steps)
    return [name for name in steps if name in first or not first.isdisjoint(ancestors[name])]
