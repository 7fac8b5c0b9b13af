"""The admins' announcements: the sidecar stores the hub's list, and the user's container shows it."""

import contextlib
import json
from typing import NamedTuple

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file


class Announcement(NamedTuple):
    """A message for everyone, with its end in seconds since 1970."""

    id: str
    message: str
    until: float


def store_announcements(announcements: list[Announcement]) -> None:
    replace_file(paths.ANNOUNCEMENTS, json.dumps([each._asdict() for each in announcements]))


def read_announcements(now: float) -> list[Announcement]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        stored = (Announcement(**each) for each in json.loads(paths.ANNOUNCEMENTS.read_bytes()))
        return [each for each in stored if each.until > now]
    return []
