"""Asking before what cannot be undone."""

import sys

import click

from ..errors import DevPodError
from ..text import printable
from . import output

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def need_terminal_or(flags: dict[str, object]) -> None:
    missing = [flag for flag, value in flags.items() if not value]
    if missing and not sys.stdin.isatty():
        raise click.UsageError(f"There is no terminal to ask at. Add {' and '.join(missing)}.")


def confirm(question: str, *, yes: bool) -> None:
    need_terminal_or({"--yes": yes})
    output.if_interrupted("\nNothing was changed.")
    if not (yes or click.confirm(printable(question), err=True)):
        raise DevPodError("Nothing was changed.", "declined")
    output.if_interrupted("")
