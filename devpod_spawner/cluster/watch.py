"""One kind of object, kept current by listing and then watching, and indexes of its items."""

import asyncio
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import Generic, TypeVar

from devpod_spawner.cluster.api import Forbidden, KubernetesApi, Missing, NoAnswer, Unavailable, log
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, drop_managed_fields, name_of

T = TypeVar("T")

_WATCH_SECONDS = 120
_SECONDS_BETWEEN_LOOKS = 15
# Few enough to be parsed in some milliseconds.
_PAGE = 50


class Watch(Generic[T]):
    """The objects at one path. `keep` reduces each to what is needed, or to None if it is of no interest."""

    def __init__(
        self,
        api: KubernetesApi,
        path: str,
        keep: Callable[[Obj], T | None],
        on_change: Callable[[], None],
        query: Mapping[str, str] = {},
        on_delete: Callable[[Obj], None] = lambda _: None,
        on_replace: Callable[[str, T | None, T | None], None] = lambda *_: None,
    ) -> None:
        """`on_replace` gets the key of each item that changes, with the item before and after."""
        self._api, self._path, self._query = api, path, query
        self._keep, self._on_change, self._on_delete = keep, on_change, on_delete
        self._on_replace = on_replace
        self.items: dict[str, T] = {}
        self._listed: dict[str, str] = {}
        """The resourceVersion of each item that is still as the last list had it."""
        self.version = 0
        self.trouble: Refusal | None = NoAnswer("the hub has only just started")
        self._heard_at: float | None = None
        self._gap_since: float | None = None

    def take_gap(self) -> float | None:
        """If there was a new list since the last call, when the watch was last heard from before that."""
        since, self._gap_since = self._gap_since, None
        return since

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                position = await self._list()
                failures = 0
                while position:
                    position = await self._watch(position)
                self.trouble = NoAnswer("the hub is reading the cluster anew")
            except Exception as error:
                if not isinstance(error, Refusal):
                    log.exception("Watching %s failed", self._path)
                elif failures % 20 == 0:
                    log.warning("Watching %s failed: %s", self._path, error)
                self.trouble = trouble = error if isinstance(error, Unavailable) else NoAnswer(str(error))
                self._changed()
                await asyncio.sleep(max(trouble.retry_after, min(0.2 * 2 ** min(failures, 5), 3)))
                failures += 1

    async def _list(self) -> str:
        items: dict[str, T] = {}
        more: dict[str, str] = {}
        listed: dict[str, str] = {}
        began = time.time()
        while True:
            page = await self._api.call("GET", self._path, {**self._query, "limit": str(_PAGE), **more})
            async for obj in yielding(page["items"]):
                key, version = self._key(obj), obj["metadata"].get("resourceVersion")
                is_known = version and key in self.items and self._listed.get(key) == version
                if (kept := self.items.get(key) if is_known else self._kept(obj)) is not None:
                    items[key], listed[key] = kept, version
            if not page["metadata"].get("continue"):
                break
            more = {"continue": page["metadata"]["continue"]}
        for key in [*(self.items.keys() - items.keys()), *items]:
            self._put(key, items.get(key))
        self._listed, self.trouble = listed, None
        self._gap_since, self._heard_at = self._gap_since or self._heard_at, began
        self._changed()
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, position: str) -> str:
        """Apply changes, and return where to go on from, or "" when that is too long ago and a new list is needed."""
        query = {
            **self._query,
            "watch": "1",
            "resourceVersion": position,
            "allowWatchBookmarks": "1",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        rest = b""
        async with aclosing(self._api.stream(self._path, query, silence=_WATCH_SECONDS + 15)) as chunks:
            async for chunk in chunks:
                *lines, rest = (rest + chunk).split(b"\n")
                async for event in yielding(map(json.loads, lines)):
                    if event["type"] == "ERROR":
                        if event["object"].get("code") == 410:
                            return ""
                        raise NoAnswer(event["object"].get("message", "the watch ended"))
                    position, self._heard_at = event["object"]["metadata"]["resourceVersion"], time.time()
                    if event["type"] != "BOOKMARK":
                        self._apply(event["type"], event["object"])
        return position

    def _apply(self, change: str, obj: Obj) -> None:
        self._listed.pop(self._key(obj), None)
        if change == "DELETED":
            drop_managed_fields(obj)
            self._on_delete(obj)
        if self._put(self._key(obj), None if change == "DELETED" else self._kept(obj)):
            self._changed()

    def _kept(self, obj: Obj) -> T | None:
        """Reduce an object to its item. An unchanged item stays the same object, so all derived from it stands."""
        drop_managed_fields(obj)
        kept, known = self._keep(obj), self.items.get(self._key(obj))
        return known if kept == known else kept

    def _put(self, key: str, item: T | None) -> bool:
        if item is (before := self.items.get(key)):
            return False
        if item is None:
            del self.items[key]
        else:
            self.items[key] = item
        self._on_replace(key, before, item)
        return True

    def _key(self, obj: Obj) -> str:
        """An object's key: its bare name in our namespace or in none, and otherwise `namespace/name`."""
        namespace = obj["metadata"].get("namespace", self._api.namespace)
        return name_of(obj) if namespace == self._api.namespace else f"{namespace}/{name_of(obj)}"

    def _changed(self) -> None:
        self.version += 1
        self._on_change()


class OptionalWatch(Watch[Obj]):
    """A watch of a kind that may not be installed or allowed. It then has no objects, and no trouble."""

    is_absent = False

    async def _list(self) -> str:
        while True:
            with suppress(Missing, Forbidden):
                position = await super()._list()
                self.is_absent = False
                return position
            if self.trouble or not self.is_absent:
                self.items, self.trouble, self.is_absent = {}, None, True
                self._changed()
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


class Index(Mapping[str, list[Obj]]):
    """Cached objects by key. Each is filed under the keys that `keys_of` gives, but for None."""

    def __init__(self, keys_of: Callable[[Obj], Iterable[str | None]]) -> None:
        self._keys_of = keys_of
        self._filed: dict[str, dict[str, Obj]] = {}

    def replace(self, before: Obj | None, after: Obj | None) -> set[str]:
        """File a changed object anew, and return the keys that this touches."""
        old, new = (
            {key for key in self._keys_of(obj) if key is not None} if obj else set()
            for obj in (before, after)
        )
        if before:
            for key in old - new:
                del self._filed[key][name_of(before)]
                if not self._filed[key]:
                    del self._filed[key]
        if after:
            for key in new:
                self._filed.setdefault(key, {})[name_of(after)] = after
        return old | new

    def __getitem__(self, key: str) -> list[Obj]:
        return list(self._filed[key].values())

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._filed))

    def __len__(self) -> int:
        return len(self._filed)
