"""admin maintenance and admin reservation: setting time aside on nodes."""

from typing import Any

import click

from ..models.windows import NewWindow
from . import output
from .common import Group, client
from .prompts import ask_reason, reason_option
from .tables import print_table

_AT = 'Its start: now, or a time in your zone such as "2027-01-12 09:00".'
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show whom it would affect, and change nothing."
)
why_option = click.option("--reason", metavar="TEXT", help="Goes to those whom it affects and the audit log.")
id_argument = click.argument("window_id", metavar="ID")


def _add(noun: str, add: Any, reason: str | None, dry_run: bool, **asked: Any) -> None:
    reason = (reason or "a dry run") if dry_run else ask_reason(reason)
    added: NewWindow = add(reason=reason, dry_run=dry_run, **asked)
    output.result(added.json, "This would add:" if dry_run else f"Added the {noun} {added.id}:")
    if not output.as_json:
        print_table([added])
        click.echo("\nThese cross it:" if added.affected else "\nNothing that runs or is booked is affected.")
        if added.affected:
            print_table(added.affected)


@click.group(cls=Group, invoke_without_command=True)
@click.pass_context
def maintenance(ctx: click.Context) -> None:
    """Plan, list and call off maintenance on nodes."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_maintenance)


@maintenance.command("add")
@click.argument("nodes", nargs=-1, required=True, metavar="NODE...")
@click.option("--at", required=True, metavar="TIME", help=_AT)
@click.option("--for", "duration", required=True, metavar="DURATION", help="Such as 90m, 4h or 2d.")
@reason_option
@dry_run_option
def add_maintenance(**asked: Any) -> None:
    """Close nodes for a time.

    Nothing that would cross it starts or extends there. What is there already is warned, and stopped as it begins.
    """
    _add("maintenance", client().admin.add_maintenance, **asked)


@maintenance.command("ls")
def list_maintenance() -> None:
    """List the maintenance that is on or planned."""
    output.table(client().admin.maintenance(), "No maintenance is planned.", whole="Reason")


@maintenance.command("rm")
@id_argument
@why_option
def remove_maintenance(window_id: str, reason: str | None) -> None:
    """Call off a maintenance, or end it early."""
    client().admin.remove_maintenance(window_id, reason=reason)
    output.result({"removed": window_id}, f"Removed the maintenance {window_id}.")


@click.group(cls=Group, invoke_without_command=True)
@click.pass_context
def reservation(ctx: click.Context) -> None:
    """Reserve GPUs for a group, and list and remove reservations."""
    if not ctx.invoked_subcommand:
        ctx.invoke(list_reservations)


@reservation.command("add")
@click.argument("group")
@click.argument("nodes", nargs=-1, metavar="[NODE]...")
@click.option("--gpu", metavar="TYPE:COUNT", help="A number in all, such as a100:30, in place of nodes.")
@click.option("--at", default="now", metavar="TIME", help=f"{_AT} Default: now.")
@click.option("--for", "duration", metavar="DURATION", help="Such as 2h. With nodes, the default is no end.")
@reason_option
@dry_run_option
def add_reservation(**asked: Any) -> None:
    """Keep a number of GPUs, or whole nodes, for a group.

    Its members start pods as they usually do. Others may borrow with preemptible jobs.
    """
    _add("reservation", client().admin.add_reservation, **asked)


@reservation.command("ls")
def list_reservations() -> None:
    """List the reservations that are on or planned."""
    output.table(client().admin.reservations(), "No GPUs are reserved for a group.", whole="Reason")


@reservation.command("rm")
@id_argument
@why_option
def remove_reservation(window_id: str, reason: str | None) -> None:
    """Give a reservation's GPUs back to everyone. What runs on them goes on."""
    client().admin.remove_reservation(window_id, reason=reason)
    output.result({"removed": window_id}, f"Removed the reservation {window_id}.")


COMMANDS = [maintenance, reservation]
