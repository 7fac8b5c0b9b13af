"""The commands that keep this folder in a pod: sync and exec."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from ..names import DEFAULT_POD, pod_of, rank_of
from ..text import say
from . import output
from .common import Command, CommandWithTail, client, pod_argument, pod_names
from .connect import agent_option, rank_option, run_ssh

if TYPE_CHECKING:
    from ..models.sync import Synced

to_option = click.option(
    "--to", metavar="PATH", help="The folder in the pod (this one's name, in the workspace)."
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace files that were edited in the pod."
)


@click.command(cls=Command)
@pod_argument
@click.option("--watch", is_flag=True, help="Sync after each change too, until Ctrl-C.")
@to_option
@overwrite_option
@rank_option
def sync(name: str | None, watch: bool, to: str | None, overwrite: bool, rank: int | None) -> int:
    """Keep the current folder in a dev pod.

    It leaves out what git ignores and .devpodignore lists. It removes only files that it put there, and leaves
    alone those that were edited in the pod.

    \b
      devpodctl sync --watch
      devpodctl sync train --to /data/code
    """
    pod, told = rank_of(pod_of(name or DEFAULT_POD), rank), None

    def report(synced: Synced) -> None:
        from dataclasses import asdict

        from ..models.sync import listed

        nonlocal told
        is_first, warnings = told is None, synced.warnings()
        if is_first or synced.sent or synced.removed:
            output.result(asdict(synced), synced.summary())
        if is_first and synced.left_out:
            say(f"Left out by the ignore rules: {listed(synced.left_out)}")
        for warning in warnings if warnings != told else ():
            say(warning)
        if is_first and watch:
            say("Watching until Ctrl-C.")
        told = warnings

    output.if_interrupted("Syncing has stopped. Each file in the pod is whole.")
    if watch:
        client().keep_synced(pod, to=to, overwrite=overwrite, on_sync=report)
    report(synced := client().sync(pod, to=to, overwrite=overwrite))
    return 1 if synced.conflicts else 0


@click.command("exec", cls=CommandWithTail, options_metavar="[OPTIONS] [NAME] -- COMMAND...")
@click.argument("words", nargs=-1, metavar="", shell_complete=pod_names)
@to_option
@overwrite_option
@agent_option
@rank_option
def execute(
    words: tuple[str, ...],
    to: str | None,
    overwrite: bool,
    forward_agent: bool,
    rank: int | None,
    tail: list[str],
) -> int:
    """Sync the current folder, and run a command there on the pod's GPUs.

    It exits with the command's code. A COMMAND of one word is a line for the pod's shell.

    \b
      devpodctl exec -- python train.py --steps 10
      devpodctl exec train -- 'pytest -x | tail'
    """
    from ..api.sync import line_after

    if len(words) > 1 or not tail:
        raise click.UsageError("Put the command after --, as in: devpodctl exec -- python train.py")
    pod, hub = rank_of(pod_of(words[0] if words else DEFAULT_POD), rank), client()
    synced = hub.sync(pod, to=to, overwrite=overwrite)
    if synced.sent or synced.removed:
        say(synced.summary())
    # Only through a terminal does Ctrl-C reach the command.
    has_terminal = sys.stdin.isatty() and sys.stdout.isatty() and not output.as_json
    options = ["-t", "-oLogLevel=ERROR"] * has_terminal + ["-A"] * forward_agent
    line = line_after(synced, tail[0] if len(tail) == 1 else tail)
    return run_ssh(hub.ssh_command(line, pod=pod, options=options))
