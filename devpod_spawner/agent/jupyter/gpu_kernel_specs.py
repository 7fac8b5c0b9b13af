"""Listing the GPU kernels that the hub offers to this pod, where JupyterLab and editors look for kernels."""

import json
import shutil
import sys
from collections.abc import Mapping
from typing import NamedTuple

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.jupyter.choice import PROVIDED_SPEC, SINGLEUSER
from devpod_spawner.agent.jupyter.image_python import interpreter_of


class Offer(NamedTuple):
    """A GPU kernel. With no `release_after`, it keeps its GPUs while it is idle."""

    name: str
    gpu: str
    title: str
    release_after: float | None


def offers(environment: Mapping[str, str]) -> list[Offer]:
    given = json.loads(environment.get("DEVPOD_KERNELS") or '{"kernels": []}')
    return [
        Offer(each["name"], each["gpu"], each["title"], given["release_after"]) for each in given["kernels"]
    ]


def agent_on(kernel: list[str]) -> list[str]:
    """The agent on a kernel's Python and with its packages, of which it needs pyzmq."""
    return [kernel[0], str(paths.ROOT / "agent")]


def add_to_jupyter_path(environment: dict[str, str]) -> None:
    """The specs are not in home, which the user's pods with GPUs share."""
    shutil.rmtree(paths.GPU_KERNELS, ignore_errors=True)  # the container may have run before
    if offers(environment):
        folders = filter(None, (environment.get("JUPYTER_PATH"), str(paths.GPU_KERNELS)))
        environment["JUPYTER_PATH"] = ":".join(folders)


def write_specs(environment: Mapping[str, str]) -> None:
    """Call it once the pod's server and kernel are chosen."""
    kernel = _own_kernel(environment)
    for offer in offers(environment):
        spec = {
            "argv": [*agent_on(kernel), "kernel-relay", offer.name, "{connection_file}", *kernel],
            "display_name": f"Python · {offer.title}",
            "language": "python",
            "interrupt_mode": "message",
            "metadata": {"debugger": False, "devpod": {"gpu": offer.gpu}},
        }
        replace_file(paths.GPU_KERNELS / "kernels" / offer.name / "kernel.json", json.dumps(spec))


def _own_kernel(environment: Mapping[str, str]) -> list[str]:
    """The command of the pod's plain Python kernel, without its connection file."""
    if PROVIDED_SPEC.exists():
        return list(json.loads(PROVIDED_SPEC.read_bytes())["argv"][:-2])
    script = shutil.which(SINGLEUSER, path=environment["PATH"])
    return [(script and interpreter_of(script)) or sys.executable, "-m", "ipykernel_launcher"]
