"""secret: variables and registry logins for pods and jobs."""

import click

from . import output
from .common import Group, client, completer
from .prompts import ask_for_a_secret

registry_option = click.option("--registry", is_flag=True, help="NAME is an image registry, such as ghcr.io.")


@click.group(cls=Group, invoke_without_command=True)
@click.pass_context
def secret(ctx: click.Context) -> None:
    """Keep tokens and registry logins for your pods and jobs."""
    if not ctx.invoked_subcommand:
        ctx.invoke(ls)


@secret.command()
def ls() -> None:
    """List your secrets. Values are never shown."""
    output.table(client().secrets(), "You have no secrets. Add one with: devpodctl secret set HF_TOKEN")


# click's own usage errors quote the words at fault, and here those may be the secret.
@secret.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, required=True, metavar="NAME[=VALUE]")
@registry_option
@click.option("--username", metavar="USER", help="Your name at the registry.")
def set_secret(words: tuple[str, ...], registry: bool, username: str | None) -> None:
    """Set a variable, or a registry's password.

    With no VALUE it is read from a prompt or stdin, which keeps it out of your shell's history.
    One final newline is dropped. Pipe binary data through base64.

    \b
      devpodctl secret set HF_TOKEN
      devpodctl secret set ghcr.io --registry --username ada
    """
    name, equals, value = words[0].partition("=")
    if len(words) + bool(equals) > 2:
        raise click.UsageError("Give one NAME and at most one VALUE.")
    if registry != bool(username):
        raise click.UsageError("--registry and --username go together.")
    hub = client()
    if not equals:
        value = (
            words[1] if len(words) > 1 else ask_for_a_secret("Password" if registry else f"Value of {name}")
        )
    if not value:
        raise click.UsageError("The value is empty. To remove a secret: devpodctl secret rm NAME")
    stored = hub.set_registry_login(name, username, value) if username else hub.set_secret(name, value)
    output.result(stored.json, f"Set {stored.name}. Pods and jobs that start from now on get it.")


@secret.command()
@click.argument("name", shell_complete=completer(lambda client: (each.name for each in client.secrets())))
@registry_option
def rm(name: str, registry: bool) -> None:
    """Remove a secret. What is running keeps it."""
    client().remove_secret(name, registry=registry)
    output.result({"removed": name}, f"Removed {name}.")
