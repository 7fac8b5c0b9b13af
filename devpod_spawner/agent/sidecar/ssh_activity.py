"""Telling a person from a connection that is merely open, by sshd's log and the bytes on the wire.

Keys typed in a terminal are not counted here: the probe sees them arrive in the terminal itself.
"""

import re
import socket
import struct
import time
from collections.abc import Collection

from devpod_spawner.agent.common.marks import mark
from devpod_spawner.agent.init.editor_extension import is_reporting

TICK_SECONDS = 2
# All for one tick. Keepalives and an editor's heartbeat take some 60 bytes each; a key in an editor, 200.
TALK_BYTES = 1024
# More than a full screen, which an editor's own terminal may redraw.
COMMAND_OUTPUT_BYTES = 32 * 1024
# More than a page that polls through a forwarded port.
BULK_BYTES = 512 * 1024

_STARTED = re.compile(r"Starting session: (shell|command|subsystem)(?: '\S+')?( on \S+)? for .* id (\d+)")
_CLOSED = re.compile(r"Close session: .* id (\d+)")
# tcpi_bytes_acked and tcpi_bytes_received, of struct tcp_info.
_TCP_INFO = struct.Struct("120xQQ")


def judge_traffic(
    sessions: Collection[str], received: int, sent: int, *, editor_reports: bool = False
) -> str | None:
    """What these bytes count as, if anything.

    `sessions` holds "terminal", "command" or "sftp" for each that is open. Editors run as a command. VS Code's logs
    and its answers to a terminal's output are as large as typing, so it reports its user by itself.
    """
    if max(received, sent) >= BULK_BYTES:
        return "transfer"
    if "sftp" in sessions and max(received, sent) >= TALK_BYTES:
        return "transfer"
    if "command" in sessions and max(received, sent) >= COMMAND_OUTPUT_BYTES:
        return "transfer"
    is_talk = "command" in sessions and received >= TALK_BYTES
    return "ssh" if is_talk and not editor_reports else None


class SshActivity:
    """Follows one connection's sessions and bytes, and marks those that count as a person's."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        self._sessions: dict[str, str] = {}
        self._counted = (0, 0)
        self._next_tick = time.monotonic() + TICK_SECONDS

    def note_log(self, message: str) -> None:
        if started := _STARTED.match(message):
            kind = "terminal" if started[2] else "sftp" if started[1] == "subsystem" else "command"
            self._sessions[started[3]] = kind
            mark("transfer" if kind == "sftp" else "ssh")
        elif closed := _CLOSED.match(message):
            self._judge()
            self._sessions.pop(closed[1], None)

    def tick(self) -> None:
        if time.monotonic() >= self._next_tick:
            self._judge()

    def _judge(self) -> None:
        self._next_tick = time.monotonic() + TICK_SECONDS
        try:
            info = self._client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            sent, received = _TCP_INFO.unpack(info)
        except (OSError, struct.error):
            return
        moved = received - self._counted[0], sent - self._counted[1]
        if what := judge_traffic(self._sessions.values(), *moved, editor_reports=is_reporting()):
            mark(what)
        self._counted = received, sent
