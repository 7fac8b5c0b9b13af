"""How to pickle what a notebook defines: functions, classes and their parts, which no import would bring back.

Each `reduce_` function returns what `__reduce__` would, or None for pickle's own way.
"""

import abc
import enum
import functools
import gc
import importlib.util
import linecache
import marshal
import operator
import sys
import types
import typing
import weakref
from typing import Any

from . import rebuild

Reduced = tuple[Any, ...] | None

HEAP_TYPE = 1 << 9
CACHED_FUNCTION = type(functools.cache(len))
UNNAMED_TYPES = {value: name for name, value in vars(types).items() if isinstance(value, type)}
DICT_VIEWS: dict[type, str] = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}
FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"),
    *("__type_params__", "__dict__"),
)
METHODS = (types.FunctionType, classmethod, staticmethod, property)
NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)
# Stands for the loader's list of steps to take once all else has loaded.
LAST_STEPS = object()


class Unsaveable(Exception):
    """A value would not come back right. The message says why, for the user."""


class Call:
    """A call to be made at this point of the loading."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def with_state(function: Any, arguments: tuple[Any, ...], setter: Any, state: Any) -> Reduced:
    """A value that is made first and filled afterwards, so that its state may refer to it."""
    return function, arguments, state, None, None, setter


def is_importable(value: Any) -> bool:
    name = getattr(value, "__module__", None)
    if name == "__main__" or name not in sys.modules:
        return False
    try:
        return operator.attrgetter(value.__qualname__)(sys.modules[name]) is value
    except AttributeError:
        return False


def reduce_definition(value: Any) -> Reduced:
    kind = type(value)
    if isinstance(value, type):
        return _reduce_class(value)
    if isinstance(value, types.ModuleType):
        current = sys.modules.get(value.__name__)
        # transformers puts another module in its own place.
        if current is not value and getattr(current, "__file__", "") != vars(value).get("__file__"):
            raise Unsaveable(f"the module {value.__name__} was not loaded by an import")
        return rebuild.module, (value.__name__,)
    if kind in _BY_TYPE:
        return _BY_TYPE[kind](value)
    if kind in DICT_VIEWS:
        return operator.methodcaller(DICT_VIEWS[kind]), (gc.get_referents(value)[0],)
    if isinstance(value, enum.Enum) and not is_importable(kind):
        base = kind._member_type_
        arguments = () if base is object else base.__getnewargs__(value)
        return with_state(rebuild.instance, (base, kind, *arguments), rebuild.update_dict, vars(value))
    is_an_error = isinstance(value, BaseException) and kind.__reduce__ is vars(BaseException)["__reduce__"]
    if is_an_error and isinstance(kind.__init__, types.FunctionType):
        # Pickle would pass `args` to an `__init__` that may expect something else.
        state = {**vars(value), "args": value.args}
        return with_state(rebuild.instance, (kind, kind), rebuild.set_attributes, state)
    return None


def _reduce_function(function: Any) -> Reduced:
    if is_importable(function):
        return None
    namespace = function.__globals__
    home = sys.modules.get(namespace.get("__name__"))
    if getattr(home, "__dict__", None) is namespace:
        namespace = home
    state = {name: getattr(function, name) for name in FUNCTION_ATTRIBUTES if hasattr(function, name)}
    state["__annotations__"] = _annotations(function)
    arguments = function.__code__, namespace, function.__closure__
    return with_state(rebuild.function, arguments, rebuild.set_attributes, state)


def _annotations(value: Any) -> Any:
    """From Python 3.14 they are worked out when first read, and may name what is not there."""
    try:
        return value.__annotations__
    except NameError:
        library = importlib.import_module("annotationlib")
        return library.get_annotations(value, format=library.Format.STRING)


def _reduce_code(code: types.CodeType) -> Reduced:
    cached: Any = linecache.cache.get(code.co_filename, ())
    is_of_a_cell = len(cached) == 4 and cached[1] is None  # a file's entry has its time
    return rebuild.code, (
        importlib.util.MAGIC_NUMBER,
        marshal.dumps(code),
        cached[2] if is_of_a_cell else None,
    )


def _reduce_cell(cell: Any) -> Reduced:
    try:
        return with_state(rebuild.cell, (), rebuild.set_attributes, {"cell_contents": cell.cell_contents})
    except ValueError:
        return rebuild.cell, ()


def _reduce_class(cls: Any) -> Reduced:
    if cls in UNNAMED_TYPES:
        return rebuild.module_attribute, ("types", UNNAMED_TYPES[cls])
    if is_importable(cls) or not cls.__flags__ & HEAP_TYPE:
        return None

    def is_own(value: Any, kinds: tuple[type, ...]) -> bool:
        return isinstance(value, kinds) and getattr(value, "__objclass__", None) is cls

    own = dict(vars(cls))
    if own.pop("__annotate_func__", None):  # it holds the class's own namespace, which cannot be made again
        own["__annotations_cache__"] = _annotations(cls)
    if any(is_own(value, NATIVE_METHODS) for value in own.values()):
        return None
    first = {name: own[name] for name in ("__module__", "__slots__", "__orig_bases__") if name in own}
    # Before Python 3.11.3, a dataclass with slots keeps the `__weakref__` of the class that it replaced.
    made_anew = ("_abc_impl", "__weakref__")
    rest = {name: value for name, value in own.items() if name not in made_anew and not is_own(value, SLOTS)}
    # Methods first: an attribute may hold instances, which need them to load.
    order = sorted(rest, key=lambda name: (not isinstance(rest[name], METHODS), not name.startswith("__")))
    steps = [
        # What it did for each subclass is saved, so it must not run for them again.
        Call(rebuild.set_class_attribute_last, cls, name, rest[name], LAST_STEPS)
        if name == "__init_subclass__"
        else Call(rebuild.set_class_attribute, cls, name, rest[name])
        for name in order
    ]
    registry = sys.modules["_abc"]._get_dump(cls)[0] if isinstance(cls, abc.ABCMeta) else ()
    state = steps, list(own), [each() for each in registry if each()]
    arguments = type(cls), cls.__name__, cls.__bases__, first | {"__qualname__": cls.__qualname__}
    return with_state(rebuild.empty_class, arguments, rebuild.finish_class, state)


def _reduce_cached_function(function: Any) -> Reduced:
    if is_importable(function):
        return None
    arguments = function.__wrapped__, function.cache_parameters()
    return with_state(rebuild.cached_function, arguments, rebuild.update_dict, vars(function))


def _reduce_type_variable(variable: Any) -> Reduced:
    if variable.__module__ != "__main__" and hasattr(sys.modules[variable.__module__], variable.__name__):
        return None
    options = {name: getattr(variable, f"__{name}__") for name in ("bound", "covariant", "contravariant")}
    return rebuild.type_variable, (variable.__name__, variable.__constraints__, options)


def _reduce_weak_reference(reference: Any) -> Reduced:
    return None if reference.__callback__ else (rebuild.weak_reference, (reference(),))


_BY_TYPE: dict[Any, typing.Callable[[Any], Reduced]] = {
    types.FunctionType: _reduce_function,
    types.CodeType: _reduce_code,
    types.CellType: _reduce_cell,
    # Pickle would look the method up by its name, and may find another.
    types.MethodType: lambda method: (types.MethodType, (method.__func__, method.__self__)),
    types.MappingProxyType: lambda proxy: (types.MappingProxyType, (gc.get_referents(proxy)[0],)),
    classmethod: lambda method: (classmethod, (method.__func__,)),
    staticmethod: lambda method: (staticmethod, (method.__func__,)),
    property: lambda each: (property, (each.fget, each.fset, each.fdel, each.__doc__)),
    functools.cached_property: lambda each: (type(each), (each.func,), {"attrname": each.attrname}),
    CACHED_FUNCTION: _reduce_cached_function,
    typing.TypeVar: _reduce_type_variable,
    typing.ForwardRef: lambda reference: (typing.ForwardRef, (reference.__forward_arg__,)),
    weakref.ref: _reduce_weak_reference,
}
