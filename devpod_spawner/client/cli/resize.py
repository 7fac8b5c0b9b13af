"""The command that changes a running dev pod's size."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from ..errors import DevPodError
from ..formats import with_local_times
from ..names import command_for, this_pod
from ..text import printable, say
from . import output, terminal
from .common import Command, client, cpu_option, gpu_types, memory_option, pod_argument
from .pods import describe, ending

if TYPE_CHECKING:
    from ..models import Pod, Program, Resize


@click.command(cls=Command)
@pod_argument
@click.option(
    "--gpu",
    metavar="TYPE[:COUNT]",
    shell_complete=gpu_types,
    help="Such as h100, h100:2 or cpu. See: devpodctl gpus",
)
@cpu_option
@memory_option
@click.option("--for", "duration", metavar="DURATION", help="A new lease, in place of the time that is left.")
@click.option("--force", is_flag=True, help="End the programs that run now, even if they are busy.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Busy programs are waited for.")
@click.option("--cancel", is_flag=True, help="Call off the resize that waits.")
@click.option("--no-wait", is_flag=True, help="Return while it is still waiting.")
@click.option("--dry-run", is_flag=True, help="Say when it would happen and what would end.")
def resize(
    name: str | None, force: bool, yes: bool, cancel: bool, no_wait: bool, dry_run: bool, **size: Any
) -> None:
    """Change a running dev pod's GPUs, CPU or memory.

    The pod works on until its turn, and then restarts under the same name, with its disks and its notebooks'
    variables. With no size, this takes up the resize that waits. Inside a pod, NAME defaults to that pod.
    """
    name, hub, has_size = name or this_pod(), client(), any(each is not None for each in size.values())
    if cancel:
        if has_size or force or dry_run:
            raise click.UsageError("--cancel takes only the pod's name.")
        output.result(hub.cancel_resize(name).json, f"Pod {name} keeps its size.")
        return
    output.if_interrupted("\nNothing was changed.")
    plan = hub.resize_preview(name, **size) if has_size else hub.pod(name).resize
    if plan is None or not (has_size or plan.active):
        raise click.UsageError(f"Give --gpu, --cpu or --memory. No resize of pod {name} is waiting.")
    if dry_run:
        output.result(plan.json, *_in_words(plan))
        return
    for line in _in_words(plan):
        say(line)
    end = plan.programs if force else [] if yes or not sys.stdin.isatty() else _ask(plan)
    output.if_interrupted("\n".join([f"Pod {name} will still be resized.", *_while_it_waits(name)]))
    with terminal.progress() as show:
        pod = hub.resize(name, **size, end=end, wait=not no_wait, on_progress=lambda pod: _show(show, pod))
    if pod.resize and pod.resize.active:
        output.result(pod.json, " ".join(_stage(pod.resize)).strip(), *_while_it_waits(name))
        return
    for notice in pod.notices:
        say(f"Note: {with_local_times(notice)}")
    output.result(pod.json, *filter(None, [describe(pod), ending(pod)]))


def _in_words(plan: Resize) -> list[str]:
    lines = [f"{plan.message} {plan.queue.outlook()}" if plan.queue else plan.message]
    if plan.programs:
        lines.append("These will end:")
        lines += [
            f"  {'busy' if each.busy else 'idle'}  {each.kind:7}  {each.title}" for each in plan.programs
        ]
    if plan.in_the_way:
        lines.append("It waits until the busy ones have finished, unless you end them with --force.")
    return list(map(printable, lines))


def _ask(plan: Resize) -> list[Program]:
    """Returns the programs that may be ended while busy."""
    if plan.in_the_way:
        question = "End the busy ones at its turn, without waiting for them?"
        return plan.in_the_way if click.confirm(question, err=True) else []
    if plan.programs and plan.state == "preview" and not click.confirm("Go on?", default=True, err=True):
        raise DevPodError("Nothing was changed.", "declined")
    return []


def _stage(resize: Resize) -> tuple[str, str]:
    """A stage, and a note that may change within it."""
    if resize.state == "blocked":
        return resize.message, f"Busy: {', '.join(each.title for each in resize.in_the_way)}"
    return resize.message, resize.queue.outlook() if resize.queue else ""


def _show(show: terminal.Show, pod: Pod) -> None:
    if pod.resize:
        show(*_stage(pod.resize) if pod.resize.active else ("Going back to the old size", ""))


def _while_it_waits(name: str) -> list[str]:
    command = command_for("resize", name)
    return [f"  To follow it:  {command}", f"  To cancel it:  {command} --cancel"]
