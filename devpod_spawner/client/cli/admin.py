"""admin: the records that only admins see, and the list of all its commands."""

from __future__ import annotations

from typing import Any

import click

from . import admin_actions, board, output
from .common import Command, client, csv_option, limit_option, since_option, until_option

user_option = click.option("--user", metavar="NAME", help="Only this user's.")


@click.command(cls=Command)
@click.option("--by", type=click.Choice(["user", "group", "type"]), default="user", help="Default: user.")
@since_option
@until_option
@csv_option
def usage(as_csv: bool, **query: Any) -> None:
    """Show GPU-hours and their cost, by user, group or type.

    The period is this week, from Monday 00:00 UTC, unless you choose.
    """
    admin = client().admin
    if as_csv:
        output.csv(lambda: admin.usage_csv(**query))
        return
    used = admin.usage(**query)
    output.result(used.json, used.summary())
    if not output.as_json:
        output.sections(used.rows)


@click.command(cls=Command)
@user_option
@since_option
@until_option
@limit_option(100)
@csv_option
def history(limit: int, as_csv: bool, **query: Any) -> None:
    """List the runs of everyone's pods and jobs."""
    admin = client().admin
    if as_csv:
        output.maybe_more(output.csv(lambda: admin.history_csv(limit, **query)), limit)
        return
    runs = admin.history(limit, **query)
    output.table(runs, "No run matches.")
    output.maybe_more(len(runs), limit)


@click.command(cls=Command)
@user_option
@limit_option(100)
def audit(user: str | None, limit: int) -> None:
    """List what admins have done, and why."""
    entries = client().admin.audit(limit, user=user)
    output.table(
        entries, "The audit log has no such entry." if user else "The audit log is empty.", whole="Note"
    )
    output.maybe_more(len(entries), limit)


@click.command(cls=Command)
def disks() -> None:
    """List the disks of deleted users."""
    output.table(client().admin.left_disks(), "No deleted user has left a disk that you may remove.")


COMMANDS = [*board.COMMANDS, *admin_actions.COMMANDS, usage, history, audit, disks, admin_actions.remove_disk]
