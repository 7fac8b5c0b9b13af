"""Storing objects as a restore from a backup does, which is some fifty times as fast as the API server."""

import base64
import json
from collections.abc import Iterable
from itertools import islice

import httpx

from devpod_spawner.core.objects import Obj
from sandbox.ports import url

_AT_ONCE = 50


def store(objects: Iterable[Obj]) -> None:
    """Write objects straight to etcd. The API server reads JSON there too, and tells its watchers of each."""
    puts = (
        {"requestPut": {"key": _encoded(_key(obj)), "value": _encoded(json.dumps(obj))}} for obj in objects
    )
    with httpx.Client(base_url=url(2379), timeout=60, trust_env=False, verify=False) as etcd:
        while some := list(islice(puts, _AT_ONCE)):
            etcd.post("/v3/kv/txn", json={"success": some}).raise_for_status()


def _key(obj: Obj) -> str:
    plural = "minions" if obj["kind"] == "Node" else f"{obj['kind'].lower()}s"
    return "/".join(
        filter(None, ("/registry", plural, obj["metadata"].get("namespace"), obj["metadata"]["name"]))
    )


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
