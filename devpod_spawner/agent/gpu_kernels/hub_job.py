"""Asking the hub for a kernel's job, and following it."""

import contextlib
import json
import os
import threading
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any
from urllib.parse import quote

from devpod_spawner.core.durations import format_duration

ENDED = ("succeeded", "failed", "cancelled")
QUICK_SECONDS = 0.5
# The hub cancels a queued job that nobody asks about. While it runs, only the hub can tell of a lost node.
QUEUED_SECONDS = 3
RUNNING_SECONDS = 20
TIMEOUT_SECONDS = 30
UNREACHABLE = "unreachable"

Job = dict[str, Any]


class HubJob:
    """Submits a job and reports each reading of it, from a thread of its own and through the hub's outages.

    A refusal is reported as a job that failed, and an outage as the state `unreachable`.
    """

    def __init__(self, request: Job | str, report: Callable[[Job], None]) -> None:
        """`request` is what to submit, or the id of a job that is there already."""
        self.id = request if isinstance(request, str) else None
        self._request = None if isinstance(request, str) else request | {"idempotency_key": uuid.uuid4().hex}
        self._report, self._changed = report, threading.Event()
        self._began, self._cancels, self._is_left = time.monotonic(), False, False
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def look_closely(self) -> None:
        self._began = time.monotonic()
        self._changed.set()

    def leave(self, *, cancel: bool) -> None:
        self._cancels, self._is_left = cancel, True
        self._changed.set()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _follow(self) -> None:
        while not self._is_left:
            self._changed.clear()
            if self.id:
                job = _call(f"jobs/{self.id}")
            else:
                job = _call(
                    f"pods/{quote(os.environ.get('DEVPOD_POD', 'default'))}/interactive", self._request
                )
                self.id = job.get("id")
            if not self._is_left:
                self._report(job)
            if job["state"] in ENDED:
                return
            longest = RUNNING_SECONDS if job["state"] == "running" else QUEUED_SECONDS
            self._changed.wait(min(longest, max(QUICK_SECONDS, (time.monotonic() - self._began) / 10)))
        # If this fails, the job still ends: nobody asks about it, and its relay's port is closed.
        if self._cancels and self.id:
            _call(f"jobs/{self.id}/cancel", {})


def _call(path: str, body: Job | None = None) -> Job:
    request = urllib.request.Request(
        f"{os.environ['JUPYTERHUB_API_URL'].rstrip('/')}/devpod/v1/{path}",
        None if body is None else json.dumps(body).encode(),
        {"Authorization": f"token {os.environ['JUPYTERHUB_API_TOKEN']}", "Content-Type": "application/json"},
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # the hub is in the cluster
    try:
        with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            return dict(json.load(response))
    except urllib.error.HTTPError as error:
        # Only a submit is refused for good. A running kernel must outlive whatever a restarting hub answers.
        if error.code < 500 and error.code != 429 and (body or error.code == 404):
            with contextlib.suppress(Exception):
                refusal = json.load(error)
                return {"state": "failed", "reason": refusal["reason"], "message": refusal["message"]}
        return {"state": UNREACHABLE, "message": f"it answered {error.code}"}
    except Exception as error:  # http.client's are not all OSErrors
        return {"state": UNREACHABLE, "message": str(getattr(error, "reason", error))}


def describe_wait(job: Job, title: str, now: datetime | None = None) -> str:
    """What a waiting cell shows."""
    if job["state"] == UNREACHABLE:
        return f"Waiting for {title}. The hub is not answering ({job['message']}), and is being asked again."
    if job["state"] != "queued":
        return f"Starting on {title}. {job.get('message') or ''}".strip()
    place = job.get("queue") or {}
    words = [f"Waiting for {title}."]
    if place.get("position"):
        words.append(f"Position {place['position']} in the queue.")

    def until(field: str) -> str:
        left = datetime.fromisoformat(place[field].replace("Z", "+00:00")) - (
            now or datetime.now(timezone.utc)
        )
        return format_duration(max(60, left.total_seconds()), rough=True)

    if place.get("likely_from"):
        likely = f"{until('likely_from')} to {until('likely_until')}"
        words.append(f"Starts likely in {likely}, and in {until('latest_start')} at the latest.")
    elif place.get("estimated_start"):
        words.append(f"Estimated start: in {until('estimated_start')}.")
    elif place:
        words.append("Estimated start: unknown.")
    return " ".join(filter(None, [*words, job.get("message")]))
