"""share and unshare: showing a port or JupyterLab to another user."""

import click

from .. import formats
from ..errors import DevPodError
from ..names import command_for
from ..text import say
from . import output
from .common import Command, client, pod_names

_PORT = click.IntRange(1, 65535)


def _pod_and_user(words: tuple[str, ...]) -> tuple[str | None, str | None]:
    if len(words) > 2:
        raise click.UsageError("Give one USER, with the pod's NAME before it if need be.")
    name, user = (None, None, *words)[-2:]
    return name, user


@click.command(cls=Command)
@click.argument("words", nargs=-1, metavar="[[NAME] USER]", shell_complete=pod_names)
@click.option("--port", type=_PORT, metavar="N", help="Only this port, such as 7860 for Gradio.")
@click.option("--for", "duration", metavar="DURATION", help="Such as 90m or 2d. Default: usually 8h.")
def share(words: tuple[str, ...], port: int | None, duration: str | None) -> None:
    """Let a colleague into one port of your pod, or its JupyterLab.

    Without --port they get the whole JupyterLab, and can run code as you. A share ends early if the pod stops.
    With no USER, this lists what you have shared and what is shared with you.

    \b
      devpodctl share grace --port 7860 --for 2h
    """
    name, user = _pod_and_user(words)
    if user is None:
        if port or duration:
            raise click.UsageError("Name the USER to share it with.")
        none = "Nothing is shared. To show an app: devpodctl share USER --port 7860"
        output.table(client().shares(), none, whole="Link")
        return
    made = client().share(user, name, port=port, duration=duration)
    if not made.port:
        say(
            f"Note: {made.user} can now run code as you: read and change all your disks, read your secrets, and "
            "start and stop your pods and jobs. To show only an app, unshare and use --port."
        )
    output.result(
        made.json,
        f"{made.user} can open {made.what} of pod {made.pod} until {formats.local_time(made.expires_at)}:",
        f"  {made.url}",
        f"To end it sooner: {command_for('unshare', made.pod)} {made.user}",
    )


@click.command(cls=Command)
@click.argument("words", nargs=-1, metavar="[[NAME] USER]", shell_complete=pod_names)
@click.option("--port", type=_PORT, metavar="N", help="Only the shares of this port.")
def unshare(words: tuple[str, ...], port: int | None) -> None:
    """End shares at once, and cut their guests off.

    With no NAME it covers all your pods, and with no USER all your guests. A pod's NAME alone ends its shares.
    """
    (name, user), hub = _pod_and_user(words), client()
    ended = hub.unshare(user, name, port=port)
    if user and not (name or ended):
        ended = hub.unshare(None, user, port=port)
    if not ended and (words or port):
        raise DevPodError("You have given no such share. `devpodctl share` lists yours.", "no_such_share")
    lines = [f"{each.user} can no longer open {each.what} of pod {each.pod}." for each in ended]
    output.result([each.json for each in ended], *lines or ["You have shared nothing."])
    for pod in sorted({each.pod for each in ended if not each.port}):
        say(f"Note: What a guest started in pod {pod} runs on, and its token works, until you stop that pod.")
