"""Getting a ticket to the SSH server of a dev pod or a job, or one of its ranks, whatever state it is in."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime

from ..errors import DevPodError
from ..names import DEFAULT_POD, command_for, job_and_rank, needs_again, restart_command
from ..transport.hub import Hub, pause, route

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_POLL_SECONDS = 0.2
_CULLED = ("idle", "culled_by_admin")
_QUIET_SECONDS = 3 * 3600
_NO_WAY_OUT = (
    "From a pod this goes by the hub's public address, which this hub does not give out. "
    "Ask its operator to set JupyterHub.public_url, or run: devpodctl login URL"
)


def get_ticket(hub: Hub, name: str, *, auto_start: bool, report: Callable[[str], None]) -> tuple[str, str]:
    """The WebSocket's URL and the ticket. Waits for a job, and for a pod that is starting but not for its turn."""
    started, last_stage, began = False, None, time.monotonic()
    target, name = name, job_and_rank(name)[0]
    while True:
        try:
            return try_for_ticket(hub, target)
        except DevPodError as error:
            if error.reason not in ("queued", "pod_stopped", "pod_starting", "job_starting"):
                raise
            reason, stage = error.reason, error.message
        if reason == "queued":
            if (status := hub.poll(route("pods", name)))["state"] == "queued":
                raise waiting(name, status)
            started, stage = True, f"Pod {name} is starting."
        elif reason == "pod_starting":
            started = True
            stage = f"Pod {name} is starting. {hub.poll(route('pods', name))['message'] or ''}".strip()
        elif reason == "pod_stopped":
            if started:
                raise failed_start(name, hub.poll(route("pods", name)))
            if not auto_start:
                raise stopped(name, _status_if_known(hub, name))
            _check_not_just_culled(hub, name)
            report(f"Pod {name} is stopped. Starting it with its last choices.")
            _start(hub, name)
            started = True
            continue
        if stage != last_stage:
            report(stage)
        last_stage = stage
        pause(began)


def try_for_ticket(hub: Hub, name: str) -> tuple[str, str]:
    """Ask once for the URL and a ticket. A name is a pod's if there is such a pod, and otherwise a job's id."""
    job_id, rank = job_and_rank(name)
    if rank is not None:
        return _rank_ticket(hub, job_id, rank)
    try:
        return url_and_ticket(hub, hub.call("POST", route("pods", name, "ticket"), {}))
    except DevPodError as error:
        if error.reason != "no_such_pod":
            raise
        if name == DEFAULT_POD:
            raise stopped(name) from None
        try:
            return _job_ticket(hub, job_id, 0)
        except DevPodError as job_error:
            raise (error if job_error.reason == "no_such_job" else job_error) from None


def _rank_ticket(hub: Hub, name: str, rank: int) -> tuple[str, str]:
    if name != DEFAULT_POD:
        try:
            return _job_ticket(hub, name, rank)
        except DevPodError as error:
            if error.reason != "no_such_job":
                raise
    try:
        return url_and_ticket(hub, hub.call("POST", route("pods", name, "ticket"), {"rank": rank}))
    except DevPodError as error:
        if error.reason != "no_such_pod":
            raise
        raise DevPodError(f"You have no job {name}. {error.message}", "no_such_job") from None


def _job_ticket(hub: Hub, job_id: str, rank: int) -> tuple[str, str]:
    try:
        return url_and_ticket(hub, hub.call("POST", route("jobs", job_id, "ticket"), {"rank": rank}))
    except DevPodError as error:
        if error.reason not in ("job_not_running", "pod_starting", "queued"):
            raise
        job = hub.call("GET", route("jobs", job_id))
        if job["finished_at"] or job["kind"] != "job":
            raise
        raise DevPodError(
            f"Waiting for job {job_id}. {job['message'] or ''}".strip(), "job_starting"
        ) from None


def url_and_ticket(hub: Hub, ticket: dict[str, str]) -> tuple[str, str]:
    if hub.login.source == "pod" and ticket["url"].startswith("/"):
        raise DevPodError(_NO_WAY_OUT, "no_public_url")
    return hub.absolute(ticket["url"]), ticket["ticket"]


def waiting(pod: str, status: dict[str, Any]) -> DevPodError:
    from ..models import Place

    outlook = Place.from_json(status["queue"]).outlook() if status.get("queue") else ""
    return DevPodError(
        f"Pod {pod} is waiting, and has not started. {outlook} {status['message'] or ''}".strip() + "\n"
        f"  To wait for it:  {command_for('up', pod)}\n"
        f"  To cancel it:    {command_for('down', pod)}",
        "queued",
    )


def _status_if_known(hub: Hub, pod: str) -> dict[str, Any]:
    try:
        return dict(hub.call("GET", route("pods", pod)))
    except DevPodError:
        return {}


def stopped(pod: str, status: dict[str, Any] | None = None) -> DevPodError:
    why = status.get("message") if status and status.get("reason") != "stopped" else None
    return DevPodError(
        f"Pod {pod} is stopped. {f'{why} ' if why else ''}Start it with: {restart_command(pod, status or {})}\n"
        "To have connections start it from now on: devpodctl config --auto-start",
        "pod_stopped",
    )


def failed_start(pod: str, status: dict[str, object]) -> DevPodError:
    cause = status.get("message") or "It was stopped."
    return DevPodError(f"Pod {pod} did not start. {cause}", str(status.get("reason") or "pod_stopped"))


def _check_not_just_culled(hub: Hub, pod: str) -> None:
    """Refuse to start a pod that was just culled. An open editor reconnects at once, and would undo that."""
    while (status := _status_if_known(hub, pod)).get("stage") == "stopping":
        time.sleep(_POLL_SECONDS)
    if status.get("reason") not in _CULLED:
        return
    runs = hub.call("GET", "history")
    ended = next((run["ended_at"] for run in runs if (run["kind"], run["name"]) == ("pod", pod)), "")
    if ended is None or (
        ended and time.time() - datetime.fromisoformat(f"{ended[:19]}+00:00").timestamp() < _QUIET_SECONDS
    ):
        raise DevPodError(
            f"Pod {pod} is stopped. {status['message']} For {_QUIET_SECONDS // 3600}h after that, connections do "
            f"not start it. Start it with: {restart_command(pod, status)}",
            "pod_stopped",
        )


def _start(hub: Hub, pod: str) -> None:
    again = {"again": True} if needs_again(_status_if_known(hub, pod)) else {}
    while True:
        try:
            hub.call("POST", "pods", {"name": pod} | again)
            return
        except DevPodError as error:
            if error.reason == "pod_exists":  # editors open several connections at once
                return
            if error.reason != "pod_stopping":
                raise
        time.sleep(_POLL_SECONDS)
