"""The commands for dev pods: up, ls, down, rm, extend, keep, gpus and images."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from ...core.durations import format_duration
from .. import formats
from ..errors import DevPodError
from ..names import DEFAULT_POD, command_for, host_of, this_pod
from ..text import say, stay_quiet
from . import output, terminal
from .common import (
    Command,
    at_option,
    by_option,
    client,
    completer,
    cpu_option,
    dry_run_option,
    duration_option,
    gpu_option,
    image_option,
    memory_option,
    pod_argument,
    priority_option,
    profile_choices_option,
    profile_option,
)

if TYPE_CHECKING:
    from ..api import Client
    from ..models import Job, Pod


@click.command(cls=Command)
@pod_argument
@gpu_option
@click.option(
    "--nodes", type=click.IntRange(min=1), metavar="N", help="How many nodes, each with those GPUs."
)
@cpu_option
@memory_option
@duration_option
@at_option
@priority_option
@image_option
@profile_option
@profile_choices_option
@click.option("--profiling", is_flag=True, help="Allow ncu, nsys and rocprof, on a node set aside for that.")
@click.option(
    "--disk",
    metavar="NAME",
    shell_complete=completer(lambda client: (disk.name for disk in client.disks() if disk.kind == "named")),
    help="A named workspace, for this start. See: devpodctl disk ls",
)
@click.option("--no-persist", is_flag=True, help="An empty scratch workspace, lost when the pod stops.")
@click.option("--again", is_flag=True, help="All as last time: the workspace, the lease and a booking too.")
@click.option("--no-wait", is_flag=True, help="Return while the pod is still waiting or starting.")
@dry_run_option
def up(name: str | None, no_persist: bool, no_wait: bool, dry_run: bool, **choices: Any) -> None:
    """Start a dev pod.

    The GPUs and image are as last time unless you choose. Give a NAME to have more than one.
    If the GPUs are taken it waits in the queue, and starts by itself even if you leave.
    """
    if no_persist and choices["disk"] is not None:
        raise click.UsageError("Give --disk or --no-persist, not both.")
    name, choices["persist"] = name or DEFAULT_POD, not no_persist
    if dry_run:
        output.manifests(client().up_manifests(name, **choices))
        return
    output.if_interrupted(_still_starting(name))
    with terminal.progress() as show:
        pod = client().up(name, wait=not no_wait, on_progress=lambda pod: _show_stage(show, pod), **choices)
    for notice in pod.notices:
        say(f"Note: {formats.with_local_times(notice)}")
    if pod.state == "running":
        problem = pod.message if pod.reason else None
        output.result(pod.json, *filter(None, [describe(pod), problem, ending(pod)]), "", *_ways_in(pod))
    elif pod.queue:
        why = filter(None, [_why(pod)])
        output.result(pod.json, f"Pod {name} is waiting. {pod.queue.outlook()}", *why, *_while_it_waits(pod))
    else:
        output.result(pod.json, f"Pod {name} is {pod.state}. To watch it: {command_for('up', name)}")


def _show_stage(show: terminal.Show, pod: Pod) -> None:
    if not pod.queue:
        output.if_interrupted(_still_starting(pod.name))
        show(pod.message or pod.state.capitalize())
        return
    output.if_interrupted("\n".join([f"Pod {pod.name} is still waiting.", *_while_it_waits(pod)]))
    sooner = "For a pod before then, give it another name: devpodctl up NAME"
    show(f"Waiting. {pod.queue.outlook()}", sooner if pod.reason == "booked" else _why(pod))


def _still_starting(name: str) -> str:
    return f"Pod {name} is still starting. To stop it: {command_for('down', name)}"


def _why(pod: Pod) -> str:
    return pod.cells()["Note"]


def _while_it_waits(pod: Pod) -> list[str]:
    return [
        "It starts by itself, and its lease runs from then.",
        f"  To wait for it:  {command_for('up', pod.name)}",
        f"  To cancel it:    {command_for('down', pod.name)}",
    ]


def describe(pod: Pod) -> str:
    has = [f"{pod.gpus} × {pod.gpu_type}" if pod.gpus else "no GPU"]
    has += [f"{formats.number(pod.cpu)} CPU"] if pod.cpu else []
    has += [formats.size(pod.memory_bytes)] if pod.memory_bytes else []
    has += [pod.workspace] if pod.workspace else []
    has += ["profiling"] if pod.profiling else []
    each = f", on each of {pod.nodes} nodes" * (pod.nodes > 1)
    return f"Pod {pod.name} is running: {', '.join(has)}{each}."


def ending(work: Pod | Job) -> str:
    if not work.expires_at:
        return ""
    return f"It stops in {formats.until(work.expires_at)}, at {formats.local_time(work.expires_at)}."


def _ways_in(pod: Pod) -> list[str]:
    from ..ssh.setup import is_installed

    other = f"  Other nodes {command_for('ssh', pod.name)} --rank 1, or from inside: ssh rank-1"
    return [
        f"  Shell       {f'ssh {host_of(pod.name)}' if is_installed() else command_for('ssh', pod.name)}",
        *[other] * (pod.nodes > 1),
        f"  VS Code     {command_for('open vscode', pod.name)}",
        f"  JupyterLab  {pod.url}",
        f"  Stop        {command_for('down', pod.name)}",
    ]


@click.command(cls=Command)
def ls() -> None:
    """List your dev pods: time left, activity, place in the queue."""
    pods = client().pods()
    output.table(pods, "You have no pods. Start one with: devpodctl up", whole="Note")
    for pod in pods:
        if pod.activity and pod.activity.stops_at and not output.as_json:
            say(f"Pod {pod.name} is idle and will be stopped. To keep it: devpodctl keep {pod.name}")


@click.command(cls=Command)
@pod_argument
@click.option("--no-wait", is_flag=True, help="Return while the pod is still stopping.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before losing a scratch workspace or a booking.")
def down(name: str | None, no_wait: bool, yes: bool) -> None:
    """Stop a dev pod, or cancel its wait or its booking.

    Its disks are kept. A terminal is asked before a scratch workspace or a booking is lost.
    Inside a pod, NAME defaults to that pod.
    """
    name, hub = name or this_pod(), client()
    before = hub.pod(name)  # a stopped pod no longer says what it had
    if before.lost_by_stopping:
        say(before.lost_by_stopping)
        output.if_interrupted("\nNothing was changed.")
        if not yes and sys.stdin.isatty() and not click.confirm("Go on?", err=True):
            raise DevPodError("Nothing was changed.", "declined")
    output.if_interrupted(f"Pod {name} is still stopping. To check: devpodctl ls")
    was_booked = bool(before.queue and before.lost_by_stopping)
    with terminal.progress() as show:
        show(f"Stopping pod {name}")
        pod = hub.down(name, wait=not no_wait, on_loss=stay_quiet, if_waiting=was_booked)
    if pod.reason == "cancelled" and not pod.active:
        output.result(pod.json, f"Pod {name} is cancelled, and will not start.")
    else:
        kept = "Your disks" if before.persist else "Its scratch workspace is lost. Your other disks"
        saved = "".join((pod.message or "").partition(" Variables: ")[1:]) if before.active else ""
        state = "stopping" if pod.active else "stopped"
        output.result(pod.json, f"Pod {name} is {state}. {kept} are kept.{saved}")


@click.command(cls=Command)
@click.argument(
    "name", shell_complete=completer(lambda client: (pod.name for pod in client.pods() if not pod.active))
)
def rm(name: str) -> None:
    """Remove a stopped dev pod from your list.

    Its name and its last choices are forgotten. Your disks are kept.
    """
    client().remove_pod(name)
    output.result({"removed": name}, f"Removed pod {name}. Your disks are kept.")


@click.command(cls=Command)
@click.argument(
    "name",
    required=False,
    shell_complete=completer(
        lambda client: [
            *(pod.name for pod in client.pods()),
            *(job.id for job in client.jobs(state="active")),
        ]
    ),
)
@by_option
def extend(name: str | None, by: str) -> None:
    """Give a dev pod or a job more time.

    NAME is a pod's name or a job's id. Inside a pod, it defaults to that pod.
    """
    name, hub = name or this_pod(), client()
    try:
        pod = hub.extend(name, by=by)
    except DevPodError as error:
        job = hub.extend_job(_job_instead(hub, name, error), by=by)
        limit = f" Its limit is {format_duration(job.time_limit_seconds)}." if job.time_limit_seconds else ""
        output.result(
            job.json, f"Extended {job.interactive or job.kind} {job.id}.{limit} {ending(job)}".strip()
        )
    else:
        output.result(pod.json, f"Extended pod {pod.name}. {ending(pod)}")


@click.command(cls=Command)
@pod_argument
def keep(name: str | None) -> None:
    """Keep an idle dev pod from being stopped.

    Its idle time starts again from zero; its lease stays as it is. Inside a pod, NAME defaults to that pod.
    NAME may also be the id of a GPU kernel or a shell.
    """
    hub = client()
    try:
        pod = hub.keep(name)
    except DevPodError as error:
        job = hub.keep_job(_job_instead(hub, name or this_pod(), error))
        output.result(job.json, f"Kept {job.id}: its idle time starts again. {ending(job)}".strip())
    else:
        output.result(pod.json, f"Kept pod {pod.name}: its idle time starts again. {ending(pod)}".strip())


def _job_instead(hub: Client, name: str, error: DevPodError) -> Job:
    """The job with this id, if `error` says that there is no such pod. Otherwise that error is raised."""
    if error.reason != "no_such_pod":
        raise error
    try:
        return hub.job(name)
    except DevPodError as job_error:
        raise (error if job_error.reason == "no_such_job" else job_error) from None


@click.command(cls=Command)
@click.option("--image", metavar="IMAGE", help="Count only the nodes that this image runs on.")
@click.option("--disk", metavar="NAME", help="Count only the nodes that can mount this workspace.")
@click.option("--profile", metavar="SLUG", help="Count only the nodes of this profile.")
def gpus(image: str | None, disk: str | None, profile: str | None) -> None:
    """List the GPU types, and how many are free."""
    output.table(
        client().gpus(image=image, disk=disk, profile=profile),
        "This hub offers you no GPUs. For a pod without one: devpodctl up --gpu cpu",
    )


@click.command(cls=Command)
@click.option("--policy", is_flag=True, help="Say only whether you may bring an image of your own.")
def images(policy: bool) -> None:
    """List the images that pods and jobs can use."""
    if policy:
        allowed = client().image_policy()
        output.result(allowed.json, allowed.describe())
        return
    output.table(client().images(), "This hub lists no images for you. Ask its operator.")
    if not output.as_json and (allowed := client().image_policy()).allow != "list":
        say(allowed.describe())
