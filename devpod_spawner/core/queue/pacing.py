"""Pauses in a plan's long loops, which let the hub answer requests: Python runs one thread at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
Pause = Callable[[], None]


def no_pause() -> None:
    pass


def paced(items: Iterable[T], pause: Pause) -> Iterator[T]:
    for item in items:
        pause()
        yield item
