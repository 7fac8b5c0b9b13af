"""notify: where you are told of your jobs and pods."""

import click

from ..errors import DevPodError
from ..text import say
from . import output
from .common import Group, client, completer
from .prompts import ask_for_a_secret

_NONE_YET = "You are told nowhere yet. Add an address with: devpodctl notify add"
_names = completer(lambda client: (each.name for each in client.notify_targets()))


@click.group(cls=Group, invoke_without_command=True)
@click.pass_context
def notify(ctx: click.Context) -> None:
    """Be told of your jobs and pods, by e-mail, Slack or the like."""
    if not ctx.invoked_subcommand:
        ctx.invoke(ls)


@notify.command()
def ls() -> None:
    """List where you are told. URLs are never shown."""
    hub = client()
    targets = hub.notify_targets()
    if targets or output.as_json:
        output.table(targets, "", whole="Note")
    elif services := hub.notify_services():
        say("\n  ".join([_NONE_YET, *(f"{each.title}: {each.example}" for each in services)]))
    else:
        say("This hub sends no notices out. Its operator can set DevPod.notify.")


# click's own usage errors quote the words at fault, and here those may be the secret.
@notify.command()
@click.argument("words", nargs=-1, metavar="[ADDRESS]")
@click.option(
    "--when",
    multiple=True,
    metavar="WHEN",
    help="Any of start, end, fail, pod and warning, or never. Default: end,pod.",
)
@click.option("--name", help="Default: that of its service.")
def add(words: tuple[str, ...], when: tuple[str, ...], name: str | None) -> None:
    """Add an e-mail address or a webhook's URL, or change --when for one that you have.

    With no ADDRESS it is read from a prompt or stdin, which keeps a URL out of your shell's history.

    \b
      devpodctl notify add ada@example.org
      devpodctl notify add --when fail < slack-webhook.txt
      devpodctl notify add slack --when end,pod,warning
    """
    if len(words) > 1:
        raise click.UsageError("Give one ADDRESS. A URL with & in it needs quotes.")
    hub = client()
    address = words[0] if words else ask_for_a_secret("E-mail address or webhook URL")
    if when and not name and any(each.name == address for each in hub.notify_targets()):
        target = hub.change_notify_target(address, when=when)
    else:
        target = hub.add_notify_target(address, when=when or None, name=name)
    told = f"at: {', '.join(target.when)}" if target.when else "only of jobs with --notify"
    advice = f"Try it with: devpodctl notify test {target.name}"
    output.result(target.json, f"{target.name} ({target.to}) is told {told}. {advice}")


@notify.command()
@click.argument("name", shell_complete=_names)
def rm(name: str) -> None:
    """Remove an address, by its name in the list."""
    client().remove_notify_target(name)
    output.result({"removed": name}, f"Removed {name}.")


@notify.command()
@click.argument("name", required=False, shell_complete=_names)
def test(name: str | None) -> None:
    """Send a test notice to one address, or to all."""
    hub = client()
    if not (names := [name] if name else [each.name for each in hub.notify_targets()]):
        raise DevPodError(_NONE_YET, "no_such_target")
    tests = [hub.test_notify_target(each) for each in names]
    output.result([each.json for each in tests], *(f"Sent to {each.name}." for each in tests if each.sent))
    if failed := [f"Not sent to {each.name}. {each.problem}" for each in tests if not each.sent]:
        raise DevPodError("\n".join(failed), "not_sent")
