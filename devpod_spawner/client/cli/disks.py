"""disk: your disks and their snapshots."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from .. import formats
from ..errors import DevPodError
from ..text import printable, say
from . import output, terminal
from .common import Group, client, completer
from .prompts import confirm

if TYPE_CHECKING:
    from ..models.disks import Disk, DiskSnapshot

disk_names = completer(lambda client: (each.name for each in client.disks()))
snapshot_names = completer(lambda client: (each.name for each in client.disk_snapshots()))
disk_argument = click.argument("disk_name", metavar="DISK", shell_complete=disk_names)
no_wait_option = click.option("--no-wait", is_flag=True, help="Return at once. The hub goes on with it.")


@click.group(cls=Group, invoke_without_command=True)
@click.pass_context
def disk(ctx: click.Context) -> None:
    """See, grow, copy and remove your disks."""
    if not ctx.invoked_subcommand:
        ctx.invoke(ls)


@disk.command()
def ls() -> None:
    """List your disks, with their size and use."""
    hub = client()
    disks = hub.disks()
    output.table(disks, "This hub gives pods no disks.")
    for warning in filter(None, (each.warning for each in disks)):
        say(f"Warning: {warning}")
    if not output.as_json:
        for volume in hub.shared_volumes():
            say(volume.summary())
        for limit in hub.storage().quotas:
            say(limit.summary())


@disk.command()
@click.argument("name")
@click.option("--size", metavar="SIZE", help="Such as 200Gi. Default: that of a new workspace.")
def create(name: str, size: str | None) -> None:
    """Make an empty workspace, for: devpodctl up --disk NAME"""
    made = client().create_disk(name, size=size)
    output.result(
        made.json, f"Made the disk {made.name}, of {formats.size(made.size_bytes)}.", *_how_to_use(made)
    )


@disk.command()
@disk_argument
@click.argument("size", required=False)
@click.option("--size", "size_option", metavar="SIZE", help="The same as SIZE.")
@no_wait_option
def resize(disk_name: str, size: str | None, size_option: str | None, no_wait: bool) -> None:
    """Grow a disk to SIZE, such as 200Gi. It may be in use. No disk can shrink."""
    if (size is None) == (size_option is None):
        raise click.UsageError("Give the new size once, as in: devpodctl disk resize workspace 200Gi")
    output.if_interrupted("It may be growing. To check: devpodctl disk ls")
    grown = client().resize_disk(disk_name, size or size_option or "", wait=not no_wait)
    if grown.growing_to_bytes:
        line = f"The disk {grown.name} is growing to {formats.size(grown.growing_to_bytes)}. {grown.message or ''}"
    else:
        line = f"The disk {grown.name} has {formats.size(grown.size_bytes)}."
    output.result(grown.json, line.strip())


@disk.command()
@disk_argument
@click.argument("name", required=False)
@click.option("--name", "name_option", metavar="NAME", help="The same as NAME.")
@no_wait_option
def snapshot(disk_name: str, name: str | None, name_option: str | None, no_wait: bool) -> None:
    """Keep a disk's files as they are now. NAME defaults to the disk's name and the time."""
    if name is not None and name_option is not None:
        raise click.UsageError("Give the snapshot's name once.")
    check = "devpodctl disk snapshots"
    with _copying(f"Taking a snapshot of {disk_name}", check) as report:
        taken = client().snapshot_disk(
            disk_name, name_option if name is None else name, wait=not no_wait, on_progress=report
        )
    if taken.state == "ready":
        lines = [
            f"Took the snapshot {taken.name}.",
            f"  To go back to it:  devpodctl disk restore {taken.name}",
        ]
    else:
        lines = [f"The snapshot {taken.name} is being taken. To check: {check}"]
    output.result(taken.json, *lines)


@disk.command()
@click.argument("disk_name", metavar="[DISK]", required=False, shell_complete=disk_names)
def snapshots(disk_name: str | None) -> None:
    """List your snapshots, or those of one disk."""
    none = f"There is no snapshot of {disk_name}." if disk_name else "You have no snapshots."
    advice = f"Take one with: devpodctl disk snapshot {disk_name or 'workspace'}"
    output.table(client().disk_snapshots(disk_name), f"{none} {advice}", whole="Note")


@disk.command()
@click.argument("name", metavar="SNAPSHOT", shell_complete=snapshot_names)
@click.option("--to", metavar="DISK", shell_complete=disk_names, help="A new disk, or another of yours.")
@no_wait_option
def restore(name: str, to: str | None, no_wait: bool) -> None:
    """Put a snapshot's files back on its disk, or on another.

    A disk that exists must not be in use, and what it holds now is kept as a snapshot.
    """
    hub = client()
    is_new = to is not None and _agree_to_new_disk(to, [each.name for each in hub.disks()])
    before = {each.name for each in hub.disk_snapshots()}
    with _copying(f"Restoring {name}", "devpodctl disk ls") as report:
        restored = hub.restore_snapshot(name, to=to, wait=not no_wait, on_progress=report)
    lines = [f"Restored {name} to the {'new ' * is_new}disk {restored.name}."]
    if restored.state != "copying" and not output.as_json:
        kept = (
            s for s in hub.disk_snapshots(restored.name) if s.origin == "restore" and s.name not in before
        )
        lines += [f"What it held before is in the snapshot {each.name}." for each in kept]
    _report_copy(restored, *lines)


def _agree_to_new_disk(name: str, known: list[str]) -> bool:
    """Whether `name` is a new disk's. A terminal is asked about one that looks like a slip."""
    from difflib import get_close_matches

    if name in known:
        return False
    if (close := get_close_matches(name, known, n=1)) and sys.stdin.isatty():
        confirm(f"You have a disk {close[0]}, but none named {name}. Make a new one?", yes=False)
    return True


@disk.command()
@disk_argument
@click.argument("new")
@no_wait_option
def clone(disk_name: str, new: str, no_wait: bool) -> None:
    """Copy a disk to a new one, named NEW."""
    with _copying(f"Copying {disk_name} to {new}", "devpodctl disk ls") as report:
        made = client().clone_disk(disk_name, new, wait=not no_wait, on_progress=report)
    _report_copy(made, f"Copied {disk_name} to the new disk {made.name}.")


def _removable(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return (snapshot_names if ctx.params.get("is_snapshot") else disk_names)(ctx, parameter, typed)


@disk.command()
@click.argument("name", shell_complete=_removable)
@click.option("--snapshot", "is_snapshot", is_flag=True, help="NAME is a snapshot.")
@click.option("--confirm", metavar="NAME", help="The name again, so that it is not asked for.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for the name.")
def rm(name: str, is_snapshot: bool, confirm: str | None, yes: bool) -> None:
    """Delete a disk or a snapshot, for good. A disk's snapshots stay."""
    hub, noun = client(), "snapshot" if is_snapshot else "disk"
    # Read first, so that nobody types the name of what is not there.
    try:
        (hub.disk_snapshot if is_snapshot else hub.disk)(name)
    except DevPodError as error:
        if error.reason == "no_such_disk" and any(each.name == name for each in hub.disk_snapshots()):
            raise DevPodError(f"{name} is a snapshot, not a disk. Add --snapshot.", error.reason) from None
        raise
    if confirm is None and not yes:
        confirm = _ask_for_name(f"This deletes the {noun} {name} and all its files, for good.")
    if confirm is not None and confirm != name:
        raise DevPodError(f"That is not the {noun}'s name, {name}. Nothing was removed.", "not_confirmed")
    (hub.remove_snapshot if is_snapshot else hub.remove_disk)(name, confirm=name)
    output.result({"removed": name, "kind": noun}, f"Removed the {noun} {name}.")


@disk.command()
def shared() -> None:
    """List /shared and your groups' volumes, and where you can write."""
    output.table(client().shared_volumes(), "This hub gives you no shared volume.")


@disk.command()
def quota() -> None:
    """Show what your disks and snapshots take of your storage quota."""
    storage = client().storage()
    no_limit = f"Your disks and snapshots take {formats.size(storage.used_bytes)}. You have no storage quota."
    output.result(storage.json, *([each.summary() for each in storage.quotas] or [no_limit]))


def _ask_for_name(consequence: str) -> str:
    output.if_interrupted("\nNothing was removed.")
    click.echo(f"{printable(consequence)}\nType its name to go on: ", err=True, nl=False)
    typed = sys.stdin.buffer.readline(1024)
    if not (typed and sys.stdin.isatty()):
        say("")
    if not typed:
        raise click.UsageError("No name was typed, so nothing was removed. In a script, add --confirm NAME.")
    output.if_interrupted("")
    return typed.decode(errors="replace").strip()


@contextmanager
def _copying(stage: str, check: str) -> Iterator[Callable[[Disk | DiskSnapshot], None]]:
    with terminal.progress() as show:

        def report(copy: Disk | DiskSnapshot) -> None:
            output.if_interrupted(f"The hub goes on with it. To check: {check}")
            show(f"{stage}\t{copy.message or ''}", "(Ctrl-C leaves it running)")

        yield report


def _report_copy(made: Disk, *done: str) -> None:
    if made.state == "copying":
        output.result(made.json, f"The disk {made.name} is being filled. To check: devpodctl disk ls")
    else:
        output.result(made.json, *done, *_how_to_use(made))


def _how_to_use(made: Disk) -> list[str]:
    return [f"  To work on it:  devpodctl up --disk {made.name}"] if made.kind == "named" else []
