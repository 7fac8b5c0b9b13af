"""Finding cached objects without looking at all of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from devpod_spawner.core.objects import Obj, name_of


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
