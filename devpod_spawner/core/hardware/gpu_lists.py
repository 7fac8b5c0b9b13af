"""Reading a list of GPU types, of which a request takes whichever comes first."""

from collections.abc import Iterator
from contextlib import contextmanager

from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.hardware.catalog import Catalog

_MOST_TYPES = 8


def split_list(text: str | None) -> list[str | None]:
    """The choices in `a100,h100:2` or `a100:4,h100:2`, each for `choose_gpu`. A lone choice stays as it is."""
    if not text or "," not in text:
        return [text]

    def bad(advice: str) -> Refusal:
        return Refusal("bad_gpu_list", f"{quoted(text)} is not a list of GPU types. {advice}", "gpu")

    parts = [[word.strip() for word in part.split(":", 1)] for part in text.lower().split(",")]
    if any(name in ("", "cpu", "none") for name, *_ in parts):
        raise bad("Name a GPU type on each side of a comma, as in a100,h100:2.")
    if len(parts) > _MOST_TYPES:
        raise bad(f"Name {_MOST_TYPES} at most.")
    if not any(count for _, *count in parts[:-1]):
        return [":".join([name, *parts[-1][1:]]) for name, *_ in parts]
    if not all(count for _, *count in parts):
        raise bad("Give one count for all, as in a100,h100:2, or one for each, as in a100:4,h100:2.")
    return [":".join(part) for part in parts]


def each_choice(text: str | None, catalog: Catalog) -> list[str | None]:
    """The same, with no type twice under any of its names."""
    choices = split_list(text)
    types = [gpu.name for each in choices if (gpu := catalog.get((each or "").partition(":")[0]))]
    if twice := next((name for name in types if types.count(name) > 1), None):
        raise Refusal("bad_gpu_list", f"{quoted(text or '')} names {twice} twice. Keep one.", "gpu")
    return choices


@contextmanager
def about_choice(choice: str | None, place: int) -> Iterator[None]:
    """Name the choice in a refusal from here. The first is not named, as its fault may be that of all."""
    try:
        yield
    except Refusal as refusal:
        if place:
            refusal.message = f"On {choice}: {refusal.message}"
        raise
