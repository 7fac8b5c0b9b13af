"""Notices for the user: the sidecar or the agent leaves them in a folder, and the user's container shows them."""

import contextlib
import json
import threading
import time
from typing import NamedTuple

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file

MOST_KEPT = 20

_writing = threading.Lock()


class Notice(NamedTuple):
    """A message for the user. With `keep`, it comes with a button that keeps an idle pod."""

    id: int
    kind: str
    message: str
    keep: bool
    at: float


def leave_notice(notice: Notice) -> None:
    """Store a notice, and drop the oldest. One that the hub sends twice is shown once."""
    with _writing:
        if not (file := paths.NOTICES / f"{notice.id}.json").exists():
            replace_file(file, json.dumps(notice._asdict()))
        for old in read_notices()[:-MOST_KEPT]:
            remove_notice(old)


def leave_warning(kind: str, message: str, number: int | None = None) -> None:
    """Leave a notice of the pod's own. With a `number`, it is not repeated when the container starts again."""
    # Negative, since the hub's ids count up.
    leave_notice(Notice(-(number or time.time_ns()), kind, message, keep=False, at=time.time()))


def read_notices() -> list[Notice]:
    """The stored notices, the oldest first."""
    notices = []
    for file in paths.NOTICES.glob("*.json"):
        with contextlib.suppress(OSError, ValueError, TypeError):
            notices.append(Notice(**json.loads(file.read_bytes())))
    return sorted(notices, key=lambda notice: (notice.at, notice.id))


def remove_notice(notice: Notice) -> None:
    (paths.NOTICES / f"{notice.id}.json").unlink(missing_ok=True)
