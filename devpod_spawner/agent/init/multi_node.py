"""Setting up one node of a multi-node dev pod, so that `ssh rank-1` works with no prompt."""

import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.hostfile import hosts_of, write_hostfile

MULTI_NODE_PORT = 2224
MULTI_NODE_SECRET = Path("/etc/devpod/group")

_FOLDER = paths.RUN / "peers"
_CONFIG, _KEY, _KNOWN_HOSTS, _BIN = (_FOLDER / name for name in ("ssh_config", "key", "known_hosts", "bin"))
_HOST_KEY_ALIAS = "devpod-group"


def is_multi_node() -> bool:
    return MULTI_NODE_SECRET.exists()


def set_up_multi_node(environment: dict[str, str]) -> None:
    """Set up `ssh` to the other ranks. Nothing goes in the home folder, which all the user's pods share."""
    if not is_multi_node():
        return
    write_hostfile(environment)
    # ssh refuses a key that others can read, as they can in a Secret's volume.
    replace_file(_KEY, (MULTI_NODE_SECRET / "key").read_bytes())
    replace_file(_KNOWN_HOSTS, f"{_HOST_KEY_ALIAS} {(MULTI_NODE_SECRET / 'host_key.pub').read_text()}\n")
    replace_file(_CONFIG, ssh_config(hosts_of(environment).values(), environment["HOME"]))
    # scp and sftp would start the image's ssh by its full path.
    options = {"ssh": ("-F", _CONFIG), "scp": ("-S", _BIN / "ssh"), "sftp": ("-S", _BIN / "ssh")}
    for tool, words in options.items():
        if program := shutil.which(tool, path=environment["PATH"]):
            command = shlex.join([program, *map(str, words)])
            replace_file(_BIN / tool, f'#!/bin/sh\nexec {command} "$@"\n', 0o755)
    environment["PATH"] = f"{_BIN}:{environment['PATH']}"


def ssh_config(hosts: Iterable[str], home: str) -> str:
    """An SSH config for the ranks. It includes the user's own last, since the first value of a setting wins."""
    lines = []
    for host in hosts:
        lines += [
            f"Host {host.partition('.')[0]} {host} {host}.*.svc {host}.*.svc.*",
            f"    HostName {host}",
            f"    Port {MULTI_NODE_PORT}",
            "    User dev",
            f"    IdentityFile {_KEY}",
            "    IdentitiesOnly yes",
            "    PubkeyAuthentication yes",
            "    PreferredAuthentications publickey",
            f"    HostKeyAlias {_HOST_KEY_ALIAS}",
            f"    UserKnownHostsFile {_KNOWN_HOSTS}",
            "    StrictHostKeyChecking yes",
            "    UpdateHostKeys no",
            "    CheckHostIP no",
            "    ProxyCommand none",
            "    ControlPath none",
            "    ConnectTimeout 30",
        ]
    users_own = re.sub(r'["\\]', r"\\\g<0>", f"{home}/.ssh/config")
    return "\n".join([*lines, "Host *", f'    Include "{users_own}"', "    Include /etc/ssh/ssh_config", ""])
