"""Why a pod closed an SSH connection. ssh itself says only "Broken pipe" or "closed by remote host"."""

import time
from contextlib import suppress

from ..errors import DevPodError
from ..names import job_and_rank, restart_command
from ..transport.hub import Hub, route

# The hub learns of an ending a moment after the connection does.
TIMEOUT_SECONDS = 3.0
_POLL_SECONDS = 0.25


def why_closed(hub: Hub, target: str) -> str | None:
    """Ask the hub why a pod, job or rank closed a session. None if it knows no cause, as when the network failed."""
    name, deadline = job_and_rank(target)[0], time.monotonic() + TIMEOUT_SECONDS
    with suppress(DevPodError):
        try:
            restarts = hub.call("GET", route("pods", name))["restarts"]
        except DevPodError as error:
            if error.reason != "no_such_pod":
                raise
            restarts = None
        while True:
            why = _of_job(hub, name) if restarts is None else _of_pod(hub, name, restarts)
            if why or time.monotonic() > deadline:
                return why
            time.sleep(_POLL_SECONDS)
    return None


def _of_pod(hub: Hub, name: str, restarts: int) -> str | None:
    pod = hub.call("GET", route("pods", name))
    if (pod.get("resize") or {}).get("state") in ("stopping", "starting"):
        return f"Pod {name} is being resized, and comes back by itself. Connect again."
    if pod["stage"] == "stopping" or pod["state"] in ("stopped", "failed"):
        cause = f" {pod['message']}" if pod["reason"] not in (None, "stopped") else ""
        return f"Pod {name} was stopped.{cause} To start it again: {restart_command(name, pod)}"
    if pod["restarts"] > restarts or (pod["restarts"] and not pod["ssh_ready"]):
        return " ".join(pod["notices"][-1:])
    return None


def _of_job(hub: Hub, job_id: str) -> str | None:
    job = hub.call("GET", route("jobs", job_id))
    if job["state"] == "running":
        return None
    return f"Job {job_id} no longer runs ({job['state']}). {job['message'] or ''}".strip()
