"""How to pickle an instance whose class has no way of its own.

Pickle would run its `__new__`, `__setitem__`, `append` and `__setattr__` again, and part it from its `vars()`.
"""

import copyreg
import types
from typing import Any

from . import rebuild
from .definitions import Reduced, is_importable, with_state

CHANGEABLE = (object, dict, list)
FIXED = (int, float, complex, str, bytes, tuple)
OWN_WAYS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


def plain_base(kind: type) -> type | None:
    """The built-in type that holds all of an instance but its attributes, if the class leaves pickling to Python."""
    if any(getattr(kind, name, None) is not getattr(object, name, None) for name in OWN_WAYS):
        return None
    # A module's `__new__` may look up the one instance that the module knows.
    if kind in copyreg.dispatch_table or (
        isinstance(kind.__new__, types.FunctionType) and is_importable(kind)
    ):
        return None
    if any(isinstance(vars(each).get("__dict__"), property) for each in kind.__mro__):
        return None
    natives = (
        each for each in kind.__mro__ if isinstance(vars(each).get("__new__"), types.BuiltinFunctionType)
    )
    return base if (base := next(natives)) in (*CHANGEABLE, *FIXED) else None


def reduce_instance(value: Any, base: Any) -> Reduced:
    kind = type(value)
    state = object.__reduce_ex__(value, 2)[2]  # raises if a C extension has state of its own in it
    slots = state[1] if type(state) is tuple else None
    attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else None
    items = dict(dict.items(value)) if base is dict else list.copy(value) if base is list else None
    arguments = base.__getnewargs__(value) if base in FIXED else ()
    return with_state(rebuild.instance, (base, kind, *arguments), rebuild.fill, (attributes, slots, items))
