"""Finding what a notebook has changed inside modules. They are imported afresh, so the note must name it."""

import itertools
import operator
import os
import re
import sys
import types
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# Such as `nn.Linear.forward = …` and `config.options["lr"] += …`.
ASSIGNMENT = re.compile(r"(?:^|[;:])[ \t]*(\w+(?:\.\w+)+)(?:\[[^\n=]*\])?[ \t]*[-+*/|]?=(?!=)", re.MULTILINE)
RESTORED = {"os:environ", "sys:path"}
DEFINITIONS = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType)
MOST_ITEMS, DEPTH = 30, 3


def fingerprints(
    assigned: Iterable[str], variables: Mapping[str, Any], own_modules: Iterable[str]
) -> dict[str, int]:
    """A checksum for each `MODULE:ATTRIBUTE` that a cell assigned to, and for the data in the user's own modules."""
    places = {f"{module}:{path}" for module in own_modules for path in _data_of(sys.modules[module])}
    for target in assigned:
        name, _, path = target.partition(".")
        if issubclass(type(root := variables.get(name)), types.ModuleType):
            places.add(f"{root.__name__}:{path}")  # type: ignore[union-attr]
        elif issubclass(type(root), type) and root.__module__ != "__main__":
            places.add(f"{root.__module__}:{root.__qualname__}.{path}")  # type: ignore[union-attr]
    return {place: _fingerprint(place) for place in places - RESTORED}


def _data_of(module: types.ModuleType) -> Iterator[str]:
    """The paths of a module's data, and of the data that its classes hold."""
    for name, value in list(vars(module).items()):
        if issubclass(type(value), type) and value.__module__ == module.__name__:
            yield from (
                f"{name}.{each}"
                for each, held in list(vars(value).items())
                if each[0] != "_" and _is_data(each, held)
            )
        elif _is_data(name, value):
            yield name


def _is_data(name: str, value: Any) -> bool:
    return not (name.startswith("__") or issubclass(type(value), DEFINITIONS))


def changed_since(earlier: Mapping[str, int]) -> list[str]:
    return sorted(
        place.replace(":", ".")
        for place, then in earlier.items()
        if place.partition(":")[0] in sys.modules and _fingerprint(place) != then
    )


def _fingerprint(place: str) -> int:
    module, _, path = place.partition(":")
    try:
        return zlib.crc32(ascii(_outline(operator.attrgetter(path)(sys.modules[module]), DEPTH)).encode())
    except Exception:  # it is not there
        return 0


def _outline(value: Any, depth: int) -> Any:
    """The beginning of a value, in a form that is the same in any process. It runs none of the value's code."""
    kind = type(value)
    if kind in (str, bytes):
        return len(value), value[:1000]
    if kind in (int, float, bool, complex):
        return value
    if kind is types.FunctionType:
        return value.__code__.co_filename, value.__code__.co_firstlineno
    if issubclass(kind, DEFINITIONS):
        return value.__name__
    if issubclass(kind, set | frozenset):
        return len(value)
    for container, items in ((dict, dict.values), (list, list.__iter__), (tuple, tuple.__iter__)):
        if issubclass(kind, container):
            first = list(itertools.islice(items(value), MOST_ITEMS if depth else 0))
            return container.__len__(value), [_outline(each, depth - 1) for each in first]
    # A library's objects, such as loggers, have caches that change by themselves.
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    has_own_data = kind.__name__.endswith("Namespace") or is_own_file(file)
    return kind.__name__, _outline(vars(value), depth) if has_own_data and kind.__dictoffset__ else None


def is_own_file(file: Any) -> bool:
    """Whether a module's file is the user's, and not Python's, an installed package's or ours."""
    not_own = os.path.dirname(os.__file__), os.path.dirname(__file__), "/opt/devpod/"
    return isinstance(file, str) and not ("-packages/" in file or file.startswith(not_own))
