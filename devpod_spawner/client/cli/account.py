"""The commands for your account: login, logout, whoami and config."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

import click

from .. import formats
from ..errors import DevPodError
from ..text import read_utf8, say
from . import output
from .common import Command

if TYPE_CHECKING:
    from ..config import Login

_ASK = "-"
_MAX_TOKEN_BYTES = 4096
_TOKEN_SOURCES = {"environment": "from DEVPOD_TOKEN", "saved": "saved by login", "pod": "this pod's own"}


@click.command(cls=Command)
@click.argument("url", required=False)
@click.option(
    "--token",
    is_flag=False,
    flag_value=_ASK,
    metavar="[TOKEN]",
    help="Use an API token instead of a browser. With no value, it is read from a prompt or stdin.",
)
@click.option("--ca-file", metavar="FILE", help="Also trust this CA certificate (PEM) for this hub.")
@click.option("--no-browser", is_flag=True, help="Only print the page to open, on any device.")
@click.option(
    "--admin",
    is_flag=True,
    help="Add a login of 8 hours for the admin commands. Do not use it in a pod, where any code could read it.",
)
def login(url: str | None, token: str | None, ca_file: str | None, no_browser: bool, admin: bool) -> None:
    """Sign in to a hub.

    URL is the address of any of its pages. Leave it out to sign in to the current hub again.
    """
    from .. import accounts
    from ..config import Config
    from ..ssh import editors

    if admin and token is not None:
        raise click.UsageError(
            "Give --admin or --token, not both. A token has the rights that it was made with."
        )
    if not url and token and "://" in token:  # login --token URL
        url, token = token, _ASK
    if not url and not (url := os.environ.get("DEVPOD_URL")):
        if not (current := Config().current):
            raise click.UsageError("Give the hub's address, as in: devpodctl login https://hub.example.org")
        url = f"{current}hub/"

    def show_code(page: str, code: str) -> None:
        say(f"Open {page} and enter this code:\n\n    {code}\n\nWaiting for your approval.")
        if not no_browser:
            import threading

            # Some browsers' commands return only when the browser is closed.
            threading.Thread(target=editors.open_in_browser, args=(page,), daemon=True).start()

    token = _read_token() if token == _ASK else token
    new, user = accounts.sign_in(url, token, ca_file, show_code, admin=admin)
    lasts = f" for {formats.until(user.token_expires_at)}" if user.token_expires_at else ""
    rights = f", with admin rights{lasts}" if admin else ""
    output.result({"url": new.url, **user.json}, f"Signed in to {new.url} as {user.name}{rights}.")
    saved = Config().saved_login(new.url)
    prepare_ssh(saved, make_key=True)
    _warn_of_overrides(saved)
    if not output.as_json:
        say("Next: devpodctl admin" if admin else "Next: devpodctl gpus, then devpodctl up --gpu TYPE")


def _read_token() -> str:
    if sys.stdin.isatty():
        token = click.prompt("Token", hide_input=True, err=True)
    else:
        token = read_utf8(sys.stdin.buffer.readline(_MAX_TOKEN_BYTES), "The token")
    if not token.strip():
        raise click.UsageError("No token was given on stdin.")
    return str(token)


def prepare_ssh(login: Login, *, make_key: bool = False) -> None:
    """Refresh the SSH config. A failure is only reported, since the command has done its own work."""
    from ..ssh import setup as ssh_setup
    from ..transport.hub import Hub

    try:
        if make_key:
            ssh_setup.ensure_identities(Hub(login), say)
        ssh_setup.refresh(Hub(login), say)
    except DevPodError as error:
        say(f"SSH is not set up for this hub yet. {error.message}\nAfter that, run: devpodctl ssh-config")


def _warn_of_overrides(login: Login) -> None:
    from ..config import base_url

    if base_url(os.environ.get("DEVPOD_URL") or f"{login.url}hub/") != login.url:
        say("DEVPOD_URL is set to another hub, and wins until you unset it.")
    elif os.environ.get("DEVPOD_TOKEN", "").strip() not in ("", login.token):
        say("DEVPOD_TOKEN is set, and wins over the saved login until you unset it.")


@click.command(cls=Command)
@click.argument("url", required=False)
@click.option("--force", is_flag=True, help="Forget the login even if the hub cannot revoke it.")
def logout(url: str | None, force: bool) -> None:
    """Revoke the saved token and forget it.

    Pods and jobs keep running. URL picks a saved hub other than the current one.
    """
    from .. import accounts

    url, revoked = accounts.sign_out(url, force=force)
    outcome = "The token is revoked." if revoked else f"Its token still works: revoke it at {url}hub/token."
    output.result({"url": url, "revoked": revoked}, f"Signed out of {url}. {outcome}")


@click.command(cls=Command)
def whoami() -> None:
    """Show who you are signed in as, and where."""
    from ..api import Client
    from ..config import find_login

    login, user = find_login(), Client().whoami()
    expiry = f", expires in {formats.until(user.token_expires_at)}" if user.token_expires_at else ""
    output.result(
        {"url": login.url, **user.json},
        f"User    {user.name}{' (admin)' * user.admin}",
        f"Hub     {login.url}",
        f"Groups  {', '.join(user.groups) or 'none'}",
        f"Token   {_TOKEN_SOURCES[login.source]}{expiry}",
    )


def _saved_hubs(_ctx: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from ..config import Config

    try:
        names = [url.partition("://")[2] for url in Config().hubs]
    except DevPodError:
        return []
    return [name for name in names if name.startswith(typed)]


@click.command(cls=Command)
@click.option(
    "--hub", metavar="URL", shell_complete=_saved_hubs, help="Switch to a saved hub; part of its URL will do."
)
@click.option(
    "--auto-start/--no-auto-start", default=None, help="Whether connecting to a stopped pod starts it."
)
def config(hub: str | None, auto_start: bool | None) -> None:
    """Show your saved hubs and preferences, or change them."""
    from ..config import Config
    from ..files import config_dir

    saved = Config()
    if auto_start is not None:
        saved.auto_start = auto_start
        if not hub:
            saved.save()
    if hub:
        saved.current = saved.find_hub(hub)
        saved.save()
        prepare_ssh(saved.saved_login(saved.current))
        _warn_of_overrides(saved.saved_login(saved.current))
    hubs = [
        {"url": url, "user": each["user"], "current": url == saved.current}
        for url, each in saved.hubs.items()
    ]
    output.result(
        {"config_dir": config_dir(), "auto_start": saved.auto_start, "hubs": hubs},
        f"Folder      {config_dir()}",
        f"Auto-start  {'on' if saved.auto_start else 'off'}",
        *(
            f"Hub         {each['url']} as {each['user']}{' (current)' if each['current'] else ''}"
            for each in hubs
        ),
    )
