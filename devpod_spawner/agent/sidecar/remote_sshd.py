"""Having the user's container start an sshd, and following what that logs."""

import contextlib
import socket
import time
from collections.abc import Sequence

from devpod_spawner.agent.common.handover import hand_over
from devpod_spawner.agent.common.report import log
from devpod_spawner.agent.sidecar.ssh_activity import TICK_SECONDS, SshActivity

INIT_WAIT_SECONDS = 10


class RemoteSshd:
    """One sshd in the user's container. Its log is a packet socket, which keeps each message whole,
    so a login name with a line break in it cannot pass for a message."""

    def __init__(self, connection: socket.socket, fingerprints: Sequence[str], wait: bool) -> None:
        self._log, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        deadline = time.monotonic() + (INIT_WAIT_SECONDS if wait else 0)
        with theirs:
            while True:
                try:
                    hand_over(connection, theirs, fingerprints)
                    return
                except OSError as error:
                    starting = isinstance(error, FileNotFoundError | ConnectionRefusedError)
                    if not starting or time.monotonic() >= deadline:
                        self._log.close()
                        raise
                    time.sleep(0.02)

    def wait_for_login(self) -> None:
        """Wait until a key is accepted or sshd ends."""
        while (message := self._next_message()) and not message.startswith("Accepted publickey "):
            pass

    def wait_for_exit(self, client: socket.socket) -> None:
        """Wait until sshd ends, and mark what a person does over `client`, the TCP connection that carries it."""
        activity = SshActivity(client)
        self._log.settimeout(TICK_SECONDS)
        with self._log:
            while True:
                with contextlib.suppress(TimeoutError):
                    if not (message := self._next_message()):
                        return
                    activity.note_log(message)
                activity.tick()

    def _next_message(self) -> str:
        message = self._log.recv(4096).decode(errors="replace")
        if message:
            log("sshd: " + " ".join(message.split()))
        return message
