"""./scripts/demo: the commands that start, stop and use the demo."""

import argparse
import os
import shlex
import signal
import sys
from pathlib import Path

from sandbox import accounts
from sandbox.access import Access
from sandbox.console import say, step
from sandbox.control import NotRunning
from sandbox.embedded import Embedded
from sandbox.errors import SandboxError
from sandbox.external import commands as external
from sandbox.host import linux, prerequisites
from sandbox.host.root import become_root
from sandbox.layout import REPO
from sandbox.ports import DEFAULT_PORT, Ports
from sandbox.services.registry_client import push_archive

_COMMANDS = {
    "stop": "stop the demo; disks and the hub's data stay",
    "reset": "stop the demo and wipe its disks and data",
    "env": "print shell exports that act as USER",
    "restart-hub": "kill the hub as a crash would, and start it again",
    "images": "rebuild the images that changed, and load them into the nodes",
    "slow-cloud": "restart the hub with disks that bind late and GPU nodes that join on demand",
    "push": "put an image from `docker save` into the demo's registry",
}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./scripts/demo",
        description="Run devpod-spawner on real Kubernetes, with simulated GPUs and a stand-in GitHub. "
        "With no command, set up everything and start it; Ctrl-C stops it.",
    )
    set_help = "an extra Python config file for the hub"
    parser.add_argument("--detach", action="store_true", help="keep running in the background")
    parser.add_argument("--set", type=Path, metavar="FILE", help=set_help)
    parser.add_argument("--port", type=_port, default=DEFAULT_PORT, help="the first of three (%(default)s)")
    parser.add_argument(
        "--kubeconfig", type=Path, metavar="FILE", help="use this cluster, such as kind or k3s"
    )
    parser.add_argument("--registry", metavar="HOST/PATH", help="with --kubeconfig: where to push the images")
    parser.add_argument("--from", dest="folder", type=Path, default=Path.cwd(), help=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    subparsers = {
        name: commands.add_parser(name, help=text, description=text) for name, text in _COMMANDS.items()
    }
    subparsers["env"].add_argument("user", metavar="USER")
    subparsers["push"].add_argument("archive", type=Path, metavar="FILE")
    subparsers["push"].add_argument("name", metavar="NAME", help="such as docker.io/library/python:3.12")
    subparsers["restart-hub"].add_argument(
        "--set", type=Path, metavar="FILE", default=argparse.SUPPRESS, help=set_help
    )
    options = parser.parse_args(arguments)
    if options.registry and not options.kubeconfig:
        parser.error("--registry goes with --kubeconfig")
    if options.set and options.command not in (None, "restart-hub"):
        parser.error(f"--set does not go with {options.command}")
    for name in ("set", "kubeconfig", "archive"):
        if given := getattr(options, name, None):
            setattr(options, name, file := (options.folder / given).resolve())
            if not (file.is_file() or file == Path(os.devnull)):
                parser.error(f"{'push' if name == 'archive' else '--' + name}: {given} is not a file")
    return options


def run_embedded(options: argparse.Namespace) -> None:
    sandbox = Embedded(os.environ.get("DEVPOD_SANDBOX", "demo"))
    if options.command == "env":
        if not sandbox.is_running():
            raise NotRunning
        print_exports(sandbox.layout.client, options.user)
        return
    if options.command is None:
        prerequisites.explain()
    become_root()
    match options.command:
        case None:
            _start(sandbox, options)
        case "stop":
            sandbox.stop()
            say("The demo is stopped. Its disks and data are kept.")
        case "reset":
            sandbox.reset()
            say("The demo is stopped, and its disks and data are wiped.")
        case "restart-hub":
            with step("Restarting the hub"):
                sandbox.restart_hub(options.set)
        case "images":
            sandbox.update_images()
        case "slow-cloud":
            sandbox.start_autoscaler()
            with step("Restarting the hub"):
                sandbox.restart_hub(REPO / "sandbox/hub_config/slow_cloud.py")
            say("Try it as a new user: devpodctl up --gpu new-h100")
        case "push":
            with linux.visit_network(sandbox.process / "ns/net"), step(f"Pushing {options.name}"):
                push_archive(options.archive, options.name)


def run_external(options: argparse.Namespace) -> None:
    if options.command and not external.is_active():
        raise SandboxError("The demo is not in that cluster. Start it with ./scripts/demo --kubeconfig FILE.")
    match options.command:
        case None:
            external.start(
                options.kubeconfig,
                port=options.port,
                config_file=options.set,
                detach=options.detach,
                registry=options.registry,
            )
        case "env":
            external.require_running()
            print_exports(external.client_dir(), options.user)
        case "stop":
            external.stop()
            say("The demo is stopped. Its disks and data are kept.")
        case "reset":
            external.reset()
            say("The demo is stopped, and its disks and data are wiped.")
        case "restart-hub":
            external.restart_hub(options.set)
        case "images":
            raise SandboxError("In an existing cluster, the images are rebuilt at each start of the demo.")
        case "slow-cloud":
            raise SandboxError("The slow cloud is part of the sandbox's own cluster, not of an existing one.")
        case "push":
            raise SandboxError("An existing cluster pulls from its own registries. Push the image to one.")


def print_exports(client_dir: Path, user: str) -> None:
    login = accounts.log_in(Access.load(client_dir), user, client_dir / "users" / accounts.folder_name(user))
    for name, value in login.env.items():
        print(f"export {name}={shlex.quote(value)}")


def _start(sandbox: Embedded, options: argparse.Namespace) -> None:
    try:
        sandbox.start(Ports.starting_at(options.port))
        try:
            with step("Starting the hub"):
                sandbox.restart_hub(options.set)
        except SandboxError as error:
            if not sandbox.is_running():
                raise
            say(f"{error}\nThe cluster is still up: fix that and run ./scripts/demo restart-hub, or stop it.")
            if options.detach:
                sandbox.detach()
                sys.exit(1)
        else:
            _announce(sandbox, options.detach)
        if options.detach:
            sandbox.detach()
        else:
            sandbox.wait()
    except KeyboardInterrupt:
        with step("\nStopping"):
            sandbox.close()
        raise
    except SandboxError:
        sandbox.close()
        raise


def _announce(sandbox: Embedded, detached: bool) -> None:
    print(f"\nThe demo is running at {sandbox.access.url}/\n", flush=True)
    say(
        "  Sign in under any name; `admin` is the administrator. The GPUs and GitHub are simulated.\n"
        '  In a terminal:  eval "$(./scripts/demo env ada)"; devpodctl gpus\n'
        f"  Logs:           {sandbox.layout.logs}\n"
        f"  To stop:        {'./scripts/demo stop' if detached else 'Ctrl-C'}"
    )


def _port(text: str) -> int:
    if not (text.isdecimal() and 1024 <= int(text) <= 65533):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1024 to 65533")
    return int(text)


def main() -> None:
    options = parse(sys.argv[1:])
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)
    try:
        if options.kubeconfig or (external.is_active() and "DEVPOD_SANDBOX" not in os.environ):
            run_external(options)
        else:
            run_embedded(options)
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
