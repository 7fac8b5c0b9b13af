"""Keeping a user out of the hub, and letting them back in."""

from __future__ import annotations

import click

from . import output
from .admin_actions import ask_reason, reason_option
from .common import Command, client

user_argument = click.argument("user")


@click.command(cls=Command)
@user_argument
@reason_option
def block(user: str, reason: str | None) -> None:
    """Refuse a user's sign-ins, tokens and keys. What runs goes on."""
    client().admin.block(user, reason=ask_reason(reason))
    output.result(
        {"action": "block", "target": user},
        f"Blocked {user}. What waits is held, and what runs goes on: `devpodctl admin offboard` ends it.",
    )


@click.command(cls=Command)
@user_argument
@reason_option
def unblock(user: str, reason: str | None) -> None:
    """Lift a block or an offboarding."""
    client().admin.unblock(user, reason=ask_reason(reason))
    output.result({"action": "unblock", "target": user}, f"Unblocked {user}.")


@click.command(cls=Command)
@user_argument
@reason_option
def undelete(user: str, reason: str | None) -> None:
    """Bring back a deleted user, with their disks, keys and secrets."""
    client().admin.undelete(user, reason=ask_reason(reason))
    output.result({"action": "undelete", "target": user}, f"{user} is back, and can sign in.")


@click.command(cls=Command)
def blocked() -> None:
    """List those who are blocked, have left, must sign in, or were deleted."""
    output.table(client().admin.blocked(), "Nobody is kept out.")


COMMANDS = [block, unblock, blocked, undelete]
