"""Telling the user, in terminals and in JupyterLab, of the lease's end and of the hub's notices."""

import contextlib
import json
import shlex
from collections.abc import Mapping
from datetime import datetime

from devpod_spawner.agent.common import marks, paths
from devpod_spawner.agent.common.announcements import read_announcements
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.notices import Notice, read_notices, remove_notice
from devpod_spawner.agent.common.terminals import broadcast
from devpod_spawner.agent.init.lease import Warnings, describe_end
from devpod_spawner.agent.init.stop_notice import fate_of_files, is_scratch, scratch_warning

Shown = dict[str, object]


class Announcer:
    """Writes each new warning and notice to the terminals, and keeps the list that JupyterLab and editors show."""

    def __init__(self, thresholds: tuple[float, ...], environment: Mapping[str, str]) -> None:
        self._warnings = Warnings(thresholds)
        self._warned_of: datetime | None = None
        self._announced: set[int] = set()
        self._for_logins: dict[str, str] | None = None
        self._showing: list[Shown] | None = None
        if job := environment.get("DEVPOD_JOB_ID"):
            self._subject, name = "This job's time", job
        else:
            self._subject, name = "This pod's lease", environment.get("DEVPOD_POD", "default")
        self._loss = f"{scratch_warning(environment)} " if is_scratch(environment) else ""
        # What JupyterLab says after the time left, and once there is none.
        self._advice = {
            "before": f"{self._loss}Or extend the lease."
            if self._loss
            else "Save your work, or extend the lease.",
            "after": fate_of_files(environment),
        }
        self._extend = shlex.join(
            ["devpodctl", "extend", *([] if name == "default" else [name]), "--by", "1h"]
        )

    def announce(self, end: datetime | None, now: datetime) -> None:
        showing = self._lease(end, now) + self._notices() + self._announcements(now)
        if showing != self._showing:
            replace_file(paths.SHOWING, json.dumps(showing))
            self._showing = showing

    def _lease(self, end: datetime | None, now: datetime) -> list[Shown]:
        if end and self._warnings.take_due(end, now):
            self._warned_of = end
            broadcast(
                f"{self._subject} ends {describe_end(end, now)}, and its programs then get SIGTERM. "
                f"{self._loss}For more time: {self._extend}"
            )
        elif end and self._warned_of not in (None, end):
            self._warned_of = None
            broadcast(f"{self._subject} was extended. It ends {describe_end(end, now)}.")
        threshold = self._warnings.passed_threshold(end, now)
        if end is None or threshold is None:
            return []
        return [
            {"id": f"lease-{end.timestamp():.0f}-{threshold:g}", "ends_at": end.timestamp(), **self._advice}
        ]

    def _announcements(self, now: datetime) -> list[Shown]:
        """They go to no open terminal, where they would be part of a command's output. Each login prints them."""
        lines = {each.id: f"Announcement: {each.message}" for each in read_announcements(now.timestamp())}
        if lines != self._for_logins:
            replace_file(paths.FOR_LOGINS, "".join(f"{line}\n\n" for line in lines.values()).encode())
            self._for_logins = lines
        return [{"id": f"announcement-{key}", "message": line, "keep": False} for key, line in lines.items()]

    def _notices(self) -> list[Shown]:
        notices = read_notices()
        for notice in notices:
            if notice.id not in self._announced:
                broadcast(notice.message)
            elif notice.keep and _is_answered(notice):
                remove_notice(notice)
        self._announced = {notice.id for notice in notices}
        return [
            {"id": f"notice-{each.id}-{each.at:.0f}", "message": each.message, "keep": each.keep}
            for each in notices
        ]


def _is_answered(notice: Notice) -> bool:
    """Whether there was activity after an idle notice. Any activity keeps a pod, as the button does."""
    with contextlib.suppress(OSError):
        last = marks.latest(marks.PERSON + marks.COMPUTE)
        return last is not None and last.at > notice.at
    return False
