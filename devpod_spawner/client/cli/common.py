"""What commands share: `--json`, common options, completion and the client."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, MutableMapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from ..errors import DevPodError

if TYPE_CHECKING:
    from ..api import Client

Completer = Callable[[click.Context, click.Parameter, str], list[str]]
_COMPLETION_SECONDS = 2.0
_PLAIN_WORD = r"[A-Za-z0-9._-]+"


def _json_option() -> click.Option:
    # output.begin reads it from the arguments, so that usage errors can be JSON too.
    return click.Option(["--json"], is_flag=True, expose_value=False, help="Print JSON alone on stdout.")


def pairs(flag: str, settings: tuple[str, ...]) -> dict[str, str]:
    """Read the NAME=VALUE settings of a repeated flag."""
    found: dict[str, str] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or "://" in name:
            raise click.UsageError(f"{flag} takes NAME=VALUE.")
        if name in found:
            raise click.UsageError(f"{flag} {name} is given twice.")
        found[name] = value
    return found


class Command(click.Command):
    """A command that takes `--json`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(_json_option())


class CommandWithTail(Command):
    """A command that gets the words after `--`, untouched, as `tail`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        tail = args[cut + 1 :]
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["tail"] = tail
        return rest


class Group(click.Group):
    """A group of commands that takes `--json`."""

    command_class = Command

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(_json_option())


class LazyGroup(Group):
    """A group that loads the `COMMANDS` of the module with its name, once one is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._loaded())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self._loaded().get(cmd_name)

    def _loaded(self) -> MutableMapping[str, click.Command]:
        for command in import_module(f"{__package__}.{self.name}").COMMANDS:
            self.add_command(command)
        return self.commands


def client() -> Client:
    from ..api import Client

    return Client()


def completer(candidates: Callable[[Client], Iterable[str]]) -> Completer:
    def complete(_ctx: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        from ..api import Client

        try:
            words = list(candidates(Client(timeout=_COMPLETION_SECONDS)))
        except DevPodError:
            return []
        return [
            word
            for word in words
            if word.lower().startswith(typed.lower()) and re.fullmatch(_PLAIN_WORD, word)
        ]

    return complete


def limit_option(default: int, most: int = 10_000) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--limit",
        type=click.IntRange(1, most),
        default=default,
        metavar="N",
        help=f"At most N rows ({default}).",
    )


pod_names = completer(lambda client: (pod.name for pod in client.pods()))
pod_argument = click.argument("name", required=False, shell_complete=pod_names)
job_ids = completer(lambda client: (job.id for job in client.jobs()))
job_argument = click.argument("job_id", metavar="[JOB]", required=False, shell_complete=job_ids)
jobs_argument = click.argument("named", metavar="[JOB]...", nargs=-1, shell_complete=job_ids)
gpu_types = completer(lambda client: [*(gpu.name for gpu in client.gpus()), "cpu"])
gpu_option = click.option(
    "--gpu",
    metavar="TYPE[:COUNT]",
    shell_complete=gpu_types,
    help="Such as h100, h100:2, cpu, or a100,h100:2 for whichever comes first. See: devpodctl gpus",
)
cpu_option = click.option("--cpu", metavar="N", help="Cores. Default: the GPUs' share.")
memory_option = click.option("--memory", metavar="SIZE", help="Such as 64Gi. Default: the GPUs' share.")
image_option = click.option(
    "--image",
    metavar="NAME",
    shell_complete=completer(lambda client: (image.name for image in client.images())),
    help="A name, or where allowed a reference. See: devpodctl images",
)
profile_option = click.option("--profile", metavar="SLUG", help="One of the hub's profiles, if it has any.")
profile_choices_option = click.option(
    "--profile-option",
    "profile_options",
    multiple=True,
    metavar="K=V",
    callback=lambda _, __, settings: pairs("--profile-option", settings) or None,
    help="A choice for one of the profile's options.",
)
duration_option = click.option(
    "--for", "duration", metavar="DURATION", help="Stop after this long: 90m, 1h30m, 0.25h, 2d."
)
at_option = click.option(
    "--at", metavar="TIME", help='Book the GPUs for this time, in your zone: "2027-01-12 09:00".'
)
priority_option = click.option(
    "--priority",
    metavar="CLASS",
    shell_complete=completer(lambda client: client.limits().priorities),
    help="A priority class. See: devpodctl usage",
)
by_option = click.option("--by", required=True, metavar="DURATION", help="Such as 90m, 1h30m, 0.25h or 2d.")
since_option = click.option(
    "--since", metavar="TIME", help='From 2027-01-12, "2027-01-12 09:00", or 30d ago.'
)
until_option = click.option("--until", metavar="TIME", help="Up to this time, or to the start of this date.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Print the manifests and change nothing.")
