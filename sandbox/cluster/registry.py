"""The sandbox's two image registries, which are Debian's docker-registry: one open, and one that wants a login."""

import json
from dataclasses import dataclass
from pathlib import Path

from sandbox.cluster.network import HOST_ADDRESS
from sandbox.cluster.registry_front import Front
from sandbox.images import REGISTRY
from sandbox.ports import LOOPBACK
from sandbox.programs import Programs

PRIVATE_HOST = f"private.{REGISTRY}"
LOGIN = ("lab", "sandbox")
# That login, with bcrypt's least work.
_HTPASSWD = "lab:$2b$04$jefMdM/XOhIdptfAEnoym.Iot6e6CNGQ0YAVsvgpxf4a3FSNfQLh.\n"
# containerd knows `_default` from 1.7 on. Before that, other registries fail at the name lookup.
_PUBLIC_HOSTS = ("_default", REGISTRY, "docker.io", "gcr.io", "ghcr.io", "nvcr.io", "quay.io")


@dataclass(frozen=True)
class Registry:
    """One registry's addresses and login. Nodes pull through the front. Images are pushed to the registry itself."""

    name: str
    hosts: tuple[str, ...]
    address: tuple[str, int]
    front: tuple[str, int]
    needs_login: bool = False

    def command(self, program: Path, folder: Path) -> tuple[str | Path, ...]:
        """The command that runs it. Its config is written into `folder`, which also holds its images."""
        folder.mkdir(parents=True, exist_ok=True)
        config: dict[str, object] = {
            "version": "0.1",
            "log": {"level": "warn"},
            "storage": {"filesystem": {"rootdirectory": str(folder)}},
            "http": {"addr": "{}:{}".format(*self.address), "secret": self.name, "relativeurls": True},
        }
        if self.needs_login:
            (folder / "htpasswd").write_text(_HTPASSWD)
            config["auth"] = {"htpasswd": {"realm": self.name, "path": str(folder / "htpasswd")}}
        (folder / "config.json").write_text(json.dumps(config))
        return (program, "serve", folder / "config.json")


PUBLIC = Registry("registry", _PUBLIC_HOSTS, (LOOPBACK, 15010), (HOST_ADDRESS, 15000))
PRIVATE = Registry("private-registry", (PRIVATE_HOST,), (LOOPBACK, 15011), (HOST_ADDRESS, 15001), True)


def start(programs: Programs, program: Path, state: Path) -> None:
    for registry in (PUBLIC, PRIVATE):
        programs.start(registry.name, *registry.command(program, state / registry.name))
        Front(registry.front, registry.address)


def write_hosts(folder: Path) -> None:
    """Send containerd's pulls to the fronts."""
    for registry in (PUBLIC, PRIVATE):
        for host in registry.hosts:
            (folder / host).mkdir(parents=True, exist_ok=True)
            (folder / host / "hosts.toml").write_text(
                'server = "http://{}:{}"\n[host]\n'.format(*registry.front)
            )
