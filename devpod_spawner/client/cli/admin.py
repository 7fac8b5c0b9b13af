"""The admin commands. Each action takes a reason, and the sweeping ones ask first."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

from .. import formats
from ..models.admin import Culled
from ..text import printable, say
from . import admin_backups, admin_operations, admin_windows, board, output
from .common import Command, by_option, client, csv_option, limit_option, since_option, until_option
from .prompts import ask_reason, confirm, need_terminal_or, reason_option, yes_option
from .tables import print_table

target_argument = click.argument("target")


def _done(action: str, target: str, line: str) -> None:
    output.result({"action": action, "target": target}, line)


@click.command(cls=Command)
@target_argument
@reason_option
def warn(target: str, reason: str | None) -> None:
    """Send the owner of a pod or a job a warning."""
    client().admin.warn(target, reason=ask_reason(reason))
    _done("warn", target, f"Warned the owner of {target}.")


@click.command(cls=Command)
@target_argument
@click.option("--if-waiting", is_flag=True, help="Leave it running if it has started meanwhile.")
@reason_option
def stop(target: str, if_waiting: bool, reason: str | None) -> None:
    """Stop a pod or a job, or cancel its wait or its booking. Disks are kept; a scratch workspace is lost."""
    if not reason:
        say("Disks are kept, but a scratch workspace or a booking is lost.")
    client().admin.stop(target, reason=ask_reason(reason), if_waiting=if_waiting)
    _done("stop", target, f"Stopped {target}. No disk was touched.")


@click.command(cls=Command)
@target_argument
@by_option
@reason_option
def extend(target: str, by: str, reason: str | None) -> None:
    """Give a pod or a job more time."""
    client().admin.extend(target, by=by, reason=ask_reason(reason))
    _done("extend", target, f"Extended {target} by {by}.")


@click.command(cls=Command)
@click.argument("target", metavar="USER/POD")
@click.option("--for", "duration", metavar="DURATION", help="Such as 12h or 7d.")
@click.option("--end", is_flag=True, help="End its exemption.")
@reason_option
def exempt(target: str, duration: str | None, end: bool, reason: str | None) -> None:
    """Spare a pod from idle culling for a time."""
    if bool(duration) == end:
        raise click.UsageError("Give --for DURATION, or --end.")
    client().admin.exempt(target, duration=duration or None, reason=ask_reason(reason))
    outcome = "is no longer exempt" if end else f"is exempt for {duration}"
    _done("exempt", target, f"{target} {outcome} from idle culling.")


@click.command(cls=Command)
@target_argument
@click.argument("to", type=click.Choice(["front", "back", "normal"]))
@reason_option
def move(target: str, to: str, reason: str | None) -> None:
    """Reorder the queue. No held start or booking is made later."""
    client().admin.move(target, to, reason=ask_reason(reason))
    _done("move", target, f"Moved {target} to {'its normal place' if to == 'normal' else f'the {to}'}.")


@click.command(cls=Command)
@click.option("--idle-for", metavar="DURATION", help="Default: the hub's idle time.")
@click.option("--dry-run", is_flag=True, help="Only show who would go.")
@yes_option
@reason_option
def cull(idle_for: str | None, dry_run: bool, yes: bool, reason: str | None) -> None:
    """Stop the idle pods, after a preview.

    Only pods in the preview are stopped, and one that wakes before you answer is spared.
    """
    if not dry_run:
        need_terminal_or({"--yes": yes, "--reason TEXT": reason})
    admin = client().admin
    preview = admin.preview_cull(idle_for=idle_for)
    if not preview.pods:
        output.result(preview.json | {"dry_run": dry_run}, "No pod has been idle for that long.")
        return
    with redirect_stdout(sys.stderr if output.as_json else sys.stdout):
        print_table(preview.pods)
        sys.stdout.flush()
    if dry_run:
        output.result(preview.json, f"This would stop {_tally(preview)}.")
        return
    confirm(f"Stop {_tally(preview)}? A scratch workspace is lost.", yes=yes)
    culled = admin.cull(reason=ask_reason(reason), idle_for=idle_for, only=[pod.id for pod in preview.pods])
    spared = [f"Spared, as they woke or had gone: {', '.join(culled.spared)}."] if culled.spared else []
    output.result(culled.json, f"Stopped {_tally(culled)}.", *spared)


def _tally(culled: Culled) -> str:
    gpus = ", ".join(f"{count} × {kind}" for kind, count in culled.gpus.items() if count)
    return f"{formats.count_of(len(culled.pods), 'pod')}, freeing {gpus or 'no GPU'}"


@click.command(cls=Command)
@click.argument("user")
@yes_option
@reason_option
def offboard(user: str, yes: bool, reason: str | None) -> None:
    """Block a user, and end their tokens, keys, sessions, pods and jobs. Disks are kept."""
    need_terminal_or({"--yes": yes, "--reason TEXT": reason})
    admin = client().admin
    confirm(
        f"Block {user}, and end all their tokens, keys, sessions, pods and jobs? A scratch workspace is lost.",
        yes=yes,
    )
    done = admin.offboard(user, reason=ask_reason(reason))
    counts = {"token": done.tokens, "key": done.keys, "pod": done.pods, "job": done.jobs}
    ended = ", ".join(formats.count_of(count, noun) for noun, count in counts.items())
    output.result(done.json, f"Offboarded {done.user}: {ended}.")
    for note in done.notes:
        say(f"Note: {printable(note)}")


@click.command("remove-disk", cls=Command)
@click.argument("claim")
@yes_option
@reason_option
def remove_disk(claim: str, yes: bool, reason: str | None) -> None:
    """Delete a deleted user's disk, for good."""
    need_terminal_or({"--yes": yes, "--reason TEXT": reason})
    admin = client().admin
    confirm(f"Delete {claim} and all its files, for good?", yes=yes)
    admin.remove_disk(claim, reason=ask_reason(reason))
    _done("remove-disk", claim, f"Deleted {claim}.")


@click.command(cls=Command)
@click.argument("user")
@reason_option
def block(user: str, reason: str | None) -> None:
    """Refuse a user's sign-ins, tokens and keys. What runs goes on."""
    client().admin.block(user, reason=ask_reason(reason))
    _done(
        "block",
        user,
        f"Blocked {user}. What waits is held, and what runs goes on: `devpodctl admin offboard` ends it.",
    )


@click.command(cls=Command)
@click.argument("user")
@reason_option
def unblock(user: str, reason: str | None) -> None:
    """Lift a block or an offboarding."""
    client().admin.unblock(user, reason=ask_reason(reason))
    _done("unblock", user, f"Unblocked {user}.")


@click.command(cls=Command)
@click.argument("user")
@reason_option
def undelete(user: str, reason: str | None) -> None:
    """Bring back a deleted user, with their disks, keys and secrets."""
    client().admin.undelete(user, reason=ask_reason(reason))
    _done("undelete", user, f"{user} is back, and can sign in.")


@click.command(cls=Command)
def blocked() -> None:
    """List those who are blocked, have left, must sign in, or were deleted."""
    output.table(client().admin.blocked(), "Nobody is kept out.")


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
@click.option("--node", metavar="NODE", help="Only those that had this node.")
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
@click.option("--search", metavar="TEXT", help="Part of the user's or the claim's name.")
@click.option("--deleted", is_flag=True, help="Only those of deleted users.")
def disks(search: str | None, deleted: bool) -> None:
    """List everyone's disks and snapshots, those of deleted users first."""
    found = client().admin.disks(search=search, deleted_only=deleted)
    output.table(found, "There is no such disk that you may see.", whole="Claim")


@click.command("give-disk", cls=Command)
@click.argument("claim")
@click.argument("user")
@click.option("--as", "name", metavar="NAME", help="Its name there. A new one makes it a named workspace.")
@click.option("--set-aside", is_flag=True, help="If they have a disk of that name, keep theirs as NAME-old.")
@yes_option
@reason_option
def give_disk(
    claim: str, user: str, name: str | None, set_aside: bool, yes: bool, reason: str | None
) -> None:
    """Give a disk that nothing uses to another user. Both are told, and its snapshots stay behind."""
    need_terminal_or({"--yes": yes, "--reason TEXT": reason})
    admin = client().admin
    confirm(f"Give {claim} and all its files to {user}?", yes=yes)
    given = admin.give_disk(claim, user, reason=ask_reason(reason), name=name, set_aside=set_aside)
    theirs = [f"The disk that had that name is now {given.set_aside_as}."] if given.set_aside_as else []
    output.result(given.json, f"{claim} is now the disk {given.disk} of {given.owner}.", *theirs)


_ACTIONS = [warn, stop, extend, exempt, move, cull, offboard, block, unblock, blocked, undelete]
COMMANDS = [
    *board.COMMANDS,
    *_ACTIONS,
    usage,
    history,
    audit,
    disks,
    give_disk,
    remove_disk,
    *admin_windows.COMMANDS,
    *admin_backups.COMMANDS,
    *admin_operations.COMMANDS,
]
