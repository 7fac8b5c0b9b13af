"""The admin commands for bad nodes, quotas, announcements and support."""

from typing import Any

import click

from .. import formats
from ..text import say
from . import output
from .common import Command, Group, client
from .prompts import ask_reason, reason_option

_LIMITS = ["gpus", "pod-gpus", "pods", "waiting", "weekly-gpu-hours", "storage"]
_COUNT = click.IntRange(0)

end_option = click.option(
    "--until", metavar="TIME", help='Its end, in your zone: "2027-01-12 09:00". A date is its first moment.'
)
length_option = click.option("--for", "duration", metavar="DURATION", help="Or how long it lasts: 12h, 7d.")


@click.group(cls=Group)
def node() -> None:
    """Take a bad node out, put it back, and list those that are flagged."""


@node.command("out")
@click.argument("name", metavar="NODE")
@reason_option
def node_out(name: str, reason: str | None) -> None:
    """Start and extend nothing on a node. What runs there goes on, and its users are told the reason."""
    client().admin.take_node_out(name, reason=ask_reason(reason))
    line = f"{name} is out. To see what still runs there: devpodctl admin nodes --search {name}"
    output.result({"action": "node_out", "target": name}, line)


@node.command("in")
@click.argument("name", metavar="NODE")
@reason_option
def node_in(name: str, reason: str | None) -> None:
    """Put a node back, and clear its flag."""
    client().admin.put_node_back(name, reason=ask_reason(reason))
    output.result({"action": "node_in", "target": name}, f"{name} is back, and has no flag.")


@node.command("ls")
def node_ls() -> None:
    """List the nodes that are out or flagged."""
    output.table(client().admin.bad_nodes(), "No node is out or flagged.", whole="Why")


@click.group(cls=Group)
def quota() -> None:
    """Change quotas at once, on top of the settings."""


def _whose_options(command: Any) -> Any:
    for decorate in (
        click.option("--default", is_flag=True, help="For each user who has no such limit of their own."),
        click.option("--group", metavar="GROUP", help="For all of a group's members together."),
        click.option("--members", metavar="GROUP", help="For each member of a group."),
        click.argument("user", required=False),
    ):
        command = decorate(command)
    return command


def _whose(options: dict[str, Any]) -> dict[str, Any]:
    """Take the scope and the name out of a command's options."""
    named = {scope: name for scope in ("user", "members", "group", "default") if (name := options.pop(scope))}
    if len(named) != 1:
        raise click.UsageError("Give one of USER, --members GROUP, --group GROUP and --default.")
    scope, name = named.popitem()
    return {"scope": scope, "name": None if scope == "default" else name}


def _by_type(_ctx: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, int] | None:
    parts = [each.lower().partition(":") for each in given]
    if not all(name and count.isdecimal() for name, _, count in parts):
        raise click.BadParameter("Write TYPE:COUNT, such as h100:4.")
    return {name: int(count) for name, _, count in parts} or None


@quota.command("set")
@_whose_options
@click.option("--gpus", type=_COUNT, metavar="N", help="GPUs at once, in pods and jobs together.")
@click.option(
    "--gpu", "gpus_by_type", multiple=True, metavar="TYPE:N", callback=_by_type, help="The same, of one type."
)
@click.option("--pod-gpus", type=_COUNT, metavar="N", help="GPUs at once in dev pods.")
@click.option("--pods", type=_COUNT, metavar="N", help="Dev pods at once.")
@click.option("--waiting", type=_COUNT, metavar="N", help="Waiting requests and bookings.")
@click.option("--weekly-gpu-hours", type=click.FloatRange(0), metavar="N", help="GPU-hours in a week.")
@click.option("--storage", metavar="SIZE", help="Disks and snapshots together, such as 2Ti.")
@end_option
@length_option
@reason_option
def quota_set(until: str | None, duration: str | None, reason: str | None, **options: Any) -> None:
    """Set limits, each in the place of the same one in the settings.

    With no end, they hold until `quota rm`. Other limits stay as they are, and nothing that runs is stopped.
    """
    whose, limits = _whose(options), {name: value for name, value in options.items() if value is not None}
    if not limits:
        raise click.UsageError("Give at least one limit, such as --gpus 16.")
    admin, reason = client().admin, ask_reason(reason)
    changes = admin.set_quota(limits=limits, until=until, duration=duration, reason=reason, **whose)
    output.table(changes, "", whole="Reason")


@quota.command("ls")
def quota_ls() -> None:
    """List the limits that admins have set."""
    output.table(client().admin.quotas(), "Only the settings' quotas apply.", whole="Reason")


@quota.command("rm")
@_whose_options
@click.option("--limit", type=click.Choice(_LIMITS), help="Only this one. Default: all that were set.")
@click.option("--gpu", "gpu_type", metavar="TYPE", help="Only the limit on this type.")
@reason_option
def quota_rm(limit: str | None, gpu_type: str | None, reason: str | None, **options: Any) -> None:
    """Remove limits that an admin has set, so that those in the settings hold again."""
    whose, limit = _whose(options), limit and limit.replace("-", "_")
    gone = client().admin.remove_quota(limit=limit, gpu_type=gpu_type, reason=ask_reason(reason), **whose)
    output.result([each.json for each in gone], f"Removed {formats.count_of(len(gone), 'limit')}.")


@click.command(cls=Command)
@click.argument("message", required=False)
@end_option
@length_option
@click.option("--rm", "withdrawn", metavar="ID", help="Take this one down.")
def announce(message: str | None, until: str | None, duration: str | None, withdrawn: str | None) -> None:
    """Tell everyone something, on the pages, in devpodctl, in JupyterLab and at SSH logins.

    MESSAGE is up to 500 characters of plain text, and is shown for 7 days unless you choose. At most 5 are shown at
    once. With no MESSAGE, this lists them.
    """
    if (withdrawn and message is not None) or (message is None and (until or duration)):
        raise click.UsageError("Give a MESSAGE with its end, or --rm ID alone.")
    admin = client().admin
    if withdrawn:
        admin.withdraw_announcement(withdrawn)
        output.result({"action": "withdraw", "target": withdrawn}, f"Took {withdrawn} down.")
    elif message is None:
        output.table(admin.announcements(), "Nothing is announced.", whole="Message")
    else:
        new = admin.announce(message, until=until, duration=duration)
        way_back = f"To take it down: devpodctl admin announce --rm {new.id}"
        output.result(new.json, f"Announced until {formats.local_time(new.until)}. {way_back}")


@click.command(cls=Command)
@click.argument("job_id", metavar="JOB")
def job(job_id: str) -> None:
    """Show why anyone's job failed or waits: its states, events and nodes.

    Its command, variables, code and output are not shown. The audit log records that you looked.
    """
    found = client().admin.inspect_job(job_id)
    output.result(found.json, *map(formats.with_local_times, found.summary()))
    if not output.as_json:
        for records, whole in ((found.attempts, "Why"), (found.events, "What"), (found.parts, "")):
            if records:
                print()
                output.table(records, "", whole=whole)
        if found.parts:
            say("To see a part: devpodctl admin job PART")


COMMANDS = [node, quota, announce, job]
