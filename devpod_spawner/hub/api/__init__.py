"""The REST API. Each endpoint is declared once, for routing, access and `openapi.json`."""

import re
from typing import Any

# Importing a module registers its endpoints.
from devpod_spawner.hub.api import (  # noqa: F401
    account,
    disks,
    interactive,
    jobs,
    logs,
    notify,
    openapi,
    pods,
    queue,
    resizes,
    shares,
    usage,
)
from devpod_spawner.hub.api.admin import (  # noqa: F401
    access,
    actions,
    announcements,
    backup,
    doctor,
    nodes,
    overview,
    panel,
    quotas,
    support,
    windows,
)
from devpod_spawner.hub.api.admin import disks as admin_disks  # noqa: F401
from devpod_spawner.hub.api.base import ENDPOINTS, PREFIX, Call


def handlers() -> list[tuple[str, type, dict[str, Any]]]:
    paths = dict.fromkeys(endpoint.path for endpoint in ENDPOINTS)
    routes = [(_pattern(path), {e.method: e for e in ENDPOINTS if e.path == path}) for path in paths]
    return [
        (f"/{PREFIX}{pattern}", Call, {"endpoints": methods}) for pattern, methods in [*routes, (".*", {})]
    ]


def _pattern(path: str) -> str:
    return re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path.replace(".", r"\."))
