"""The REST API. Each endpoint is declared once, for routing, access and `openapi.json`."""

import re
from typing import Any

from devpod_spawner.hub.api import (
    account,
    activity,
    board,
    disks,
    jobs,
    logs,
    openapi,
    pods,
    queue,
    secrets,
    shared_volumes,
    top,
    usage,
)
from devpod_spawner.hub.api.admin import access, actions, doctor, offboarding, overview, panel
from devpod_spawner.hub.api.base import ENDPOINTS, PREFIX, Call

__all__ = [
    "ENDPOINTS",
    "access",
    "account",
    "actions",
    "activity",
    "board",
    "disks",
    "doctor",
    "handlers",
    "jobs",
    "logs",
    "offboarding",
    "openapi",
    "overview",
    "panel",
    "pods",
    "queue",
    "secrets",
    "shared_volumes",
    "top",
    "usage",
]


def handlers() -> list[tuple[str, type, dict[str, Any]]]:
    paths = dict.fromkeys(endpoint.path for endpoint in ENDPOINTS)
    routes = [(_pattern(path), {e.method: e for e in ENDPOINTS if e.path == path}) for path in paths]
    return [
        (f"/{PREFIX}{pattern}", Call, {"endpoints": methods}) for pattern, methods in [*routes, (".*", {})]
    ]


def _pattern(path: str) -> str:
    return re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path.replace(".", r"\."))
