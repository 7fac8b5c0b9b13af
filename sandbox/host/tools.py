"""The programs that the sandbox runs, and their versions."""

import os
import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sandbox.host import apt
from sandbox.host.conda import ensure_prefix
from sandbox.host.environments import LAZY_GC
from sandbox.layout import CACHE, REPO

CLIENT_PACKAGES = ("kubernetes-client=1.34", "kubernetes-helm=4")
SERVER_PACKAGES = (
    "kubernetes-server=1.34",
    "kubernetes-node=1.34",
    "etcd=3",
    "coredns=1",
    "cni-plugins=1",
    "runc=1",
    "buildah=1",
    "configurable-http-proxy=5",
)
HOST_PACKAGES = {
    "debian-archive-keyring": "/usr/share/keyrings/debian-archive-keyring.gpg",
    "iproute2": "ip",
    "iptables": "iptables",
    "libnftables1": f"/usr/lib/{platform.machine()}-linux-gnu/libnftables.so.1",
    "mmdebstrap": "mmdebstrap",
    "openssh-client": "ssh-keygen",
}
# For tests. The whole browser would build a window for each page, at three times the cost.
CHROMIUM = "chromium-headless-shell"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Tools:
    """Where the installed programs are."""

    clients: Path
    servers: Path
    containerd: Path
    pause: Path
    registry: Path

    @property
    def cni(self) -> Path:
        return self.servers / "lib/cni"

    @property
    def path(self) -> str:
        folders = (self.clients, self.servers / "bin", self.containerd.parent, SYSTEM_PATH)
        return os.pathsep.join(map(str, folders))

    @property
    def env(self) -> dict[str, str]:
        """The environment for what runs in the sandbox, without the caller's proxies and credentials."""
        return {
            "PATH": self.path,
            "LANG": "C.UTF-8",
            # Root must leave no files in a user's checkout, though every library is then compiled again.
            **({"PYTHONPYCACHEPREFIX": str(CACHE / "bytecode")} if REPO.stat().st_uid else {}),
            "PYTHONUNBUFFERED": "1",
            **({LAZY_GC: "1"} if LAZY_GC in os.environ else {}),
        }


def client_tools(cache_folder: Path) -> Path:
    """The folder that holds kubectl and helm."""
    return ensure_prefix(cache_folder, "clients", CLIENT_PACKAGES) / "bin"


@cache
def install_tools() -> Tools:
    apt.ensure_installed(HOST_PACKAGES)
    return Tools(
        clients=client_tools(CACHE),
        servers=ensure_prefix(CACHE, "servers", SERVER_PACKAGES),
        containerd=apt.unpacked_program("containerd"),
        pause=apt.unpacked_program("catatonit"),
        registry=apt.unpacked_program("docker-registry"),
    )
