"""Plain SSH, for `kubectl port-forward`, NodePorts and a pod's other nodes. No byte of it passes the sidecar."""

import base64
import contextlib
import hashlib
import os
import socket
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.limits import PendingConnections
from devpod_spawner.agent.common.sockets import listen_everywhere, serve_in_background
from devpod_spawner.agent.common.tickets import MOST_KEYS
from devpod_spawner.agent.init.multi_node import MULTI_NODE_PORT, MULTI_NODE_SECRET, is_multi_node
from devpod_spawner.agent.sidecar.remote_sshd import RemoteSshd

MOST_LOGGING_IN = 64


class PlainPort:
    """Hands each connection to an sshd that accepts the keys in one Secret."""

    def __init__(self, secret: Path = paths.SSH_SECRET, *, wait: bool = False) -> None:
        self._wait = wait
        self._keys = secret / "authorized_keys"
        self._logging_in = PendingConnections(MOST_LOGGING_IN)

    def serve(self, connection: socket.socket, address: str) -> None:
        with self._logging_in.tracking(connection, address):
            try:
                sshd = RemoteSshd(connection, _authorized_fingerprints(self._keys), wait=self._wait)
            except OSError:
                # SSH allows lines of text before its greeting.
                connection.sendall(b"The pod's container is not running yet. Try again in a moment.\r\n")
                return
            sshd.wait_for_login()
        sshd.wait_for_exit(connection)


def serve_other_ranks() -> None:
    """Open a port for a multi-node pod's own key alone, so that the user's keys are opened no wider."""
    if is_multi_node():
        serve_in_background(listen_everywhere(MULTI_NODE_PORT), PlainPort(MULTI_NODE_SECRET).serve)


def serve_attached_pod() -> None:
    """Open that port for the one key that a shell was started with in a dev pod, which has none of its user's."""
    if key := os.environ.get("DEVPOD_ATTACHED_KEY"):
        replace_file(paths.TMP / "attached" / "authorized_keys", f"{key}\n")
        serve_in_background(
            listen_everywhere(MULTI_NODE_PORT), PlainPort(paths.TMP / "attached", wait=True).serve
        )


def _authorized_fingerprints(keys: Path) -> list[str]:
    """The keys' fingerprints. Read them for each connection, because the kubelet updates the Secret in place."""
    fingerprints = []
    with contextlib.suppress(FileNotFoundError):
        for line in keys.read_bytes().splitlines():
            with contextlib.suppress(IndexError, ValueError):
                digest = hashlib.sha256(base64.b64decode(line.split()[1], validate=True)).digest()
                fingerprints.append("SHA256:" + base64.b64encode(digest).decode().rstrip("="))
    return fingerprints[:MOST_KEYS]
