"""The doctor command, and how its findings are printed."""

from __future__ import annotations

import sys
from collections import Counter
from typing import TYPE_CHECKING

import click

from ..text import printable, say
from . import output, terminal
from .common import Command

if TYPE_CHECKING:
    from ..models.doctor import Finding

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}
_STATUS_WIDTH, _CHECK_WIDTH = 9, 16


class _CommandWithFiles(Command):
    """Reads `--values A B` as `--values A --values B`, so that the files keep their order."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for word in (part for each in args for part in _apart(each)):
            if spelled[-2:-1] == ["--values"] and (word == "-" or not word.startswith("-")):
                spelled.append("--values")
            spelled.append(word)
        return super().parse_args(ctx, spelled)


def _apart(word: str) -> list[str]:
    return ["--values"] if word == "-f" else word.split("=", 1) if word.startswith("--values=") else [word]


@click.command(cls=_CommandWithFiles)
@click.argument("url", required=False)
@click.option("--deep", is_flag=True, help="For admins: also run probe pods on the GPUs and the network.")
@click.option("--ca-file", metavar="FILE", help="Also trust this CA certificate (PEM).")
@click.option(
    "--values",
    multiple=True,
    metavar="FILE...",
    help="Before a move from z2jh: list what would change or break, from Helm values in Helm's order.",
)
def doctor(url: str | None, deep: bool, ca_file: str | None, values: tuple[str, ...]) -> int:
    """Find what is broken, and say how to fix it.

    Checks the hub, your login, your keys, WebSockets and ssh, and for an admin the cluster too.
    Exits 1 for a fault, and 0 for warnings alone. URL names a hub that you have not logged in to.
    """
    from ..doctor import run_checks, usual_login

    if values and (url or deep or ca_file):
        raise click.UsageError("--values reads only files. Leave out the URL, --deep and --ca-file.")
    if values:
        from ..doctor.moving import check_values

        checks = check_values(values)
    else:
        checks = run_checks(lambda: usual_login(url, ca_file), deep=deep, report=say)
    findings = []
    for finding in checks:
        findings.append(finding)
        if not output.as_json:
            _show(finding)
    counts: Counter[str] = Counter(finding.status for finding in findings)
    output.result([finding.json for finding in findings], "", _summary(counts))
    return 1 if counts["fault"] else 0


def _show(finding: Finding) -> None:
    status = terminal.styled(
        f"{printable(finding.status):{_STATUS_WIDTH}}", sys.stdout, fg=_COLOURS.get(finding.status)
    )
    lines = _wrapped(finding.message)
    # A fix is never wrapped, so that a command in it can be copied.
    lines += [f"Fix: {printable(finding.fix)}"] if finding.fix and finding.reason != "no_facts" else []
    margin = "\n" + " " * (_STATUS_WIDTH + _CHECK_WIDTH)
    print(f"{status}{printable(finding.check):{_CHECK_WIDTH}}{margin.join(lines)}", flush=True)


def _wrapped(text: str) -> list[str]:
    import shutil
    import textwrap

    if not terminal.is_terminal(sys.stdout):
        return [printable(text)]
    width = max(40, shutil.get_terminal_size().columns - _STATUS_WIDTH - _CHECK_WIDTH)
    return textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)


def _summary(counts: Counter[str]) -> str:
    parts = [
        f"{counts[kind]} {kind}{'s' * (counts[kind] > 1)}" for kind in ("fault", "warning") if counts[kind]
    ]
    skipped = f" {counts['skipped']} not checked." if counts["skipped"] else ""
    return f"{' and '.join(parts) or 'No faults or warnings'}.{skipped}"
