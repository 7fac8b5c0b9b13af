"""A wait on a terminal: finished stages stay, and the current one spins beside its time."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ...core.durations import format_duration
from ..text import printable
from .output import Show, is_coloured


@contextmanager
def live_stages(keep_last: bool) -> Iterator[Show]:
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
