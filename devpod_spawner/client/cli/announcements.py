"""Showing the hub's announcements after a command, to a person at a terminal and to nobody else."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..config import Login
from ..errors import DevPodError
from ..files import config_dir, read_if_present, write_atomically
from ..text import say
from ..transport.hub import Hub
from .terminal import styled

_SHOWN_AGAIN_AFTER_SECONDS = 24 * 3600
_TIMEOUT_SECONDS = 3


@contextmanager
def shown_afterwards(*, again: bool) -> Iterator[None]:
    """Listen for announcements in the answers that a command gets. With none that is new, this costs no request."""
    heard: dict[str, tuple[Login, list[str]]] = {}
    Hub.on_announcements = lambda login, ids: heard.update({login.url: (login, ids)})
    try:
        yield
    finally:
        Hub.on_announcements = None
    for login, ids in heard.values():
        if ids:
            _show_new(login, ids, 0 if again else _SHOWN_AGAIN_AFTER_SECONDS)


def _show_new(login: Login, ids: list[str], pause: float) -> None:
    """Show those that were not shown in the last `pause` seconds. A failure here must not fail the command."""
    path, now = os.path.join(config_dir(), "announcements.json"), time.time()
    shown: dict[str, float] = {}
    with suppress(DevPodError, OSError, ValueError, TypeError, AttributeError):
        stored = json.loads(read_if_present(path) or "{}")
        shown = {key: at for key, at in stored.items() if now - at < pause}
    if set(ids) <= shown.keys():
        return
    with suppress(DevPodError, OSError, KeyboardInterrupt):
        route = "admin/announcements" if login.source == "admin" else "announcements"
        for each in Hub(login, _TIMEOUT_SECONDS).call("GET", route):
            if each["id"] not in shown:
                print(styled("Announcement:", sys.stderr, fg="yellow", bold=True), end=" ", file=sys.stderr)
                say(each["message"])
                shown[each["id"]] = now
        write_atomically(path, json.dumps(shown).encode())
