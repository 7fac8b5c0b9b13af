"""docs/cli.md, from the commands' own help."""

import inspect
import textwrap

import click

from devpod_spawner.client.cli.app import SECTIONS, devpodctl
from manual.reference.markdown import blocks, code, prose, table


def parts() -> dict[str, object]:
    root = click.Context(devpodctl, info_name="devpodctl")
    sections = (
        blocks(f"## {title}", *(_command(command, root) for command in commands))
        for title, commands in SECTIONS.items()
    )
    return {"commands": blocks(*sections)}


def _command(command: click.Command, parent: click.Context) -> str:
    context = click.Context(command, parent=parent, info_name=command.name)
    usage = " ".join((context.command_path, *command.collect_usage_pieces(context)))
    options = (
        _option(each, context)
        for each in command.params
        if isinstance(each, click.Option) and not each.hidden and "--json" not in each.opts
    )
    inner = []
    if isinstance(command, click.Group):
        inner = [command.get_command(context, name) for name in command.list_commands(context)]
    return blocks(
        f"### {context.command_path.removeprefix('devpodctl ')}",
        f"```text\n{usage.strip()}\n```",
        *map(_paragraph, inspect.cleandoc(command.help or "").split("\n\n")),
        table(("Option", "Meaning"), options),
        *(_command(each, context) for each in inner if each and not each.hidden),
    )


def _option(option: click.Option, context: click.Context) -> tuple[str, str]:
    flags = ", ".join((*option.opts, *option.secondary_opts))
    value = "" if option.is_flag else f" {option.make_metavar(context)}"
    limit = getattr(option.type, "max", None)
    facts = (option.help, option.required and "Required.", limit and f"Up to {limit:,}.")
    return code(flags + value), prose(" ".join(map(str, filter(None, facts))))


def _paragraph(text: str) -> str:
    if text.startswith("\b\n"):  # click's mark for lines that it must not wrap
        return f"```text\n{textwrap.dedent(text[2:])}\n```"
    return prose(" ".join(text.split()))
