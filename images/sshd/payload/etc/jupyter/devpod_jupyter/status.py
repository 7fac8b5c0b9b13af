"""What the status item shows. The pod's own figures come from its files, so they are there with the hub down."""

import contextlib
import json
import os
import time
from datetime import datetime
from pathlib import Path

from tornado.ioloop import IOLoop

from .hub import POD, Refused, call_hub
from .marks import RUN
from .notices import KeyedHandler, add_keyed_route

EXPIRES_AT = Path("/etc/devpod/info/expires_at")
# How often the hub is asked while a tab is in view, however many there are.
HUB_SECONDS = 20
HUB_SECONDS_IN_A_RESIZE = 3
STALE_SAMPLE_SECONDS = 120


class HubsView:
    """The hub's last word on this pod and on its kernels' jobs. No poll waits for it."""

    def __init__(self):
        self.pod, self.jobs = {}, {}
        self._asked_at, self._asked_for = -HUB_SECONDS, set()
        self._is_asking, self._notices = False, None

    def refresh_if_due(self, job_ids):
        is_resizing = (self.pod.get("resize") or {}).get("state") not in (None, "done", "failed")
        seconds = HUB_SECONDS_IN_A_RESIZE if is_resizing else HUB_SECONDS
        notices = _read_json(RUN / "showing.json")  # a new one may be the warning of a resize
        has_news = (job_ids, notices) != (self._asked_for, self._notices)
        if not self._is_asking and (has_news or time.monotonic() - self._asked_at > seconds):
            self._is_asking, self._asked_for, self._notices = True, job_ids, notices
            IOLoop.current().add_callback(self.refresh)

    async def refresh(self):
        try:
            with contextlib.suppress(Refused):
                self.pod = await call_hub("GET", f"pods/{POD}")
                self.jobs = {each: await call_hub("GET", f"jobs/{each}") for each in self._asked_for}
        finally:
            self._is_asking, self._asked_at = False, time.monotonic()


hubs_view = HubsView()


class StatusHandler(KeyedHandler):
    """Gives the pod's GPUs, their use, its lease's end, a resize under way, and its GPU kernels."""

    def get(self):
        kernels = list(_gpu_kernels())
        hubs_view.refresh_if_due({each["job"] for each in kernels if each["state"] == "holding"} - {None})
        sample = _read_json(RUN / "sample.json")
        is_fresh = time.monotonic() - sample.get("at", 0) < STALE_SAMPLE_SECONDS
        self.set_header("Cache-Control", "no-store")
        self.finish(
            {
                "now": time.time(),
                "name": POD,
                "gpu_type": os.environ.get("DEVPOD_GPU_TYPE") or None,
                "gpu_title": os.environ.get("DEVPOD_GPU_TITLE") or None,
                "gpus": int(os.environ.get("DEVPOD_GPUS") or 0),
                "nodes": int(os.environ.get("NNODES") or 1),
                **_use(sample if is_fresh else {}),
                "ends_at": _lease_end(),
                "resize": hubs_view.pod.get("resize"),
                "kernels": kernels,
            }
        )


def _gpu_kernels():
    """The state that each GPU kernel's relay has written, with what the hub knows of its job."""
    for file in sorted((RUN / "gpu-kernels").glob("*.json")):
        if (kernel := _read_json(file)) and os.path.exists(f"/proc/{kernel['pid']}"):
            job = hubs_view.jobs.get(kernel["job"], {}) if kernel["state"] == "holding" else {}
            yield {
                "id": file.stem,
                **{key: kernel[key] for key in ("state", "title", "message", "job")},
                **_use(job.get("activity") or {}),
                "ends_at": _timestamp(job.get("expires_at")),
            }


def _use(figures):
    return {key: figures.get(key) for key in ("gpu_percent", "gpu_memory_bytes")}


def _lease_end():
    """The kubelet takes a while to write an extension to the file, and the hub may have been down since."""
    ends = [_timestamp(hubs_view.pod.get("expires_at"))]
    with contextlib.suppress(OSError, ValueError):
        ends.append(_timestamp(EXPIRES_AT.read_text().strip()))
    return max(filter(None, ends), default=None)


def _timestamp(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp() if text else None


def _read_json(file):
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}


def load(server):
    add_keyed_route(server, "status", StatusHandler)
