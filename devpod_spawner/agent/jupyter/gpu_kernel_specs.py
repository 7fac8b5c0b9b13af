"""Listing the GPU kernels that the hub offers to this pod, where JupyterLab and editors look for kernels."""

import contextlib
import json
import shutil
import sys
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.jupyter.choice import PROVIDED_SPEC, SINGLEUSER
from devpod_spawner.agent.jupyter.image_python import interpreter_of
from devpod_spawner.agent.jupyter.user_kernels import UserKernel, user_kernels

# The command of the pod's own kernel, and the environment that the pod began with.
BASIS = paths.GPU_KERNELS / "basis"
SPECS = paths.GPU_KERNELS / "kernels"
# How soon a kernel that the user installs has its GPU kernels.
LOOK_SECONDS = 5
# These describe the dev pod, its Jupyter or a connection to it.
NOT_PASSED_ON = ("DEVPOD_", "JUPYTER", "JPY_", "SSH_", "PWD")
# A chip, for the launcher's cards.
LOGO = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 64 64" stroke="#2e7d32" stroke-width="3">
<path d="M21 3v58M32 3v58M43 3v58M3 21h58M3 32h58M3 43h58"/>
<rect x="12" y="12" width="40" height="40" rx="4" fill="#2e7d32"/>
<text x="32" y="38" text-anchor="middle" font-family="sans-serif" font-size="16" fill="white" stroke="none">GPU</text>
</svg>"""


class Offer(NamedTuple):
    """A GPU kernel. With no `release_after`, it keeps its GPUs while it is idle."""

    name: str
    gpu: str
    title: str
    release_after: float | None
    runs: UserKernel | None = None
    """The user's kernel that it runs, in place of the pod's own."""


def offers(environment: Mapping[str, str]) -> list[Offer]:
    given = json.loads(environment.get("DEVPOD_KERNELS") or '{"kernels": []}')
    return [
        Offer(each["name"], each["gpu"], each["title"], given["release_after"]) for each in given["kernels"]
    ]


def _with_user_kernels(environment: Mapping[str, str]) -> list[Offer]:
    plain = offers(environment)
    # supplied/run-notebook.py reads these names too.
    return plain + [
        offer._replace(name=f"{offer.name}-in-{kernel.name}", runs=kernel)
        for kernel in user_kernels(environment)
        for offer in plain
    ]


def find_offer(name: str) -> Offer | None:
    listed = _with_user_kernels(json.loads(BASIS.read_bytes())["environment"]) if BASIS.exists() else []
    return next((each for each in listed if each.name == name), None)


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
    if not offers(environment):
        return
    kernel = _own_kernel(environment)
    replace_file(BASIS, json.dumps({"kernel": kernel, "environment": dict(environment)}))
    _list(written := _with_user_kernels(environment), kernel)
    threading.Thread(target=_follow_user_kernels, args=(environment, kernel, written), daemon=True).start()


def _follow_user_kernels(environment: Mapping[str, str], kernel: list[str], written: list[Offer]) -> None:
    while True:
        time.sleep(LOOK_SECONDS)
        with contextlib.suppress(OSError):
            if (found := _with_user_kernels(environment)) != written:
                _list(found, kernel)
                written = found


def _list(on_offer: list[Offer], kernel: list[str]) -> None:
    for gone in set(SPECS.glob("*")) - {SPECS / offer.name for offer in on_offer}:
        shutil.rmtree(gone)
    for offer in on_offer:
        spec = {
            # VS Code rewrites a command that has `-m ipykernel_launcher` in it, so that is in BASIS.
            "argv": [*agent_on(kernel), "kernel-relay", offer.name, "{connection_file}"],
            "display_name": f"{offer.runs.title if offer.runs else 'Python'} · {offer.title}",
            "language": "python",
            "interrupt_mode": "message",
            "metadata": {"debugger": False, "devpod": {"gpu": offer.gpu}},
        }
        folder = SPECS / offer.name
        replace_file(folder / "logo-svg.svg", LOGO)
        replace_file(folder / "kernel.json", json.dumps(spec))


def read_basis(environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The kernel's command, and what a profile or an editor has set in `environment`. A job has the rest already."""
    basis = json.loads(BASIS.read_bytes())
    return basis["kernel"], {
        name: value
        for name, value in environment.items()
        if value != basis["environment"].get(name) and not name.startswith(NOT_PASSED_ON)
    }


def _own_kernel(environment: Mapping[str, str]) -> list[str]:
    """The command of the pod's plain Python kernel, without its connection file."""
    if PROVIDED_SPEC.exists():
        return list(json.loads(PROVIDED_SPEC.read_bytes())["argv"][:-2])
    script = shutil.which(SINGLEUSER, path=environment["PATH"])
    return [(script and interpreter_of(script)) or sys.executable, "-m", "ipykernel_launcher"]
