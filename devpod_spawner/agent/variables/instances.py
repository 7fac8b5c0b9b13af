"""How to pickle an instance whose class has no way of its own.

Pickle would run its `__new__`, `__setitem__`, `append` and `__setattr__` again, and part it from its `vars()`.
"""

import copyreg
import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from . import rebuild
from .definitions import Reduced, is_importable, with_state

CHANGEABLE = (object, dict, list)
FIXED = (int, float, complex, str, bytes, tuple)
OWN_WAYS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
# Their own ways call a subclass's `__init__` with their arguments, and some drop its attributes.
COLLECTIONS = (OrderedDict, defaultdict, Counter, deque, set)


def plain_base(kind: type) -> type | None:
    """The built-in type that holds all of an instance but its attributes, if the class leaves pickling to Python."""
    usual = next((each for each in COLLECTIONS if issubclass(kind, each) and kind is not each), object)
    if any(getattr(kind, name, None) is not getattr(usual, name, None) for name in OWN_WAYS):
        return None
    # A module's `__new__` may look up the one instance that the module knows.
    if kind in copyreg.dispatch_table or (
        isinstance(kind.__new__, types.FunctionType) and is_importable(kind)
    ):
        return None
    if any(isinstance(vars(each).get("__dict__"), property) for each in kind.__mro__):
        return None
    if usual is not object:
        return dict if usual is Counter else usual
    natives = (
        each for each in kind.__mro__ if isinstance(vars(each).get("__new__"), types.BuiltinFunctionType)
    )
    return base if (base := next(natives)) in (*CHANGEABLE, *FIXED) else None


def is_made_again(kind: Any, reduced: Any) -> bool:
    """Whether a library's way of pickling would call a class of the notebook's, which it knows nothing of."""
    if reduced[0] is not kind or is_importable(kind) or issubclass(kind, BaseException):
        return False
    return all(vars(each).keys().isdisjoint(OWN_WAYS) for each in kind.__mro__ if not is_importable(each))


def _slot_names(kind: type) -> list[str]:
    return list(vars(copyreg)["_slotnames"](kind))


def reduce_instance(value: Any, base: Any) -> Reduced:
    kind = type(value)
    attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else None
    slots: Any
    if isinstance(value, COLLECTIONS):
        slots = {name: getattr(value, name) for name in _slot_names(kind) if hasattr(value, name)}
    else:
        state = object.__reduce_ex__(value, 2)[2]  # raises if a C extension has state of its own in it
        slots = state[1] if type(state) is tuple else None
    if base in COLLECTIONS:
        members = list(base.items(value) if issubclass(base, dict) else base.__iter__(value))
        option = value.default_factory if base is defaultdict else value.maxlen if base is deque else None
        state = attributes, slots, members, option
        return with_state(rebuild.instance, (base, kind), rebuild.fill_collection, state)
    items = dict(dict.items(value)) if base is dict else list.copy(value) if base is list else None
    arguments = base.__getnewargs__(value) if base in FIXED else ()
    return with_state(rebuild.instance, (base, kind, *arguments), rebuild.fill, (attributes, slots, items))
