"""Local ports that lead into a pod, for as long as the caller wants."""

import re
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from ..errors import DevPodError, cause_of
from ..names import host_of
from ..programs import openssh
from ..transport.hub import Hub
from . import setup as ssh_setup
from .reconnecting import stay_connected

PORT = re.compile(r"(?:([0-9]+):)?([0-9]+)")
_CONNECTED = b"devpodctl-connected"


class Forward(NamedTuple):
    """A local port, and the port in the pod that it leads to."""

    local: int
    remote: int


def parse_ports(ports: Sequence[int | str]) -> list[Forward]:
    forwards = []
    for port in ports:
        match = PORT.fullmatch(str(port)[:20])
        forward = Forward(int(match[1] or match[2]), int(match[2])) if match else Forward(0, 0)
        if not all(0 < number < 65536 for number in forward):
            raise DevPodError(
                f"'{port}' is not PORT or LOCAL:REMOTE, with ports from 1 to 65535.", "bad_usage"
            )
        forwards.append(forward)
    if not forwards or len({forward.local for forward in forwards}) < len(forwards):
        raise DevPodError("Give at least one port, and each local port only once.", "bad_usage")
    return forwards


def check_free(forwards: list[Forward]) -> None:
    for local, remote in forwards:
        with socket.socket() as probe:
            if sys.platform != "win32":  # there it would let two programs share the port
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", local))
            except OSError as error:
                other = local + 10000 if local < 55536 else local - 10000
                message = (
                    f"Cannot listen on port {local}: {cause_of(error)}. Pick another, as in {other}:{remote}."
                )
                raise DevPodError(message, "port_in_use") from error


def keep_forwarding(
    hub: Hub, pod: str, forwards: list[Forward], on_connect: Callable[[], None], report: Callable[[str], None]
) -> NoReturn:
    def connect() -> None:
        check_free(forwards)
        _forward_once(hub, pod, forwards, on_connect, report)

    stay_connected(hub, pod, connect, report, work="Forwarding")


def _forward_once(
    hub: Hub, pod: str, forwards: list[Forward], on_connect: Callable[[], None], report: Callable[[str], None]
) -> None:
    config, _text = ssh_setup.write_config(hub, report)
    command = [openssh("ssh"), "-F", config, "-T", "-o", "ExitOnForwardFailure=yes"]
    command += ["-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=4"]
    for local, remote in forwards:
        command += ["-L", f"127.0.0.1:{local}:localhost:{remote}"]
    # cat ends with our pipe, so ssh frees the ports even if this process is killed.
    command += [host_of(pod), f"echo {_CONNECTED.decode()}; exec cat"]
    pipe, connected, last_words = subprocess.PIPE, False, ""
    environment = ssh_setup.environment(hub)
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment) as ssh:
        try:
            for line in ssh.stdout or ():
                if line.strip().endswith(_CONNECTED):
                    connected = True
                    on_connect()
                elif b"open failed" in line:
                    report("A connection was refused: nothing in the pod listens on that port yet.")
                elif not connected:
                    last_words = f"{last_words} {line.decode(errors='replace').strip()}"[-1000:]
        finally:
            ssh.terminate()
    if not connected:
        raise DevPodError(f"ssh could not connect:{last_words}", "ssh_failed")
