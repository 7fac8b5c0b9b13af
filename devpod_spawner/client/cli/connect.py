"""The commands that connect to a pod: ssh, ssh-config, open, cp and forward."""

import os
import sys

import click

from ..names import DEFAULT_POD, host_of, pod_of, rank_of
from ..text import say
from . import output
from .common import Command, CommandWithTail, client, pod_argument, pod_names

rank_option = click.option(
    "--rank", type=click.IntRange(min=0), metavar="N", help="Which of several nodes (0)."
)
agent_option = click.option(
    "-A", "--forward-agent", is_flag=True, help="Lend the pod your SSH agent, as for git push."
)


@click.command(cls=CommandWithTail, options_metavar="[OPTIONS] [NAME] [-- COMMAND...]")
@click.argument("words", nargs=-1, metavar="", shell_complete=pod_names)
@click.option("-t", "--tty", is_flag=True, help="Give COMMAND a terminal.")
@click.option("-o", "--option", multiple=True, metavar="K=V", help="An ssh option, such as Compression=yes.")
@agent_option
@rank_option
def ssh(
    words: tuple[str, ...],
    rank: int | None,
    tty: bool,
    forward_agent: bool,
    option: tuple[str, ...],
    tail: list[str],
) -> int:
    """Open a shell in a dev pod or a job, or run a command there.

    NAME is a pod's name or a job's id. A COMMAND of one word is a line for the pod's shell.
    Several words arrive as you typed them. Your ~/.ssh/config is not read.

    \b
      devpodctl ssh -- python -c 'print("hello")'
      devpodctl ssh train -- 'nvidia-smi | head'
    """
    if len(words) > 1:
        raise click.UsageError("Put the command after --, as in: devpodctl ssh -- nvidia-smi")
    if output.as_json and not tail:
        raise click.UsageError("--json needs a command, as in: devpodctl ssh --json -- nvidia-smi")
    name = rank_of(words[0] if words else DEFAULT_POD, rank)
    options = ["-tt"] * tty + ["-A"] * forward_agent + [f"-o{each}" for each in option]
    output.if_interrupted(f"Pod {name} was not stopped. To check: devpodctl ls")
    return run_ssh(client().ssh_command(tail[0] if len(tail) == 1 else tail, pod=name, options=options))


def run_ssh(command: list[str]) -> int:
    """Become ssh, or with --json print what it did."""
    import subprocess

    if output.as_json:
        done = subprocess.run(command, capture_output=True, check=False)
        stdout, stderr = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        output.print_json({"exit_code": done.returncode, "stdout": stdout, "stderr": stderr})
        return done.returncode
    if sys.platform == "win32":  # there exec returns to the shell at once
        return subprocess.call(command)
    else:
        os.execv(command[0], command)


@click.command("ssh-config", cls=Command)
@click.option(
    "--print", "only_print", is_flag=True, help="Print a config for ssh -F, and leave ~/.ssh alone."
)
@click.option("--remove", is_flag=True, help="Take the Include out again.")
def ssh_config(only_print: bool, remove: bool) -> None:
    """Make `ssh devpod` work, for editors too.

    Adds one Include to ~/.ssh/config. It covers devpod and devpod-NAME, so new pods need nothing more.
    A running job is devpod-ID. Add _RANK to a name for one of several nodes.
    """
    from ..ssh import setup as ssh_setup
    from ..ssh.include import user_config_path

    if only_print and remove:
        raise click.UsageError("Give --print or --remove, not both.")
    if only_print:
        text = client().ssh_config()
        if output.as_json:
            output.print_json({"config": text})
        else:
            sys.stdout.buffer.write(os.fsencode(text))
        return
    paths = {"user_config": user_config_path(), "included": ssh_setup.included_config_path()}
    if remove:
        changed = ssh_setup.uninstall()
        line = (
            f"Removed the Include from {user_config_path()}."
            if changed
            else "There was no Include to remove."
        )
    else:
        changed = client().install_ssh_config()
        line = "SSH is set up. Connect with: ssh devpod (or ssh devpod-NAME)"
    output.result({**paths, "changed": changed}, line)


@click.command("open", cls=Command)
@click.argument(
    "app",
    type=click.Choice(["vscode", "cursor", "zed", "code", "jupyter", "tensorboard"], case_sensitive=False),
    metavar="APP",
)
@pod_argument
@click.option("--print", "only_print", is_flag=True, help="Only print the link.")
def open_app(app: str, name: str | None, only_print: bool) -> None:
    """Open a dev pod in vscode, cursor, zed, code, jupyter or tensorboard.

    The first three are editors on this machine, for which this also does what ssh-config does.
    code is VS Code in the browser, for an image that has code-server.
    """
    name, hub = name or DEFAULT_POD, client()
    output.if_interrupted(f"Pod {name} was not stopped. To check: devpodctl ls")
    opened = not only_print and hub.open(app, name)
    link = hub.link(app, name)
    if not only_print:
        say(f"Opening {app}." if opened else f"Nothing on this machine could open {app}. Its link is:")
    output.result({"url": link, "opened": opened, "ssh_host": host_of(name)}, link)


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, type=click.Path(readable=False), metavar="SOURCE...")
@click.argument("destination", type=click.Path(readable=False))
def cp(sources: tuple[str, ...], destination: str) -> None:
    """Copy files and folders to or from a dev pod.

    A path in the pod is :PATH, or NAME:PATH for a named pod. Relative ones start in your workspace.
    Modes and times are kept, and symbolic links are followed.

    \b
      devpodctl cp dataset/ :/data/
      devpodctl cp train:/outputs/model.pt .
    """
    output.if_interrupted("The copy was interrupted, so its last file may be incomplete.")
    client().copy(sources, destination, progress=not output.as_json)
    output.result({"sources": sources, "destination": destination})


@click.command(cls=Command)
@click.argument("words", nargs=-1, required=True, metavar="[NAME] PORT...", shell_complete=pod_names)
@rank_option
def forward(words: tuple[str, ...], rank: int | None) -> None:
    """Reach a dev pod's or a job's ports on localhost, until Ctrl-C.

    NAME is a pod's name or a job's id. PORT is a number, or LOCAL:REMOTE. It reconnects by itself, also
    after the pod is restarted.

    \b
      devpodctl forward 6006 8888
      devpodctl forward train 16006:6006
    """
    from ..ssh.forwarding import PORT, parse_ports

    name, ports = (DEFAULT_POD, words) if PORT.fullmatch(words[0]) else (pod_of(words[0]), words[1:])
    name = rank_of(name, rank)
    forwards, announced = parse_ports(ports), False

    def on_connect() -> None:
        nonlocal announced
        if announced:
            say("Connected again.")
            return
        announced = True
        lines = (f"http://127.0.0.1:{local} -> port {remote} of {name}" for local, remote in forwards)
        output.result([{"pod": name, **each._asdict()} for each in forwards], *lines)
        say("Forwarding until Ctrl-C.")

    output.if_interrupted(f"Stopped forwarding. {name} itself was not stopped.")
    client().forward(ports, pod=name, on_connect=on_connect)
