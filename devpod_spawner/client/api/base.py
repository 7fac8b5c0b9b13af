"""What the client's groups of methods share."""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from ..models import Job, Key, Pod
from ..records import R, Records
from ..text import stay_quiet
from ..times import duration_text
from ..transport.hub import Hub, pause


class Calls:
    """The base of each group of methods: reading results from one hub."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def _read(self, kind: type[R], path: str, /, **query: object) -> R:
        return self._result(kind, self._hub.call("GET", with_query(path, query)))

    def _list(self, kind: type[R], path: str, /, **query: object) -> Records[R]:
        return Records(self._result(kind, each) for each in self._hub.call("GET", with_query(path, query)))

    def _watch(
        self,
        record: R,
        path: str,
        is_pending: Callable[[R], bool],
        on_progress: Callable[[R], None] = stay_quiet,
    ) -> R:
        """Read a result again from `path`, through outages, until it is no longer pending."""
        began = time.monotonic()
        while is_pending(record):
            on_progress(record)
            pause(began)
            record = self._result(type(record), self._hub.poll(path))
        return record

    def _result(self, kind: type[R], answer: dict[str, Any]) -> R:
        """Read an answer. A pod's links may be paths, which are made whole for a browser."""
        if kind is Pod:
            answer = answer | {key: self._hub.for_browser(answer[key]) for key in ("url", "tensorboard_url")}
        return kind.from_json(answer)

    def _csv(self, path: str, **query: object) -> str:
        pieces = self._hub.stream("GET", with_query(path, {**query, "format": "csv"}))
        return b"".join(pieces).decode(errors="replace")


def with_query(path: str, query: dict[str, object]) -> str:
    return f"{path}?{urlencode(given(**query), errors='replace')}".removesuffix("?")


def given(**values: Any) -> dict[str, Any]:
    """Return the values that are not None, with durations as text."""
    return {
        name: duration_text(value) if name in ("duration", "by") else value
        for name, value in values.items()
        if value is not None
    }


def id_of(thing: Job | Key | str) -> str:
    return thing if isinstance(thing, str) else thing.id
