"""The commands for submitted jobs: jobs, logs, wait, cancel, clean and fetch."""

import io
import sys

import click

from ... import formats
from ...errors import DevPodError
from ...text import say
from ...times import seconds_in
from .. import output, terminal
from ..common import Command, client, job_argument, job_ids, jobs_argument
from ..prompts import confirm, yes_option
from . import reports

_STATES = ["active", "queued", "starting", "running", "succeeded", "failed", "cancelled"]
_TIMED_OUT = 124  # as timeout(1) exits


@click.command(cls=Command)
@job_argument
@click.option("--state", type=click.Choice(_STATES), metavar="STATE", help=f"One of: {', '.join(_STATES)}.")
@click.option(
    "--search", metavar="TEXT", help="Words from the id, the name and the command, or a trial's id."
)
@click.option("--gpu", metavar="TYPE", help="Only jobs on this GPU type.")
@click.option(
    "--limit", type=click.IntRange(min=1), default=100, metavar="N", help="Show the newest N (100)."
)
@click.option("--sort", metavar="RESULT", help="Order a sweep's trials by a result: min:loss or max:score.")
@click.option("--interactive", is_flag=True, help="List GPU kernels and shells instead.")
def jobs(
    job_id: str | None,
    state: str | None,
    search: str | None,
    gpu: str | None,
    limit: int,
    sort: str | None,
    interactive: bool,
) -> None:
    """List your jobs, or show one job, sweep or pipeline in full.

    JOB is an id, the start of one, or a name, here and in the other commands. Without it, those take your newest.
    """
    hub = client()
    if job_id or sort:
        job = hub.job(job_id)
        if sort and job.kind != "sweep":
            raise click.UsageError(f"--sort orders a sweep's trials, and {job.id} is a {job.kind}.")
        reports.show_details(hub, job, sort)
        return
    none = (
        "No job matches."
        if state or search or gpu or interactive
        else "You have no jobs. Start one with: devpodctl run -- COMMAND"
    )
    output.table(
        hub.jobs(limit, state=state, search=search, gpu_type=gpu and gpu.lower(), interactive=interactive),
        none,
    )


@click.command(cls=Command)
@job_argument
@click.option(
    "--follow/--no-follow", "-f", default=True, help="Keep printing until the job ends (the default)."
)
@click.option("--rank", type=click.IntRange(min=0), metavar="N", help="Only this node. Default: all, merged.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only this attempt.")
@click.option("--tail-bytes", type=click.IntRange(min=0), metavar="N", help="Start N bytes before the end.")
def logs(
    job_id: str | None, follow: bool, rank: int | None, attempt: int | None, tail_bytes: int | None
) -> None:
    """Print a job's output, live."""
    hub, collected = client(), io.BytesIO()
    job = hub.job(job_id)
    reports.warn_on_interrupt(job)
    destination = collected if output.as_json else sys.stdout.buffer
    reports.follow_logs(
        hub, job, destination, follow=follow, rank=rank, attempt=attempt, tail_bytes=tail_bytes
    )
    job = hub.job(job)
    if job.state in ("failed", "cancelled"):
        say(reports.outcome(job))
    for line in reports.warnings(job):
        say(line)
    output.result({**job.json, "logs": collected.getvalue().decode(errors="replace")})


@click.command(cls=Command)
@jobs_argument
@click.option("--timeout", metavar="DURATION", help="Give up after this long, with exit code 124.")
def wait(named: tuple[str, ...], timeout: str | None) -> int:
    """Wait for jobs to end, and exit with the first failed one's code."""
    hub, seconds = client(), None if timeout is None else seconds_in(timeout)
    if named:
        output.if_interrupted(f"Job {named[0]} is still running. To end it: devpodctl cancel {named[0]}")
    found = [hub.job(each) for each in named] or [hub.job()]
    reports.warn_on_interrupt(found[0])
    try:
        return reports.await_and_report(hub, *found, timeout=seconds)
    except DevPodError as error:
        if error.reason != "timeout":
            raise
        output.failure(error.message, error.reason)
        return _TIMED_OUT


@click.command(cls=Command)
@jobs_argument
@click.option("--no-wait", is_flag=True, help="Return while the jobs are still ending.")
def cancel(named: tuple[str, ...], no_wait: bool) -> None:
    """End jobs, sweeps or pipelines, with time to save their work."""
    hub = client()
    # All are looked up first, so that a slip in one cancels none. Later ones go first, or an end might start them.
    found = [] if len(named) == 1 else [hub.job(each) for each in named] or [hub.job()]
    ids = [job.id for job in sorted(found, key=lambda job: job.submitted_at, reverse=True)] or named
    output.if_interrupted(f"Job {ids[0]} is still ending. To check: devpodctl jobs")
    with terminal.progress() as show:
        show(f"Cancelling {', '.join(ids)}")
        ended = [hub.cancel(each, wait=False) for each in ids][::-1]
        ended = [job if no_wait or job.finished else hub.wait(job) for job in ended]
    lines = (reports.outcome(job) if job.finished else f"Job {job.id} is ending." for job in ended)
    output.result([job.json for job in ended] if len(named) > 1 else ended[0].json, *lines)


@click.command(cls=Command)
@click.argument("named", metavar="JOB...", nargs=-1, required=True, shell_complete=job_ids)
@yes_option
def clean(named: tuple[str, ...], yes: bool) -> None:
    """Delete the output folders of ended jobs, logs included.

    It refuses while another job needs a folder. One that reruns share goes only if you name them all.
    """
    hub = client()
    found = [hub.job(each) for each in named]
    folders = list(hub.output_folders(*found).values())
    if folders:
        confirm(f"Delete {', '.join(folders)} and all that is in there, for good?", yes=yes)
    with terminal.progress() as show:
        hub.remove_outputs(*found, on_progress=show)
    output.result(
        {"removed": folders}, f"Removed {', '.join(folders) or 'nothing: there is no outputs disk'}."
    )


@click.command(cls=Command)
@job_argument
@click.argument("folder", required=False, type=click.Path(file_okay=False, readable=False))
@click.option(
    "--path", "paths", multiple=True, metavar="PATH", help="Only this file, folder or pattern in it."
)
def fetch(job_id: str | None, folder: str | None, paths: tuple[str, ...]) -> None:
    """Download a job's outputs and logs.

    They go into FOLDER, by default ./ID, replacing files of the same names. Only what is missing or has
    changed is downloaded. No dev pod needs to run. Links that lead outside the folder are left out.
    """
    hub = client()
    job = hub.job(job_id)
    output.if_interrupted(
        "The download is incomplete. The files that arrived are whole, and the next fetch goes on."
    )
    with terminal.progress() as show:
        path = hub.fetch(
            job,
            folder,
            paths=paths,
            on_progress=show,
            on_bytes=lambda count: show(f"Downloading\t{formats.size(count)}"),
        )
    if not job.finished:
        say(f"Note: {job.id} has not ended, so there may be more to come.")
    output.result({"id": job.id, "folder": str(path.resolve())}, f"Fetched {job.id} into {path}")
