"""Asking for secrets, and before what cannot be undone."""

import sys

import click

from ..errors import DevPodError
from ..text import printable, read_utf8
from . import output

# The hub's limit, with a byte-order mark and a line ending.
_MAX_INPUT_BYTES = 64 * 1024 + 5
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
reason_option = click.option(
    "--reason", metavar="TEXT", help="Goes to the user and the audit log. A terminal is asked for it."
)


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


def ask_reason(given: str | None) -> str:
    reason = (given or "").strip()
    need_terminal_or({"--reason TEXT": reason})
    output.if_interrupted("\nNothing was changed.")
    while not reason:
        reason = click.prompt("Reason, for the user and the audit log", err=True).strip()
    output.if_interrupted("It may have been done. To check: devpodctl admin audit")
    return reason


def ask_for_a_secret(prompt: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, err=True))
    content = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)
    if len(content) > _MAX_INPUT_BYTES:
        raise DevPodError(
            "The value is over 64 KiB (65,536 bytes). Keep it in a file in your workspace.", "too_large"
        )
    try:
        return read_utf8(content, "The value").removesuffix("\n").removesuffix("\r")
    except DevPodError as error:
        raise DevPodError(f"{error.message} Pipe binary data through base64.", error.reason) from None
