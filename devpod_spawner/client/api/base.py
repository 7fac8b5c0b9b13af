"""What the client's groups of methods share."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlencode

from ..models import Job, Key
from ..records import R, Records
from ..transport.hub import Hub


class Calls:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def _read(self, kind: type[R], path: str, /, **query: object) -> R:
        return kind.from_json(self._hub.call("GET", with_query(path, query)))

    def _list(self, kind: type[R], path: str, /, **query: object) -> Records[R]:
        return Records(map(kind.from_json, self._hub.call("GET", with_query(path, query))))

    def _csv(self, path: str, **query: object) -> str:
        pieces = self._hub.stream("GET", with_query(path, {**query, "format": "csv"}))
        return b"".join(pieces).decode(errors="replace")


def with_query(path: str, query: dict[str, object]) -> str:
    return f"{path}?{urlencode(given(**query), errors='replace')}".removesuffix("?")


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def id_of(thing: Job | Key | str) -> str:
    return thing if isinstance(thing, str) else thing.id
