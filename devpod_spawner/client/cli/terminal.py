"""What depends on having a terminal: colours, and the progress of a wait."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TextIO

import click

from ...core.durations import format_duration
from ..text import printable, say


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def is_coloured(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def styled(text: str, stream: TextIO, **style: Any) -> str:
    # The old Windows console shows escapes as text, and only rich knows its other ways.
    is_understood = sys.platform != "win32" or "WT_SESSION" in os.environ
    return click.style(text, **style) if is_coloured(stream) and is_understood else text


class Show(Protocol):
    """Reports a stage of a wait. A `note` is shown with it, but may change without making it a new one."""

    def __call__(self, stage: str, note: str = "", /) -> None: ...


@contextmanager
def progress(*, keep_last: bool = False) -> Iterator[Show]:
    """Report each new stage of a wait: with a spinner on a terminal, as a line elsewhere.

    What follows a tab is a detail that may change within the stage, and only a terminal shows it.
    """
    if is_terminal(sys.stderr):
        with _live_stages(keep_last) as show:
            yield show
        return
    last = None

    def print_if_new(stage: str, note: str = "") -> None:
        nonlocal last
        stage = stage.partition("\t")[0]
        if stage != last:
            say(printable(f"{stage} {note}".strip()))
        last = stage

    yield print_if_new


@contextmanager
def _live_stages(keep_last: bool) -> Iterator[Show]:
    """Keep finished stages on the screen, and spin the current one beside its time."""
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console = Console(stderr=True, color_system="auto" if is_coloured(sys.stderr) else None)
    spinner = Spinner("dots" if console.encoding.startswith("utf") else "line", style="cyan")
    current, detail, since = "", "", time.monotonic()

    def line() -> Text:
        return Text.assemble(
            printable(f"{current} {detail}".strip()),
            (f"  {format_duration(time.monotonic() - since, rough=True)}", "dim"),
        )

    def frame() -> Spinner | Text:
        spinner.text = line()
        return spinner if current else Text()

    def show(stage: str, note: str = "") -> None:
        nonlocal current, detail, since
        stage, _, new_detail = stage.partition("\t")
        if stage != current:
            if current:
                console.print(Text("  ") + line(), style="dim")
            current, since = stage, time.monotonic()
        detail = new_detail or note

    with Live(
        console=console, get_renderable=frame, transient=True, refresh_per_second=10, redirect_stdout=False
    ):
        yield show
        if keep_last:
            show("")
