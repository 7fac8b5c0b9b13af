"""The functions that saved variables call as they load. Their names and parameters are a stored format.

One that returns None changes its first argument: `loading.py` relies on that to tell what a failure has spoiled.
"""

import abc
import collections
import functools
import importlib
import importlib.util
import linecache
import marshal
import os
import types
import typing
import weakref
from typing import Any

# The loader puts a guard in its place.
_open = open


def module(name: str) -> types.ModuleType:
    return importlib.import_module(name)


def module_attribute(name: str, attribute: str) -> Any:
    return getattr(module(name), attribute)


def code(magic: bytes, marshalled: bytes, lines: list[str] | None) -> Any:
    if magic != importlib.util.MAGIC_NUMBER:
        raise ValueError("it was compiled by another version of Python, so run its cell again")
    made = marshal.loads(marshalled)
    if lines:  # for tracebacks and inspect.getsource
        linecache.cache.setdefault(made.co_filename, (sum(map(len, lines)), None, lines, made.co_filename))
    return made


def function(body: types.CodeType, namespace: Any, closure: Any) -> types.FunctionType:
    is_a_module = isinstance(namespace, types.ModuleType)
    return types.FunctionType(body, vars(namespace) if is_a_module else namespace, None, None, closure)


def cell() -> Any:
    return types.CellType()


def cached_function(wrapped: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(wrapped)


def type_variable(name: str, constraints: tuple[Any, ...], options: dict[str, Any]) -> Any:
    make: Any = typing.TypeVar
    made = make(name, *constraints, **options)
    made.__module__ = "__main__"
    return made


def weak_reference(target: Any) -> Any:
    return weakref.ref(set() if target is None else target)


def empty_class(metaclass: Any, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
    """Make a class without running a metaclass's Python code again, since what that did is among its attributes."""

    def native(method: str) -> Any:
        owners = (each for each in metaclass.__mro__ if method in vars(each))
        found = (getattr(each, method) for each in owners)
        return next(each for each in found if not isinstance(each, types.FunctionType))

    new = abc.ABCMeta.__new__ if issubclass(metaclass, abc.ABCMeta) else native("__new__")
    made = new(metaclass, name, bases, dict(namespace))
    native("__init__")(made, name, bases, namespace)
    return made


def set_class_attribute(cls: type, name: str, value: Any) -> None:
    type.__setattr__(cls, name, value)


def set_class_attribute_last(cls: type, name: str, value: Any, last_steps: list[Any]) -> None:
    last_steps.append(functools.partial(set_class_attribute, cls, name, value))


def finish_class(cls: Any, state: tuple[Any, list[str], list[type]]) -> None:
    _steps, names, virtual_subclasses = state
    for added_by_a_base in vars(cls).keys() - {*names, "__dict__", "__weakref__"}:
        type.__delattr__(cls, added_by_a_base)
    for each in virtual_subclasses:
        abc.ABCMeta.register(cls, each)


def instance(base: Any, cls: type, *arguments: Any) -> Any:
    return base.__new__(cls, *arguments)


def fill(target: Any, state: tuple[Any, Any, Any]) -> None:
    attributes, slots, items = state
    if attributes is not None:
        object.__setattr__(target, "__dict__", attributes)
    for name, value in (slots or {}).items():
        object.__setattr__(target, name, value)
    if items:
        (dict.update if isinstance(items, dict) else list.extend)(target, items)


def fill_collection(target: Any, state: tuple[Any, Any, Any, Any]) -> None:
    attributes, slots, items, option = state
    fill(target, (attributes, slots, None))
    if isinstance(target, collections.OrderedDict):
        for key, value in items:
            collections.OrderedDict.__setitem__(target, key, value)
    elif isinstance(target, collections.defaultdict):
        collections.defaultdict.__init__(target, option, items)
    elif isinstance(target, collections.deque):
        collections.deque.__init__(target, items, option)
    else:
        set.update(target, items)


def closed_file(name: Any, mode: str, encoding: str | None) -> Any:
    with _open(os.devnull, mode.replace("x", "w"), encoding=encoding) as made:
        buffered: Any = getattr(made, "buffer", made)
        buffered.raw.name = name
    return made


def set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def update_dict(target: Any, attributes: dict[str, Any]) -> None:
    vars(target).update(attributes)


def array(memory: Any, region: int, layout: tuple[Any, ...], writeable: bool) -> Any:
    return array_over(memory.array(region), layout, writeable)


def array_over(buffer: Any, layout: tuple[Any, ...], writeable: bool) -> Any:
    shape, dtype, offset, strides = layout
    made = module("numpy").ndarray(shape, dtype, buffer, offset, strides)
    made.flags.writeable = writeable
    return made


def fill_objects(target: Any, state: tuple[list[Any], bool]) -> None:
    items, writeable = state
    flat = target.ravel("K")
    for index, item in enumerate(items):
        flat[index] = item
    target.flags.writeable = writeable


def view_of_objects(base: Any, layout: tuple[Any, ...], writeable: bool) -> Any:
    shape, _dtype, offset, strides = layout
    start = base.ravel("K")[offset // base.itemsize :]
    return module("numpy.lib.stride_tricks").as_strided(start, shape, strides, writeable=writeable)


def array_as(plain: Any, cls: type) -> Any:
    return plain.view(cls)


def track_block(block: Any, references: Any) -> None:
    block.refs = references
    references.add_reference(block)


def track_index(index: Any, references: Any) -> None:
    index._references = references
    references.add_index_reference(index)


def storage(memory: Any, region: int) -> Any:
    return memory.storage(region)


def typed_storage(untyped: Any, dtype: Any) -> Any:
    return module("torch").storage.TypedStorage(wrap_storage=untyped, dtype=dtype, _internal=True)


def device(memory: Any, name: str) -> Any:
    return module("torch").device(memory.place(name))


def tensor(cls: type, untyped: Any, layout: tuple[Any, ...], flags: tuple[bool, bool, bool]) -> Any:
    torch = module("torch")
    (shape, dtype, offset, strides), (is_conjugate, is_negative, is_inference) = layout, flags
    with torch.inference_mode(is_inference):
        made = torch.empty(0, dtype=dtype, device=untyped.device).set_(untyped, offset, shape, strides)
        made = made.conj() if is_conjugate else made
        made = made._neg_view() if is_negative else made
        return made.detach() if cls is torch.Tensor else torch.Tensor._make_subclass(cls, made)


def tensor_view(base: Any, layout: tuple[Any, ...]) -> Any:
    shape, _dtype, offset, strides = layout
    return base.as_strided(shape, strides, offset)


def finish_tensor(target: Any, state: tuple[bool, Any, dict[str, Any], dict[str, Any]]) -> None:
    requires_grad, grad, hooks, attributes = state
    if requires_grad:
        with module("torch").inference_mode(target.is_inference()):
            target.requires_grad_()
    if grad is not None:
        target.grad = grad
    set_attributes(target, hooks)
    update_dict(target, attributes)


def optimizer(cls: Any) -> Any:
    made = object.__new__(cls)
    if hasattr(made, "_patch_step_function"):  # before a scheduler's wrapper of `step` looks that up
        made._patch_step_function()
    return made


def pretrained_model(cls: Any) -> Any:
    # Its `__init__` would have done this. Without it, a model returns None for its hidden states and attentions.
    registry = getattr(module("transformers.modeling_utils"), "_CAN_RECORD_REGISTRY", {})
    registry[str(cls)] = getattr(cls, "_can_record_outputs", None)
    return object.__new__(cls)


def set_random_states(states: dict[str, Any]) -> None:
    """Put back the random states, and the count by which torch numbers hooks."""
    module("random").setstate(states["random"])
    if "numpy" in states:
        generator, state = states["numpy"]
        if generator is not None:
            module("numpy.random").set_bit_generator(generator)
        module("numpy.random").set_state(state)
    if "torch" in states:
        torch, (seed, cpu, gpus, next_hook) = module("torch"), states["torch"]
        torch.cuda.manual_seed_all(seed)
        torch.set_rng_state(cpu)
        if gpus and torch.cuda.is_available():
            torch.cuda.init()  # or the seed, which waits for this, would be applied after the states
            torch.cuda.set_rng_state_all(gpus[: torch.cuda.device_count()])
        # Or a new hook would take the place of a restored one with the same number.
        handle = torch.utils.hooks.RemovableHandle
        handle.next_id = max(handle.next_id, next_hook)
