"""The command tree, and the one place where failures become messages and exit codes."""

import os
import sys

import click

from ... import __version__
from ..errors import DevPodError, cause_of
from ..text import printable
from . import (
    account,
    connect,
    disks,
    doctor,
    keys,
    notify,
    output,
    pods,
    queue,
    resize,
    secrets,
    shares,
    sync,
    top,
)
from .common import Group
from .jobs import handling, submit
from .jobs.shell import shell as borrow_shell

SECTIONS: dict[str, list[click.Command]] = {
    "Dev pods": [
        pods.up,
        pods.ls,
        pods.down,
        pods.rm,
        resize.resize,
        pods.extend,
        pods.keep,
        pods.gpus,
        pods.images,
        disks.disk,
    ],
    "Connect": [
        connect.ssh,
        borrow_shell,
        connect.open_app,
        sync.sync,
        sync.execute,
        connect.cp,
        connect.forward,
        shares.share,
        shares.unshare,
        connect.ssh_config,
        keys.keys,
    ],
    "Jobs": [
        submit.run,
        handling.jobs,
        handling.logs,
        handling.wait,
        handling.cancel,
        handling.fetch,
        handling.clean,
        submit.rerun,
        submit.launchers,
        notify.notify,
    ],
    "Sharing": [
        top.top,
        queue.queue,
        queue.usage,
        queue.history,
        queue.notices,
        queue.board,
        queue.admin,
    ],
    "Account": [account.login, account.logout, account.whoami, account.config, secrets.secret, doctor.doctor],
}
# What these print is another program's output, to which no announcement is added.
_PASS_OUTPUT_ON = {"ssh", "exec", "shell", "cp", "logs"}
_COMPLETE_VARIABLE = "_DEVPODCTL_COMPLETE"


class Root(Group):
    """The top group, whose help lists the commands by section."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(80)) for each in commands])


def _print_completion(ctx: click.Context, _option: click.Parameter, shell: str | None) -> None:
    if shell and not ctx.resilient_parsing:
        from click.shell_completion import shell_complete

        ctx.exit(shell_complete(ctx.command, {}, "devpodctl", _COMPLETE_VARIABLE, f"{shell}_source"))


@click.group(
    cls=Root,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="devpodctl %(version)s")
@click.option(
    "--completion",
    type=click.Choice(["bash", "zsh", "fish", "powershell"]),
    metavar="SHELL",
    callback=_print_completion,
    expose_value=False,
    help="Print the completion script for bash, zsh, fish or powershell.",
)
def devpodctl() -> None:
    """GPU dev pods, SSH and training jobs on your JupyterHub.

    \b
      devpodctl login https://hub.example.org
      devpodctl up --gpu h100
      devpodctl open vscode
    """


def run(arguments: list[str]) -> int:
    output.begin(arguments)
    is_for_a_person = sys.stdout.isatty() and sys.stderr.isatty() and not output.as_json
    if not is_for_a_person or not _PASS_OUTPUT_ON.isdisjoint(arguments[:1]):
        return _run(arguments)
    from .announcements import shown_afterwards

    with shown_afterwards(again=arguments[:1] == ["notices"]):
        return _run(arguments)


def _run(arguments: list[str]) -> int:
    try:
        code = devpodctl.main(
            arguments,
            prog_name="devpodctl",
            complete_var=_COMPLETE_VARIABLE,
            standalone_mode=False,
            windows_expand_args=False,
        )
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        return 2
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "devpodctl"
        output.failure(printable(error.format_message()), "bad_usage", hint=f"See: {command} --help")
        return 2
    except DevPodError as error:
        output.failure(error.message, error.reason)
        return 2 if error.reason == "bad_usage" else 1
    except (click.Abort, KeyboardInterrupt):
        output.interrupted()
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains at exit
        return 1
    except OSError as error:
        output.failure(f"{error.filename or 'This machine'}: {cause_of(error)}.", "local_file")
        return 1
    return code or 0
