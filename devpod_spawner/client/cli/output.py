"""What devpodctl prints. Results go to stdout, as text or JSON, and everything else to stderr."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from .. import formats
from ..text import printable, say
from .terminal import styled

if TYPE_CHECKING:
    from ..records import Record

as_json = False
_left_running = ""
_printed_json = False


def begin(arguments: list[str]) -> None:
    global as_json
    as_json = "--json" in (arguments[: arguments.index("--")] if "--" in arguments else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A Windows pipe or a C locale cannot take every name.
        sys.stdout.reconfigure(errors="backslashreplace")


def print_json(value: object) -> None:
    """Print the first value only, so that a failure after a result does not spoil the JSON."""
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
    """Print a table, or its JSON. The column `whole` is never cut: with no space it goes under its row."""
    if as_json:
        print_json([record.json for record in records])
    elif records:
        from .tables import print_table

        print_table(records, whole)
    else:
        say(when_empty)


def sections(*tables: Sequence[Record]) -> None:
    """Print those tables that have rows, each after an empty line."""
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
    """Print the hub's CSV, and return its number of rows. A terminal gets no control characters."""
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
    shown = formats.with_local_times(message) if reason not in ("bad_usage", "bad_job_file") else message
    print(styled("Error:", sys.stderr, fg="red", bold=True), end=" ", file=sys.stderr)
    say(f"{shown}\n{hint}".strip())
    if as_json:
        print_json({"message": message, "reason": reason})


def if_interrupted(left_running: str) -> None:
    """Set what Ctrl-C says from here on."""
    global _left_running
    _left_running = left_running


def interrupted() -> None:
    message = _left_running or "Interrupted."
    say(message)
    if as_json:
        print_json({"message": message, "reason": "interrupted"})
