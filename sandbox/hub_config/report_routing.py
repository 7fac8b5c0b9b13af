"""Tells the sandbox how to start the proxy, and where the hub will be. It runs after the user's config."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit


def report(settings: Any, file: Path) -> None:
    path = (settings.get("base_url") or urlsplit(settings.get("bind_url", "")).path).strip("/")
    routing = {"base_url": f"/{path}/" if path else "/", "by_host": bool(settings.get("subdomain_host"))}
    partial = file.with_suffix(".partial")
    partial.write_text(json.dumps(routing))
    partial.rename(file)


report(globals()["c"].JupyterHub, Path(os.environ["DEVPOD_SANDBOX_ROUTING_FILE"]))
