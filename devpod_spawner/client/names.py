"""Pod names and their SSH host names."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

DEFAULT_POD = "default"


def this_pod() -> str:
    return os.environ.get("DEVPOD_POD") or DEFAULT_POD


def host_of(pod: str) -> str:
    return "devpod" if pod == DEFAULT_POD else f"devpod-{pod}"


def pod_of(host_or_name: str) -> str:
    return DEFAULT_POD if host_or_name in ("", "devpod") else host_or_name.removeprefix("devpod-")


def command_for(verb: str, pod: str) -> str:
    """The command to suggest, such as `devpodctl up train`."""
    return f"devpodctl {verb}" if pod == DEFAULT_POD else f"devpodctl {verb} {pod}"


def needs_again(status: Mapping[str, Any]) -> bool:
    """Whether a plain start would give this stopped pod another workspace or lease than it had."""
    request = status.get("request") or {}
    had_its_own = request.get("disk") or request.get("duration") or request.get("persist") is False
    return bool(had_its_own) and status.get("state") != "failed" and "at" not in request


def restart_command(pod: str, status: Mapping[str, Any]) -> str:
    return command_for("up", pod) + " --again" * needs_again(status)


def rank_of(job_id: str, rank: int | None) -> str:
    """A name that stands for one rank of a job or a pod. No pod's name has an underscore."""
    return job_id if rank is None else f"{job_id}_{rank}"


def job_and_rank(name: str) -> tuple[str, int | None]:
    job_id, _, rank = name.rpartition("_")
    return (job_id, int(rank)) if job_id and rank.isascii() and rank.isdigit() else (name, None)
