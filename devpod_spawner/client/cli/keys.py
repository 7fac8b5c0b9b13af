"""keys: the SSH keys that open your pods."""

import os
import sys

import click

from ..errors import DevPodError, cause_of
from ..text import read_utf8
from . import output
from .common import Group, client, completer


@click.group(cls=Group, invoke_without_command=True)
@click.pass_context
def keys(ctx: click.Context) -> None:
    """List, add and remove your SSH keys."""
    if not ctx.invoked_subcommand:
        ctx.invoke(ls)


@keys.command()
def ls() -> None:
    """List your keys, from GitHub and added here."""
    output.table(client().keys(), "You have no SSH keys. To have one made: devpodctl ssh-config")


# A pasted private key starts with dashes, and must not be echoed as an unknown option.
@keys.command(context_settings={"ignore_unknown_options": True})
@click.argument("key", type=click.Path(readable=False), metavar="FILE")
@click.option("--title", metavar="TEXT", help="A label for the list.")
def add(key: str, title: str | None) -> None:
    """Add a public key. It works at once.

    FILE is a .pub file, - for stdin, or the key's text.
    """
    from ..config import find_login
    from .account import prepare_ssh

    added = client().add_key(_read_key(key), title=title)
    output.result(added.json, f"Added key {added.id}: {added.fingerprint}")
    if (login := find_login()).source == "saved":
        prepare_ssh(login)


def _read_key(source: str) -> str:
    from ..ssh.keyfiles import MAX_KEY_BYTES, is_private

    if not os.path.exists(source) and (" AAAA" in source or is_private(source)):
        return source
    try:
        if source == "-":
            content = sys.stdin.buffer.read(MAX_KEY_BYTES + 1)
        else:
            with open(os.path.expanduser(source), "rb") as file:
                content = file.read(MAX_KEY_BYTES + 1)
    except OSError as error:
        raise DevPodError(f"Cannot read {source}: {cause_of(error)}.", "local_file") from error
    if len(content) > MAX_KEY_BYTES:
        raise DevPodError(f"{source} is too large to be a public key. Give one .pub file.", "bad_key")
    return read_utf8(content, "The key" if source == "-" else source, "bad_key")


# An id may start with a dash.
@keys.command(context_settings={"ignore_unknown_options": True})
@click.argument(
    "key_id", metavar="ID", shell_complete=completer(lambda client: (key.id for key in list(client.keys())))
)
def rm(key_id: str) -> None:
    """Remove a key, by its id or its fingerprint.

    Keys from GitHub are removed on GitHub.
    """
    client().remove_key(key_id)
    output.result({"removed": key_id}, f"Removed key {key_id}.")
