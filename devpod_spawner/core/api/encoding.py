"""Making results from stored rows, and writing them as JSON."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    """Pydantic's reader and writer for a type. It writes only the declared fields, never a subclass's."""
    return TypeAdapter(kind)


@cache
def field_names(kind: Any) -> tuple[str, ...]:
    return tuple(each.name for each in fields(kind))


def from_attributes(kind: Callable[..., T], source: object) -> T:
    """Make a result from the attributes of `source` that have its fields' names."""
    return kind(**{name: getattr(source, name) for name in field_names(kind)})
