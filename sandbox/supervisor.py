"""Runs inside the sandbox's namespaces, and starts and stops its programs on command."""

import os
import resource
import socket
import sys
import threading
from collections.abc import Callable

from sandbox import control, relay
from sandbox.cluster.autoscaler import Autoscaler
from sandbox.cluster.control_plane import ControlPlane
from sandbox.cluster.startup import start_cluster
from sandbox.console import say
from sandbox.errors import SandboxError
from sandbox.host.tools import install_tools
from sandbox.hub import Hub
from sandbox.kubectl import NAMESPACE, Kubectl
from sandbox.layout import Layout
from sandbox.ports import Ports
from sandbox.programs import Programs, python_module
from sandbox.sweeper import require_own_namespace


def main(layout: Layout, listeners: list[socket.socket]) -> None:
    require_own_namespace()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 20), most))
    for listener in listeners:
        threading.Thread(target=relay.serve, args=(listener,), daemon=True).start()
    ports = Ports(*(listener.getsockname()[1] for listener in listeners))
    tools = install_tools()
    programs = Programs(layout)
    control_plane = ControlPlane(layout, programs, ports.kubernetes)
    autoscaler = Autoscaler(layout, tools, programs)
    hub = Hub(layout, programs, ports)

    def start() -> None:
        start_cluster(layout, tools, programs, control_plane)
        Kubectl(tools.clients, layout.kubeconfig).create_hub_namespace(NAMESPACE, hub.kubeconfig)
        state = layout.private / "github.json"
        programs.start(
            "github", *python_module("sandbox.github"), f"--port={ports.github}", f"--state={state}"
        )

    commands: dict[str, Callable[..., object]] = {
        "start": start,
        "restart_hub": hub.restart,
        "start_autoscaler": autoscaler.start,
        "stop_autoscaler": autoscaler.stop,
        "stop_hub": hub.stop,
        "start_api_server": control_plane.start_api_server,
        "stop_api_server": control_plane.stop_api_server,
    }
    control.serve(layout.control_socket, commands)
    threading.Thread(target=_wait_for_keeper, args=(programs,), daemon=True).start()
    try:
        programs.wait_for_failure()
    except SandboxError as error:
        say(str(error))
    # An exec ends our threads, so that none starts a program or answers a command meanwhile.
    os.execv(sys.executable, (*python_module("sandbox.sweeper"), layout.name))


def _wait_for_keeper(programs: Programs) -> None:
    os.read(0, 1)
    programs.fail("the keeper process was killed")


if __name__ == "__main__":
    main(Layout(sys.argv[1]), [socket.socket(fileno=int(number)) for number in sys.argv[2:]])
