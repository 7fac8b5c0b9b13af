"""The top command: one table in a pipe, and a live one on a terminal."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from ..errors import DevPodError, NotSignedIn
from ..text import printable
from . import output, terminal
from .common import Command, client, limit_option

if TYPE_CHECKING:
    from ..api import Client
    from ..models.top import Use

_NOTHING = "Nothing of yours is running. Start a pod with: devpodctl up --gpu TYPE"


@click.command(cls=Command)
@click.option("--once", is_flag=True, help="Print one table, as in a pipe.")
@click.option(
    "--every",
    type=click.IntRange(1, 3600),
    default=2,
    metavar="SECONDS",
    help="The pause between updates (2).",
)
@limit_option(200)
def top(once: bool, every: int, limit: int) -> None:
    """Watch the GPU use of your pods and jobs.

    Figures are means over all GPUs, and the hub takes new ones about twice a minute. Ctrl-C ends it.
    """
    hub = client()
    rows = hub.top(limit)
    if once or output.as_json or not terminal.is_terminal(sys.stdout):
        output.table(rows, _NOTHING, whole="Note")
        output.maybe_more(len(rows), limit)
    else:
        with suppress(KeyboardInterrupt):
            _watch(hub, rows, every, limit)


def _watch(hub: Client, rows: list[Use], every: int, limit: int) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(color_system="auto" if terminal.is_coloured(sys.stdout) else None)
    status = _as_of_now()
    with Live(console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live:
        while True:
            frame = Text.from_ansi("\n".join([*_lines(rows), "", status]), no_wrap=True, overflow="ellipsis")
            live.update(frame, refresh=True)
            time.sleep(every)
            try:
                rows, status = hub.top(limit), _as_of_now()
            except NotSignedIn:
                raise
            except DevPodError as error:  # a hub that restarts must not end a watch
                status = f"Out of date, and trying again: {printable(error.message)}"


def _as_of_now() -> str:
    return f"{time.strftime('%H:%M:%S')}  Ctrl-C ends this."


def _lines(rows: list[Use]) -> list[str]:
    import shutil

    from .tables import table_lines

    lines = list(table_lines(rows, "Note")) if rows else [_NOTHING]
    height = shutil.get_terminal_size().lines - 3
    if len(lines) <= height:
        return lines
    return [*lines[: max(height - 1, 1)], f"More do not fit. For all {len(rows)}: devpodctl top --once"]
