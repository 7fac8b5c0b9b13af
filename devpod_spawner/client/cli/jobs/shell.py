"""The command `shell`, which borrows GPUs for one terminal."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from ... import formats
from ...text import say
from .. import output, terminal
from ..common import CommandWithTail, client, pod_names
from . import reports

if TYPE_CHECKING:
    from ...models import Job


@click.command(cls=CommandWithTail, options_metavar="--gpu TYPE[:COUNT] [OPTIONS] [-- COMMAND...]")
@click.option(
    "--gpu",
    required=True,
    metavar="TYPE[:COUNT]",
    help="The GPUs, such as h100:2, or a100,h100 for whichever comes first.",
)
@click.option("--for", "duration", metavar="DURATION", help="The lease. Default: as for a dev pod.")
@click.option("--priority", metavar="CLASS", help="A priority class.")
@click.option(
    "--pod", metavar="NAME", shell_complete=pod_names, help="The dev pod whose image and disks it has."
)
def shell(gpu: str, duration: str | None, priority: str | None, pod: str | None, tail: list[str]) -> int:
    """Borrow GPUs for a shell, or for one command.

    It waits its turn, and the GPUs go back on exit. It has your dev pod's image and disks, whether or not
    that pod is running. In a pod, it starts in the current folder.

    \b
      devpodctl shell --gpu h100:2
      devpodctl shell --gpu h100 -- python test.py
    """
    if output.as_json:
        raise click.UsageError("A shell has no JSON output. For a command's, use: devpodctl run --json")
    output.if_interrupted("The shell is cancelled.")
    with ExitStack() as waiting:
        show = waiting.enter_context(terminal.progress())

        def report(job: Job) -> None:
            if job.state != "running":
                reports.show_place(show, job)
            elif job.address:
                waiting.close()
                gpus, left = formats.gpu_choice(job.gpu_type, job.gpus), formats.until(job.expires_at)
                for line in (*job.notices, f"Shell {job.id} has {gpus} until you exit, for {left} at most."):
                    say(formats.with_local_times(line))

        command = tail[0] if len(tail) == 1 else tail
        return client().shell(
            command, gpu=gpu, pod=pod, duration=duration, priority=priority, on_progress=report
        )
