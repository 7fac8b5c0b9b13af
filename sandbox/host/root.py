"""Becoming root."""

import os
import shutil
import signal
import sys

from sandbox.console import say
from sandbox.errors import SandboxError
from sandbox.host import linux

# What downloads depend on, and our own settings.
_KEPT = ("DEVPOD_", "PIP_", "SSL_CERT_", "Z2JH_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "NO_COLOR")


def as_root(*command: str, why: str) -> tuple[str, ...]:
    if os.geteuid() == 0:
        return command
    if not shutil.which("sudo"):
        raise SandboxError(f"Root is needed {why}, and there is no sudo: run this as root.")
    say(f"Asking sudo for root, which is needed {why}.")
    kept = ",".join(name for name in os.environ if name.upper().startswith(_KEPT))
    options = (f"--preserve-env={kept}",) if kept else ()  # by name: a proxy's URL may hold a password
    return ("sudo", *options, *command)


def become_root() -> None:
    """Run this same command again as root, unless it is that already."""
    if sys.platform != "linux":
        raise SandboxError(
            "The embedded cluster needs Linux. Give a cluster of your own with --kubeconfig FILE."
        )
    if os.geteuid() != 0:
        # -B: root must leave no bytecode in the checkout.
        again = (sys.executable, "-B", *sys.orig_argv[1:])
        os.execvp("sudo", as_root(*again, why="for the cluster's namespaces, mounts and cgroups"))
    os.umask(0o022)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if "SUDO_UID" in os.environ:
        linux.signal_when_parent_dies(signal.SIGTERM)  # sudo cannot pass on a SIGKILL
