"""Results go to stdout, as text or JSON; everything else goes to stderr."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TextIO

import click

from ..text import printable, say

if TYPE_CHECKING:
    from ..records import Record

as_json = False
_left_running = ""
_printed_json = False


def begin(arguments: list[str]) -> None:
    global as_json
    as_json = "--json" in (arguments[: arguments.index("--")] if "--" in arguments else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # a Windows pipe or a C locale cannot take every name


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def is_coloured(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def styled(text: str, stream: TextIO, **style: Any) -> str:
    # The old Windows console shows escapes as text, and only rich knows its other ways.
    is_understood = sys.platform != "win32" or "WT_SESSION" in os.environ
    return click.style(text, **style) if is_coloured(stream) and is_understood else text


def print_json(value: object) -> None:
    """Only once: a failure that follows a result must not spoil it."""
    import json

    global _printed_json
    if not _printed_json:
        print(json.dumps(value, indent=2), flush=True)
    _printed_json = True


def result(value: object, *lines: str) -> None:
    if as_json:
        print_json(value)
    elif lines:
        print(*map(printable, lines), sep="\n", flush=True)


def table(records: Sequence[Record], when_empty: str, *, whole: str = "") -> None:
    """`whole` names a column that is never cut: on a narrow terminal it goes under its row."""
    if as_json:
        print_json([record.json for record in records])
    elif records:
        from .tables import print_table

        print_table(records, whole)
    else:
        say(when_empty)


def sections(*tables: Sequence[Record]) -> None:
    """Those that have rows, each after an empty line."""
    for records in filter(None, tables):
        print()
        table(records, "")


def rest_of_list(shown: int, total: int) -> None:
    if shown < total and not as_json:
        say(f"This is {shown:,} of {total:,}. For more: --limit N")


def maybe_more(shown: int, limit: int) -> None:
    if shown == limit and not as_json:
        say("There may be more. To see them: --limit N")


def csv(fetch: Callable[[], str]) -> int:
    """The hub's own, byte for byte, except that a terminal gets no control characters. Returns its rows."""
    from csv import reader

    if as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    text = fetch()
    if sys.stdout.isatty():
        result(None, *text.removeprefix("\ufeff").splitlines())
    else:
        sys.stdout.buffer.write(text.encode())
    return sum(1 for _row in reader(io.StringIO(text, newline=""))) - 1


def manifests(objects: list[dict[str, Any]]) -> None:
    if as_json:
        print_json(objects)
    else:
        import yaml

        print(yaml.safe_dump_all(objects, sort_keys=False), end="")


def failure(message: str, reason: str, hint: str = "") -> None:
    from ..formats import with_local_times

    shown = with_local_times(message) if reason not in ("bad_usage", "bad_job_file") else message
    print(styled("Error:", sys.stderr, fg="red", bold=True), end=" ", file=sys.stderr)
    say(f"{shown}\n{hint}".strip())
    if as_json:
        print_json({"message": message, "reason": reason})


def if_interrupted(left_running: str) -> None:
    """What Ctrl-C should say from here on."""
    global _left_running
    _left_running = left_running


def interrupted() -> None:
    message = _left_running or "Interrupted."
    say(message)
    if as_json:
        print_json({"message": message, "reason": "interrupted"})


class Show(Protocol):
    def __call__(self, stage: str, note: str = "", /) -> None:
        """A `note` is shown with the stage, but may change without making it a new one."""


@contextmanager
def progress(*, keep_last: bool = False) -> Iterator[Show]:
    """Reports each new stage of a wait: with a spinner on a terminal, as a line elsewhere.

    What follows a tab is a detail that may change within the stage, and only a terminal shows it.
    """
    if is_terminal(sys.stderr):
        from .terminal import live_stages

        with live_stages(keep_last) as show:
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
