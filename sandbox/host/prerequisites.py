"""What the embedded cluster needs from this machine, checked before anything is installed."""

import os
import shutil
import subprocess
import sys

from sandbox.cluster import cgroups
from sandbox.console import say
from sandbox.errors import SandboxError
from sandbox.host.tools import HOST_PACKAGES
from sandbox.layout import CACHE, HOME
from sandbox.process import CONTAINED

_FIRST_START_GB = 14
_EXPLAINED = "DEVPOD_SANDBOX_EXPLAINED"


def check() -> None:
    if os.geteuid() != 0:
        raise SandboxError(
            "The embedded cluster needs root. Use ./scripts/demo or ./scripts/test, which ask sudo."
        )
    for program in ("setpriv", "unshare", "mount"):
        if not shutil.which(program):
            raise SandboxError(f"Missing {program}: install util-linux and try again.")
    if subprocess.run((*CONTAINED, "--net", "true"), capture_output=True).returncode:
        raise SandboxError("Root may not create namespaces here: leave this container, or use --kubeconfig.")
    cgroups.check()
    if _is_first_start():
        HOME.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(HOME).free / 1e9
        if free < _FIRST_START_GB:
            raise SandboxError(f"{HOME} has {free:.1f} GB free and needs {_FIRST_START_GB}: make room there.")


def explain(*more_packages: str) -> None:
    """Say what a first start installs, and why as root. Call it before sudo; the rerun says nothing twice."""
    if sys.platform == "linux" and _is_first_start() and _EXPLAINED not in os.environ:
        os.environ[_EXPLAINED] = "1"
        say(
            "The first start takes a few minutes. It runs as root to make namespaces, mounts and cgroups\n"
            "for a real Kubernetes cluster, and it installs:\n"
            f"  with apt, where missing: {', '.join((*HOST_PACKAGES, *more_packages))}\n"
            f"  under {HOME}: Kubernetes, containerd, buildah, the hub's proxy and the images"
        )


def _is_first_start() -> bool:
    return not (CACHE / "node-templates").exists()
