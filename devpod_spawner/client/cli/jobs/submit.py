"""The commands that submit jobs: run, rerun and launchers."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from ...text import say
from .. import output, terminal
from ..common import (
    Command,
    CommandWithTail,
    at_option,
    client,
    completer,
    dry_run_option,
    duration_option,
    gpu_option,
    image_option,
    job_argument,
    job_ids,
    pairs,
    pod_names,
    priority_option,
    profile_choices_option,
    profile_option,
)
from . import reports

if TYPE_CHECKING:
    from ...api import Client
    from ...models import Job

_MAYBE_SUBMITTED = "The job may have been submitted. To check: devpodctl jobs"
detach_option = click.option("--detach", is_flag=True, help="Print the job's id and return.")


@click.command(cls=CommandWithTail, options_metavar="[OPTIONS] -- COMMAND...")
@gpu_option
@click.option("--nodes", type=int, metavar="N", help="How many nodes, each with those GPUs.")
@click.option(
    "--launcher",
    metavar="NAME",
    shell_complete=completer(lambda client: (launcher.name for launcher in client.launchers())),
    help="Such as torchrun. See: devpodctl launchers",
)
@duration_option
@click.option("--min-time", metavar="DURATION", help="Take less time, down to this, to start sooner.")
@at_option
@priority_option
@click.option(
    "--preemptible/--no-preemptible",
    default=None,
    help="Run beyond quota on idle GPUs, and wait again when others need them.",
)
@click.option(
    "--profiling/--no-profiling",
    default=None,
    help="Allow ncu, nsys and rocprof, on a node set aside for that.",
)
@click.option("--name", metavar="NAME", help="A label for the list of jobs.")
@image_option
@profile_option
@profile_choices_option
@click.option(
    "--env", multiple=True, metavar="K[=V]", help="Set a variable; K alone passes on your own value."
)
@click.option("--env-file", multiple=True, metavar="FILE", help="Set the variables in a file of K=V lines.")
@click.option(
    "--python-env",
    metavar="FILE|FOLDER|none",
    help="A list of packages, or a venv or conda environment (the project's, or the active one).",
)
@click.option("--setup", metavar="COMMAND", help="Complete the environment, before any GPU is held.")
@click.option(
    "-f",
    "--file",
    type=click.Path(readable=False),
    metavar="FILE",
    help="A job file or an sbatch script. Flags win over it.",
)
@click.option("--snapshot/--no-snapshot", default=None, help="Run in a frozen copy of the current folder.")
@click.option("--workdir", metavar="FOLDER", help="Run in this folder on your disks instead.")
@click.option("--notify", multiple=True, metavar="WHEN", help="Send a notice at start, end, fail or never.")
@click.option("--retries", type=int, metavar="N", help="Restart all ranks after a failure, N times.")
@click.option(
    "--requeue",
    "requeues",
    type=click.IntRange(0, 100),
    metavar="N",
    help="At the time limit, queue it again in the same output folder, N times.",
)
@click.option(
    "--no-requeue",
    "requeue",
    flag_value=False,
    default=None,
    help="Fail after a lost node or a preemption, and do not run again.",
)
@click.option(
    "--sweep", multiple=True, metavar="K=A,B", help="A trial for each value of {{ K }}; also K=0-9."
)
@click.option("--max-parallel", type=int, metavar="N", help="Trials at once.")
@click.option("--best", metavar="min:NAME", help="The result that makes the best trial; also max:NAME.")
@click.option(
    "--after", multiple=True, metavar="ID", shell_complete=job_ids, help="Wait until this job has succeeded."
)
@click.option(
    "--after-any",
    multiple=True,
    metavar="ID",
    shell_complete=job_ids,
    help="Wait until it has ended, in any way.",
)
@detach_option
@dry_run_option
@click.option(
    "--data", multiple=True, metavar="NAME=URL", help="Stage a URL, or mount claim:CLAIM, as /data/NAME."
)
@click.option("--data-sha256", multiple=True, metavar="NAME=HEX", help="The checksum of an HTTP download.")
@click.option("--data-endpoint", multiple=True, metavar="NAME=URL", help="An S3 server other than Amazon's.")
@click.option("--scratch", metavar="SIZE", help="A disk for each pod, at /scratch.")
@click.option("--grace", metavar="DURATION", help="The time from SIGTERM to SIGKILL.")
@click.option("--nproc-per-node", type=int, metavar="N", help="Processes on each node (one per GPU).")
@click.option("--master-port", type=int, metavar="PORT", help="Where the ranks meet (29500).")
@click.option("--cpu", metavar="N", help="CPUs for each node (the GPUs' share).")
@click.option("--cpu-limit", metavar="N", help="The most CPUs that each node may use.")
@click.option("--memory", metavar="SIZE", help="Memory for each node (the GPUs' share).")
@click.option("--memory-limit", metavar="SIZE", help="The most memory that each node may use.")
@click.option("--node-selector", multiple=True, metavar="K=V", help="A label that the nodes must have.")
@click.option("--toleration", multiple=True, metavar="K[=V][:EFFECT]", help="A taint to tolerate.")
@click.option("--image-pull-policy", metavar="POLICY", help="Always, IfNotPresent or Never.")
@click.option("--pod", metavar="NAME", shell_complete=pod_names, help="Take this dev pod's image and disks.")
@click.option("--disk", metavar="NAME", help="Its workspace (the one that the dev pod has now).")
@click.option("--idempotency-key", metavar="KEY", help="A repeat with this key makes no second job.")
@click.argument("stray", nargs=-1, metavar="")
def run(
    file: str | None, detach: bool, dry_run: bool, stray: tuple[str, ...], tail: list[str], **flags: Any
) -> int:
    """Run a command as a job, show its output and exit with its code.

    In a dev pod it runs in the current folder. From elsewhere, that folder is uploaded as a snapshot,
    without what git ignores and .devpodignore lists, and what the job writes in it is kept with its outputs.
    It gets the packages of uv.lock, pyproject.toml or requirements.txt, or in a pod the active environment.

    \b
      devpodctl run --gpu h100:2 -- python train.py --lr 3e-4
      devpodctl run --gpu h100:8 --nodes 2 --launcher torchrun -- train.py
      devpodctl run --gpu h100 -- python train.py --out '{{ output_dir }}'
      devpodctl run --gpu h100 --setup 'pip install -e .' -- python train.py
      devpodctl run --gpu h100 --sweep lr=1e-3,1e-4 -- python train.py '{{ lr }}'
    """
    if stray and tail and flags["sweep"]:
        raise click.UsageError(
            f"{stray[0]!r} is no option, and stands before --. If it is a value of a sweep, "
            "use commas and quotes, as in: --sweep 'lr=1e-2, 1e-3'"
        )
    if (stray and tail) or not (stray or tail or file):
        raise click.UsageError("Put the command after --, as in: devpodctl run --gpu h100 -- python train.py")
    options, hub = _options(flags), client()
    if dry_run:
        output.manifests(hub.run_manifests(tail or stray, file=file, **options))
        return 0
    output.if_interrupted(_MAYBE_SUBMITTED)
    with terminal.progress(keep_last=True) as show:
        job = hub.run(tail or stray, file=file, on_progress=show, **options)
    return _follow_submitted(hub, job, detach=detach)


def _options(flags: dict[str, Any]) -> dict[str, Any]:
    sources = {name: _source(name, where) for name, where in pairs("--data", flags.pop("data")).items()}
    for key in ("sha256", "endpoint"):
        for name, value in pairs(f"--data-{key}", flags.pop(f"data_{key}")).items():
            if name not in sources:
                raise click.UsageError(f"--data-{key} {name}: there is no --data {name}=URL.")
            sources[name][key] = value
    if (times := flags.pop("requeues")) is not None:
        if flags["requeue"] is False:
            raise click.UsageError("Give --requeue or --no-requeue, not both.")
        flags["requeue"] = times
    parsed = {
        "after": flags["after"],
        "after_any": flags["after_any"],
        "data": list(sources.values()),
        "env": flags["env"],
        "notify": list(flags["notify"]),
        "node_selector": pairs("--node-selector", flags["node_selector"]),
        "sweep": pairs("--sweep", flags["sweep"]),
        "tolerations": list(map(_toleration, flags.pop("toleration"))),
    }
    return flags | {key: value or None for key, value in parsed.items()}


def _source(name: str, where: str) -> dict[str, str]:
    return {"name": name, "claim" if where.startswith("claim:") else "url": where.removeprefix("claim:")}


def _toleration(taint: str) -> dict[str, str]:
    """Read a toleration, written as `kubectl taint` writes a taint."""
    pair, _, effect = taint.partition(":")
    key, equals, value = pair.partition("=")
    match = {"value": value} if equals else {"operator": "Exists"}
    return {"key": key, **match, **({"effect": effect} if effect else {})}


def _follow_submitted(hub: Client, job: Job, *, detach: bool) -> int:
    if detach:
        output.result(job.json, job.id)
        if not output.as_json:
            waits = (
                f"{job.message} " if job.reason in ("dependency", "dependency_failed", "preparing") else ""
            )
            outlook = waits or (f"{job.queue.outlook()} " if job.queue else "")
            say(f"Submitted. {outlook}To follow it: {reports.follow_command(job)}")
        return 0
    reports.warn_on_interrupt(job)
    say(f"Submitted {job.kind} {job.id}.")
    if job.queue and job.queue.booked_for:
        say("Ctrl-C leaves it booked.")
    if job.kind != "job":
        return reports.await_and_report(hub, job)
    reports.follow_logs(hub, job, sys.stderr.buffer if output.as_json else sys.stdout.buffer)
    job = hub.wait(job)
    # With one node the last lines are on the screen already.
    for line in reports.final_report(job, with_last_lines=job.nodes > 1):
        say(line)
    output.result(job.json)
    return reports.exit_code(job)


@click.command(
    cls=CommandWithTail,
    params=[each for each in run.params if each.name not in ("stray", "json")],
    options_metavar="[OPTIONS]",
)
@job_argument
@click.option("--resume", is_flag=True, help="Go on in the same output folder.")
@click.option("--failed", is_flag=True, help="Repeat only a sweep's failed trials.")
def rerun(job_id: str | None, detach: bool, dry_run: bool, tail: list[str], **flags: Any) -> int:
    """Submit a job or a sweep again, or a pipeline from its failed step.

    It keeps its code and its options, but for those given here. --snapshot takes the current folder anew,
    and a command after -- replaces the job's.

    \b
      devpodctl rerun ID --resume --for 12h
      devpodctl rerun SWEEP --failed --memory 64Gi
    """
    options, hub = _options(flags), client()
    job_id = hub.job().id if job_id is None else job_id
    if dry_run:
        output.manifests(hub.rerun_manifests(job_id, tail, **options))
        return 0
    output.if_interrupted(_MAYBE_SUBMITTED)
    with terminal.progress(keep_last=True) as show:
        job = hub.rerun(job_id, tail, on_progress=show, **options)
    return _follow_submitted(hub, job, detach=detach)


@click.command(cls=Command)
def launchers() -> None:
    """List the ways to start a command on several GPUs or nodes."""
    output.table(client().launchers(), "This hub has no launchers.")
