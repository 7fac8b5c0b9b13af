"""The operator's commands to back the hub up and to restore it."""

import re
from dataclasses import asdict
from datetime import datetime

import click

from .. import formats
from ..backups.restoring import Restore
from ..backups.taking import take_backup
from ..config import find_login
from ..text import printable, say
from . import output
from .common import Command
from .prompts import confirm, need_terminal_or, yes_option


@click.command(cls=Command)
@click.argument("to", metavar="[FILE|FOLDER]", default=".")
@click.option("--namespace", "-n", metavar="NAME", help="The hub's. Default: that of kubectl's context.")
@click.option(
    "--keep", type=click.IntRange(1), metavar="N", help="Delete all but the folder's N newest backups."
)
@click.option("--keep-volumes", is_flag=True, help="Set the volumes to Retain, to outlast the namespace.")
def backup(to: str, namespace: str | None, keep: int | None, keep_volumes: bool) -> None:
    """Save the hub's databases, Secrets and claims in one file. The files on disks are not in it.

    The hub goes on running. The file holds everyone's secrets, so this takes a kubectl that can read the
    hub's Secrets, or else the key from the Secret devpod-backup-key in DEVPOD_BACKUP_KEY.
    """
    taken = take_backup(find_login(needs_token=False), to, namespace, keep=keep, keep_volumes=keep_volumes)
    counts = f"{formats.count_of(taken.secrets, 'Secret')} and {formats.count_of(taken.claims, 'claim')}"
    output.result(
        asdict(taken), f"Wrote {taken.path} ({formats.size(taken.size_bytes)}): the databases, {counts}."
    )
    say("It holds private keys and users' secrets, so keep it as you would those.")
    if taken.volumes_not_kept:
        volumes = formats.count_of(len(taken.volumes_not_kept), "volume")
        say(f"Note: {volumes} would be deleted with the namespace. --keep-volumes prevents that.")


@click.command(cls=Command)
@click.argument("file")
@click.option("--namespace", "-n", metavar="NAME", help="Default: the one that was backed up.")
@click.option(
    "--database",
    metavar="ADDRESS",
    help="For PostgreSQL, postgresql://USER@HOST/NAME, with the password in PGPASSWORD. For SQLite, the path "
    "of the hub's file, if that has changed.",
)
@click.option("--devpod-database", metavar="ADDRESS", help="The same, if DevPod.db_url is set.")
@click.option("--here", is_flag=True, help="Reach PostgreSQL from this machine, and not from a pod.")
@yes_option
@click.option("--reason", metavar="TEXT", default="", help="Goes to the audit log.")
def restore(
    file: str,
    namespace: str | None,
    database: str | None,
    devpod_database: str | None,
    here: bool,
    yes: bool,
    reason: str,
) -> None:
    """Put a backup's databases in place, and make the Secrets and claims that a new namespace lacks.

    It takes kubectl and no login, and shows its plan first. It stops and starts a hub that is installed, while
    pods and jobs go on. For a hub outside Kubernetes, stop that, and run this on its machine as its user.
    """
    need_terminal_or({"--yes": yes})
    plan = Restore(file, namespace, {"hub": database, "devpod": devpod_database}, here=here)
    objects, taken_at = plan.objects, formats.short_time(datetime.fromisoformat(plan.contents.taken_at))
    lines = [
        f"The backup of {taken_at}, from release {plan.contents.version}, goes into the namespace "
        f"{plan.namespace} of the context {plan.context}.",
        *(f"  Replace {_without_password(place)}" for place in plan.places.values()),
        f"  Make {formats.count_of(len(objects.secrets), 'Secret')} and "
        f"{formats.count_of(len(objects.claims), 'claim')}. Those that exist stay as they are.",
        *(f"  Leave out {claim}: {why}" for claim, why in objects.left_out.items()),
        *(f"Warning: {each}" for each in objects.warnings),
    ]
    for line in lines:
        say(printable(line))
    confirm("Restore it? What the databases have recorded since is lost.", yes=yes)
    output.if_interrupted("The restore is unfinished, and the hub may be stopped. Run it again.")
    kept = plan.run(reason, say)
    output.result(
        {"namespace": plan.namespace, "left_out": objects.left_out, "old_files": kept},
        "Restored." if plan.workload else "Restored. Now install or start the hub.",
        *(f"The files that were there are in {folder}." for folder in kept),
    )


def _without_password(place: str) -> str:
    return re.sub(r"(://[^:@]*):.*@", r"\1@", place).partition("?")[0]


COMMANDS = [backup, restore]
