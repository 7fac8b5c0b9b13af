"""The commands of a GPU kernel's two processes. Each finds pyzmq before it imports the rest."""

import json
import os
import sys

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.report import CannotStart
from devpod_spawner.agent.jupyter.bundled import bundled_jupyter
from devpod_spawner.agent.jupyter.choice import KERNEL_SCRIPT, unpack_kernel
from devpod_spawner.agent.jupyter.gpu_kernel_specs import agent_on, find_offer, read_basis


def run_relay(name: str, connection_file: str) -> int:
    if not (offer := find_offer(name)):
        raise CannotStart(f"This pod is offered no kernel {name}. Choose another, in a dev pod with no GPU.")
    kernel, variables = read_basis(os.environ)
    _use_bundled_libraries(kernel)
    from devpod_spawner.agent.gpu_kernels.relay import Relay

    variables |= offer.runs.variables_in(os.environ) if offer.runs else {}
    command = [*agent_on(kernel), "kernel-host", "{port}", *kernel]
    return Relay(offer, connection_file, command, variables).run()


def run_host(port: int, kernel: list[str]) -> int:
    if str(KERNEL_SCRIPT) in kernel:
        with bundled_jupyter() as bundled:
            unpack_kernel(bundled)
    _use_bundled_libraries(kernel)
    from devpod_spawner.agent.gpu_kernels.host import Host

    return Host(port, kernel).run()


def _use_bundled_libraries(kernel: list[str]) -> None:
    if str(KERNEL_SCRIPT) in kernel:
        sys.path[1:1] = json.loads(paths.KERNEL_FOLDERS.read_bytes())
