"""What the job commands say about a job."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

from ....core.durations import format_duration
from ... import formats
from ...errors import DevPodError
from ...text import printable, say
from .. import output, terminal

if TYPE_CHECKING:
    from ...api import Client
    from ...models import Job

_HOW_TO_GO_ON: dict[str | None, str] = {
    "step_failed": "To start again from that step: devpodctl rerun {}",
    "time_limit": "To go on in the same output folder: devpodctl rerun {} --resume",
    "trials_failed": "To repeat those that failed: devpodctl rerun {} --failed",
}
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def follow_command(job: Job) -> str:
    return f"devpodctl {'logs' if job.kind == 'job' else 'wait'} {job.id}"


def warn_on_interrupt(job: Job) -> None:
    if not job.finished:
        state = "waiting" if job.state == "queued" else "running"
        output.if_interrupted(
            f"{job.kind.capitalize()} {job.id} is still {state}.\n"
            f"  To follow it:  {follow_command(job)}\n"
            f"  To end it:     devpodctl cancel {job.id}"
        )


def stage(job: Job) -> str:
    if job.stage:
        return job.stage.capitalize()
    is_counted = job.kind == "sweep" and job.reason not in ("dependency", "dependency_failed")
    detail = _trial_counts(job) if is_counted else formats.with_local_times(job.message or "")
    return f"{job.state.capitalize()}: {detail}" if detail else job.state.capitalize()


def _show_stage(show: terminal.Show, job: Job) -> None:
    warn_on_interrupt(job)
    show_place(show, job)


def show_place(show: terminal.Show, job: Job) -> None:
    from ...models.queue import note

    if job.queue and job.state == "queued":
        show(f"Queued. {job.queue.outlook()}", note(job.reason, job.message))
    else:
        show(stage(job))


def _time_limit(job: Job) -> str:
    limit = (
        format_duration(job.time_limit_seconds, rough=bool(job.asked_time_seconds))
        if job.time_limit_seconds
        else ""
    )
    if job.asked_time_seconds:
        return f"{limit} of the {format_duration(job.asked_time_seconds)} asked for"
    may_be_cut = job.min_time_seconds and job.state == "queued"
    return f"{limit}, or down to {format_duration(job.min_time_seconds or 0)}" if may_be_cut else limit


def _say_what_it_got(job: Job) -> None:
    if job.gpu_choices and (job.ranks or job.attempts):
        say(f"Job {job.id} got {job.cells()['GPUs']}.")
    if job.asked_time_seconds:
        say(f"Its time limit is {_time_limit(job)}.")


def _trial_counts(job: Job) -> str:
    return ", ".join(f"{count} {state}" for state, count in job.trial_counts.items() if count)


def follow_logs(
    hub: Client, job: Job, destination: BinaryIO, *, follow: bool = True, **choices: int | None
) -> None:
    pieces = hub.stream_logs(job, follow=follow, **choices)
    if follow and job.state in ("queued", "starting") and not job.attempts:
        with terminal.progress() as show:
            job = hub.wait_for_start(job, on_progress=partial(_show_stage, show), or_log=True)
        warn_on_interrupt(job)
    if follow:
        _say_what_it_got(job)
    last = b"\n"
    for piece in filter(None, pieces):
        destination.write(piece)
        destination.flush()
        last = piece
    if not last.endswith(b"\n") and destination.isatty():
        say("")


def outcome(job: Job) -> str:
    verb = "was cancelled" if job.state == "cancelled" else job.state
    ran = f" after {job.cells()['Ran']}" if job.started_at else ""
    is_unprepared = (
        job.kind == "sweep" and job.state == "failed" and job.reason not in (None, "trials_failed")
    )
    if job.kind == "pipeline" or job.reason == "dependency_failed" or is_unprepared:
        return f"{job.kind.capitalize()} {job.id} {verb}{ran}. {job.message or ''}".strip()
    if job.kind == "sweep":
        best = f" The best is {job.best_trial}." if job.best_trial else ""
        return f"Sweep {job.id} {verb}{ran}: {_trial_counts(job)}.{best}"
    attempts = f" and {job.attempt} attempts" if job.attempt > 1 else ""
    cause = job.message if job.state == "failed" else None
    is_told = job.exit_code is None or job.state == "succeeded" or f"code {job.exit_code}" in (cause or "")
    code = "" if is_told else f" (exit code {job.exit_code})"
    return f"Job {job.id} {verb}{ran}{attempts}{code}. {cause or ''}".strip()


def warnings(job: Job) -> list[str]:
    return [f"Note: {warning}" for warning in job.warnings]


def last_lines(job: Job) -> list[str]:
    if job.state != "failed" or not job.last_lines:
        return []
    whose = f"Rank {job.failed_rank}'s" if job.nodes > 1 and job.failed_rank is not None else "Its"
    return [
        f"{whose} last lines:",
        *(f"  {printable(_COLOURS.sub('', line).expandtabs())}" for line in job.last_lines),
    ]


def final_report(job: Job, *, with_last_lines: bool = True) -> list[str]:
    lines = [outcome(job), *warnings(job), *(last_lines(job) if with_last_lines else ())]
    # A job in a code snapshot leaves no files in the folder that it was run from.
    if job.snapshot and job.output_dir and job.started_at:
        lines.append(f"Its outputs are in {job.output_dir}. To download them: devpodctl fetch {job.id}")
    if job.state == "failed" and (advice := _HOW_TO_GO_ON.get(job.reason)):
        lines.append(advice.format(job.id))
    return lines


def exit_code(job: Job) -> int:
    """Return devpodctl's exit code. It is 0 only for success, so that `wait ID && next` is safe."""
    return 0 if job.state == "succeeded" else job.exit_code or 1


def await_and_report(hub: Client, *jobs: Job, timeout: float | None = None) -> int:
    """Wait for all, and return the exit code of the first that did not succeed. Several give a JSON list."""
    began, ended, answers = time.monotonic(), [], []
    for job in jobs:
        left = None if timeout is None else max(0, round(timeout - (time.monotonic() - began), 1))
        with terminal.progress() as show:
            ended.append(hub.wait(job, timeout=left, on_progress=partial(_show_stage, show)))
        answers.append(with_trials(hub, ended[-1]))
        if not output.as_json:
            output.result(None, *final_report(ended[-1]))
    output.result(answers if len(jobs) > 1 else answers[0])
    return next(filter(None, map(exit_code, ended)), 0)


def with_trials(hub: Client, job: Job, sort: str | None = None) -> dict[str, Any]:
    """The job's JSON. A sweep's gains its trials, which are otherwise printed as a table."""
    if job.steps and not output.as_json:
        output.table(job.steps, "It has no steps.")
    if job.kind != "sweep":
        return job.json
    trials = _sorted_trials(hub, job, sort)
    if not output.as_json:
        output.table(trials, "It has no trials.")
        if warned := [trial for trial in trials if trial.warnings]:
            others = f" and {len(warned) - 1} more" if len(warned) > 1 else ""
            say(f"Note, of {warned[0].id}{others}: {' '.join(warned[0].warnings)}")
    return {**job.json, "trials": [trial.json for trial in trials]}


def _sorted_trials(hub: Client, job: Job, sort: str | None) -> Sequence[Job]:
    return hub.trials(job, sort=sort or (job.best if job.best_trial else None)) if job.kind == "sweep" else []


def show_details(hub: Client, job: Job, sort: str | None = None) -> None:
    if output.as_json:
        output.print_json(with_trials(hub, job, sort))
        return
    cells = job.cells()
    commit = job.git_commit and f" of commit {job.git_commit[:12]}{', with changes' * job.git_dirty}"
    asked: dict[str, Any] = {}
    with suppress(DevPodError):  # a pipeline, a kernel and a shell have none
        asked = hub.job_request(job)
    facts = {
        job.kind.capitalize(): f"{job.id} {job.name or ''}",
        "State": stage(job),
        "Queue": job.queue and job.queue.outlook(),
        "Exit code": cells["Exit"],
        "Command": job.command and cells["Command"],
        "Folder": asked.get("workdir"),
        "Variables": "\n".join(
            f"{name}={shlex.quote(value)}" for name, value in asked.get("env", {}).items()
        ),
        "Pipeline": job.pipeline,
        "After": ", ".join([*job.after, *(f"{each} (any end)" for each in job.after_any)]),
        "Rerun of": job.rerun_of,
        "GPUs": cells["GPUs"],
        "CPU": asked.get("cpu"),
        "Memory": asked.get("memory"),
        "Priority": ", ".join(filter(None, [job.priority, "preemptible" * job.preemptible])),
        "Profiling": "yes" * job.profiling,
        "Requeue": f"{job.requeued} of {job.requeues} times" if job.requeues else "no" * (not job.requeue),
        "Time limit": _time_limit(job),
        "Time left": cells["Time left"],
        "Launcher": job.launcher,
        "Image": job.image,
        "Snapshot": job.snapshot and f"{job.snapshot[:12]}{commit or ''}",
        "Parameters": " ".join(f"{name}={value}" for name, value in job.parameters.items()),
        "Results": " ".join(f"{name}={value}" for name, value in job.results.items()),
        "Best trial": job.best_trial and f"{job.best_trial}, by {job.best}",
        "Outputs": job.output_dir,
        "Submitted": cells["Submitted"],
        "Ran": cells["Ran"],
    }
    for name, value in facts.items():
        for number, line in enumerate(str(value).split("\n") if value else ()):
            output.result(None, f"{'' if number else name:12}{line}".rstrip())
    output.sections(
        job.steps,
        job.ranks,
        job.attempts if job.attempt > 1 else [],
        _sorted_trials(hub, job, sort),
    )
    if lines := [*warnings(job), *last_lines(job)]:
        output.result(None, "", *lines)
