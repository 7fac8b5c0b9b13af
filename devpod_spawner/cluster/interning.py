"""Storing the equal parts of cached objects once, since pods differ in little. So none may ever be changed."""

import sys
from typing import Any

from devpod_spawner.core.objects import Obj


class Interner:
    """Gives an equal object, made as far as it can be of the parts of the one before."""

    def __init__(self) -> None:
        self._last: Obj = {}

    def __call__(self, obj: Obj) -> Obj:
        interned: Obj = _interned(obj, self._last)
        self._last = interned
        return interned


def _interned(value: Any, model: Any) -> Any:
    if type(value) is not type(model):
        return value
    if value == model:
        return model
    if isinstance(value, dict):
        return {sys.intern(key): _interned(part, model.get(key)) for key, part in value.items()}
    if isinstance(value, list):
        return [*map(_interned, value, model), *value[len(model) :]]
    return value
