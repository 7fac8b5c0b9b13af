"""The commands for submitted jobs: jobs, logs, wait, cancel and fetch."""

import io
import sys

import click

from .. import formats
from ..text import say
from . import job_reports, output, terminal
from .common import Command, client, job_argument, job_ids

_STATES = ["active", "queued", "starting", "running", "succeeded", "failed", "cancelled"]


@click.command(cls=Command)
@click.argument("job_id", metavar="[ID]", required=False, shell_complete=job_ids)
@click.option("--state", type=click.Choice(_STATES), metavar="STATE", help=f"One of: {', '.join(_STATES)}.")
@click.option("--search", metavar="TEXT", help="Part of the id, the name or the command.")
@click.option("--gpu", metavar="TYPE", help="Only jobs on this GPU type.")
@click.option(
    "--limit", type=click.IntRange(min=1), default=100, metavar="N", help="Show the newest N (100)."
)
def jobs(job_id: str | None, state: str | None, search: str | None, gpu: str | None, limit: int) -> None:
    """List your jobs, or show one job or sweep in full."""
    hub = client()
    if job_id:
        job_reports.show_details(hub, hub.job(job_id))
        return
    none = (
        "No job matches."
        if state or search or gpu
        else "You have no jobs. Start one with: devpodctl run -- COMMAND"
    )
    output.table(hub.jobs(limit, state=state, search=search, gpu_type=gpu and gpu.lower()), none)


@click.command(cls=Command)
@job_argument
@click.option(
    "--follow/--no-follow", "-f", default=True, help="Keep printing until the job ends (the default)."
)
@click.option("--rank", type=click.IntRange(min=0), metavar="N", help="Only this node. Default: all, merged.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only this attempt.")
@click.option("--tail-bytes", type=click.IntRange(min=0), metavar="N", help="Start N bytes before the end.")
def logs(job_id: str, follow: bool, rank: int | None, attempt: int | None, tail_bytes: int | None) -> None:
    """Print a job's output, live."""
    hub, collected = client(), io.BytesIO()
    job = hub.job(job_id)
    job_reports.warn_on_interrupt(job)
    destination = collected if output.as_json else sys.stdout.buffer
    job_reports.follow_logs(
        hub, job, destination, follow=follow, rank=rank, attempt=attempt, tail_bytes=tail_bytes
    )
    job = hub.job(job)
    if job.state in ("failed", "cancelled"):
        say(job_reports.outcome(job))
    for line in job_reports.warnings(job):
        say(line)
    output.result({**job.json, "logs": collected.getvalue().decode(errors="replace")})


@click.command(cls=Command)
@job_argument
def wait(job_id: str) -> int:
    """Wait for a job or a sweep to end, and exit with its code."""
    hub = client()
    output.if_interrupted(f"Job {job_id} is still running. To end it: devpodctl cancel {job_id}")
    job = hub.job(job_id)
    job_reports.warn_on_interrupt(job)
    return job_reports.await_and_report(hub, job)


@click.command(cls=Command)
@job_argument
@click.option("--no-wait", is_flag=True, help="Return while the job is still ending.")
def cancel(job_id: str, no_wait: bool) -> None:
    """End a job or a sweep, with time to save its work."""
    output.if_interrupted(f"Job {job_id} is still ending. To check: devpodctl jobs")
    with terminal.progress() as show:
        show(f"Cancelling {job_id}")
        job = client().cancel(job_id, wait=not no_wait)
    output.result(job.json, job_reports.outcome(job) if job.finished else f"Job {job.id} is ending.")


@click.command(cls=Command)
@job_argument
@click.argument("folder", required=False, type=click.Path(file_okay=False, readable=False))
def fetch(job_id: str, folder: str | None) -> None:
    """Download a job's outputs and logs.

    They go into FOLDER, by default ./ID, replacing files of the same names. Only what is missing or has
    changed is downloaded. No dev pod needs to run.
    """
    hub = client()
    job = hub.job(job_id)
    output.if_interrupted(
        "The download is incomplete. The files that arrived are whole, and the next fetch goes on."
    )
    with terminal.progress() as show:
        path = hub.fetch(
            job, folder, on_progress=show, on_bytes=lambda count: show(f"Downloading\t{formats.size(count)}")
        )
    if not job.finished:
        say(f"Note: {job.id} has not ended, so there may be more to come.")
    output.result({"id": job.id, "folder": str(path.resolve())}, f"Fetched {job.id} into {path}")
