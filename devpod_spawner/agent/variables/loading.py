"""Reading what `saving.py` wrote. A value that fails to load costs only the names that reach it."""

import builtins
import contextlib
import functools
import gc
import io
import json
import pickle
import sys
import threading
import types
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from . import rebuild
from .memory import Memory
from .settings import write_settings
from .store import LAYOUT, LIBRARY_STATES, MEMORY_FILE, OF_A_MODULE, VALUES, describe_error

ATOMS = {str, bytes, int, float, complex, bool, type(None)}
# How many operands each opcode that builds a value takes from the stack. None is all since the last mark.
MAKERS: dict[bytes, int | None] = {
    **{pickle.REDUCE: 2, pickle.NEWOBJ: 2, pickle.NEWOBJ_EX: 3, pickle.STACK_GLOBAL: 2, pickle.BINPERSID: 1},
    **{pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3, pickle.TUPLE: None, pickle.FROZENSET: None},
}
# The same, for those that fill the value below their operands.
FILLERS: dict[bytes, int | None] = {
    **{pickle.BUILD: 1, pickle.APPEND: 1, pickle.SETITEM: 2},
    **{pickle.APPENDS: None, pickle.SETITEMS: None, pickle.ADDITEMS: None},
}
RUN_CODE = {pickle.REDUCE, pickle.NEWOBJ, pickle.NEWOBJ_EX, pickle.BUILD}
CRASHED = "loading it ended the kernel"
UNHASHED = "it is in a cycle of keys that cannot be hashed yet"


@dataclass
class Loaded:
    """The values that came back, and why others did not."""

    values: dict[str, Any] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    moved: set[str] = field(default_factory=set)
    """The GPUs whose tensors are now on the CPU."""
    copied: list[str] = field(default_factory=list)
    """The modules' globals of which the values now hold a copy."""


class _Surroundings:
    """Resolves the persistent ids of one attempt to load."""

    def __init__(self, main: types.ModuleType, memory: Memory) -> None:
        self.memory = memory
        self.last_steps: list[Callable[[], None]] = []
        self._own = {"main": main, "globals": vars(main), "memory": memory, "last steps": self.last_steps}

    def bind(self, name: str, value: Any) -> None:
        """Show a value to the notebook's own code, such as a `__setstate__`, that runs as later ones load."""
        self._own["globals"][name] = value  # type: ignore[index]

    def find(self, identifier: str) -> Any:
        kind, *names = identifier.split(":")
        if kind == "rebuild":
            return getattr(rebuild, *names)
        if kind == "process":
            return rebuild.module_attribute(*names)
        return rebuild.module("IPython").get_ipython() if kind == "shell" else self._own[kind]


def load(
    main: types.ModuleType,
    folder: Path,
    names: list[str],
    skip: Collection[str] = (),
    on_name: Callable[[str], None] = lambda name: None,
) -> Loaded:
    """Load the records `names` for the module `main`, which is left as it is. No code of those in `skip` is run."""
    layout = json.loads((folder / LAYOUT).read_bytes())
    with (folder / VALUES).open("rb") as values, (folder / MEMORY_FILE).open("rb") as memory, _no_writing():
        loaded = None
        if not skip:
            surroundings = _Surroundings(main, Memory(layout, memory))
            with contextlib.suppress(Exception, SystemExit), _left_as_it_is(main, names):
                loaded = _load_quickly(values, surroundings, names, on_name)
        if loaded is None:
            surroundings = _Surroundings(main, Memory(layout, memory))
            gc.collect()  # the first attempt's tensors
            values.seek(0)
            with _left_as_it_is(main, names):
                loaded = _CarefulUnpickler(values, surroundings).load_all(names, skip, on_name)
    for step in surroundings.last_steps:
        step()
    surroundings.memory.release()
    loaded.moved = surroundings.memory.moved
    _finish(loaded, names)
    return loaded


def _finish(loaded: Loaded, names: list[str]) -> None:
    """Act on the records that are no variables, and take them out."""
    for name in (each for each in names if each.startswith(OF_A_MODULE)):
        module, _, attribute = name.removeprefix(OF_A_MODULE).partition(":")
        if loaded.failed.pop(name, None) is None:
            value = loaded.values.pop(name)
            if module in sys.modules and vars(sys.modules[module]).get(attribute) is not value:
                loaded.copied.append(f"{module}.{attribute}")
    if LIBRARY_STATES in loaded.values:
        states, settings = loaded.values.pop(LIBRARY_STATES)
        try:
            rebuild.set_random_states(states)
        except Exception as error:
            loaded.failed["the random states"] = describe_error(error)
        loaded.failed |= write_settings(settings)


@contextlib.contextmanager
def _left_as_it_is(main: types.ModuleType, names: list[str]) -> Iterator[None]:
    before = {name: vars(main)[name] for name in names if name in vars(main)}
    try:
        yield
    finally:
        for name in names:
            vars(main).pop(name, None)
        vars(main).update(before)


def _load_quickly(
    file: BinaryIO, surroundings: _Surroundings, names: list[str], on_name: Callable[[str], None]
) -> Loaded | None:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, identifier: str) -> Any:
            return surroundings.find(identifier)

    unpickler, loaded = Unpickler(file), Loaded()
    for name in names:
        on_name(name)
        _, loaded.values[name] = unpickler.load()
        surroundings.bind(name, loaded.values[name])
    return loaded if all(map(_finds_its_keys, unpickler.memo.copy().values())) else None


def _finds_its_keys(value: Any) -> bool:
    """False for a dict or set in a cycle that hashed a key before the key had its attributes."""
    for kind in (dict, set, frozenset):
        if issubclass(type(value), kind):
            keys: Any = kind.__iter__(value)
            return all(type(key) in ATOMS or kind.__contains__(value, key) for key in keys)
    return True


class _CarefulUnpickler(pickle._Unpickler):
    """A slow unpickler that carries on after a failure, and follows which values hold the one that failed."""

    stack: list[Any]
    metastack: list[list[Any]]

    def __init__(self, file: BinaryIO, surroundings: _Surroundings) -> None:
        super().__init__(file)
        self._find, self._bind = surroundings.find, surroundings.bind
        self._is_skipping = False
        self._spoiled: dict[int, str] = {}
        self._holders: defaultdict[int, list[Any]] = defaultdict(list)
        self._kept: list[Any] = []  # so that no id is used twice
        self._keyed: dict[int, tuple[Any, list[Any]]] = {}
        self._unfilled: set[int] = set()
        self.dispatch = dict(self.dispatch)  # type: ignore[misc]
        for opcode in MAKERS | FILLERS:
            self.dispatch[opcode[0]] = functools.partial(_CarefulUnpickler._step, opcode=opcode)

    def persistent_load(self, identifier: str) -> Any:
        return self._find(identifier)

    def load_all(self, names: list[str], skip: Collection[str], on_name: Callable[[str], None]) -> Loaded:
        values = {}
        for name in names:
            on_name(name)
            self._is_skipping = name in skip
            _, values[name] = self.load()
            self._hash_again()
            if id(values[name]) not in self._spoiled:
                self._bind(name, values[name])
        for each in self.memo.values():  # type: ignore[attr-defined]
            with contextlib.suppress(Exception):
                if id(each) not in self._spoiled and not _finds_its_keys(each):
                    self._spoil(each, UNHASHED)
        failed = {
            name: self._spoiled[id(value)] for name, value in values.items() if id(value) in self._spoiled
        }
        return Loaded({name: value for name, value in values.items() if name not in failed}, failed)

    def _step(self, opcode: bytes) -> None:
        is_filler = opcode in FILLERS
        count = (FILLERS if is_filler else MAKERS)[opcode]
        below = self.metastack[-1] if count is None else self.stack
        height, marks = len(below) - (count or 0), len(self.metastack) - (count is None)
        operands = self.stack[-count:] if count else list(self.stack)
        target = below[height - 1] if is_filler else None
        is_keyed = type(target) in (dict, set, defaultdict) and opcode not in RUN_CODE
        reason = self._reason_to_skip(opcode, [target, *operands])
        if is_keyed:
            self._keyed.setdefault(id(target), (target, []))[1].extend(operands)
        if not reason:
            try:
                pickle._Unpickler.dispatch[opcode[0]](self)  # type: ignore[arg-type]
            except (Exception, SystemExit) as error:
                if is_keyed:
                    self._unfilled.add(id(target))
                else:
                    reason = describe_error(error)
        is_tuple = opcode in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)
        if reason or is_filler:
            self.stack = below
            self.append = below.append
            del below[height:], self.metastack[marks:]
            if not is_filler:
                below.append(tuple(operands) if is_tuple else object())
        result = below[-1]
        if opcode == pickle.REDUCE and (result is None or reason) and self._is_a_setter(*operands):
            result = operands[1][0]
        if opcode == pickle.FROZENSET and not reason:
            self._keyed[id(result)] = result, operands
        self._note(result, operands, reason)

    def _is_a_setter(self, function: Any, arguments: Any) -> bool:
        if getattr(function, "__module__", None) == rebuild.__name__:
            return function.__annotations__.get("return", ...) is None
        # A value's own `state_setter` is the only call whose result is thrown away.
        return len(arguments) == 2 and self._next_opcode() == pickle.POP

    def _next_opcode(self) -> bytes:
        frame = self._unframer.current_frame  # type: ignore[attr-defined]
        return bytes(frame.getbuffer()[frame.tell() : frame.tell() + 1]) if frame else b""

    def _reason_to_skip(self, opcode: bytes, operands: list[Any]) -> str | None:
        if self._is_skipping and (
            opcode in RUN_CODE or (opcode == pickle.STACK_GLOBAL and operands[1] not in sys.modules)
        ):
            return CRASHED
        if opcode == pickle.REDUCE and any(id(each) in self._unfilled for each in operands[2]):
            return UNHASHED
        return next((self._spoiled[id(each)] for each in operands if id(each) in self._spoiled), None)

    def _note(self, result: Any, operands: list[Any], reason: str | None) -> None:
        if type(result) in ATOMS:
            return
        self._kept += result, operands
        for each in operands:
            if type(each) not in ATOMS:
                self._holders[id(each)].append(result)
        if reason:
            self._spoil(result, reason)

    def _spoil(self, value: Any, reason: str) -> None:
        pending = [value]
        while pending:
            if id(each := pending.pop()) not in self._spoiled:
                self._spoiled[id(each)] = reason
                pending += self._holders[id(each)]

    def _hash_again(self) -> None:
        """Fill the record's dicts and sets again where a key was not yet whole."""
        for key, (container, items) in self._keyed.items():
            try:
                if key in self._spoiled or (key not in self._unfilled and _finds_its_keys(container)):
                    continue
                container.clear()  # a frozenset has none, and is lost
                is_a_dict = isinstance(container, dict)
                container.update(zip(items[::2], items[1::2], strict=True) if is_a_dict else items)
            except Exception as error:
                self._spoil(container, describe_error(error))
        self._keyed.clear()
        self._unfilled.clear()


@contextlib.contextmanager
def _no_writing() -> Iterator[None]:
    """Keep a value's own loading code from opening a file for writing, which could empty it. Imports may."""
    real, guarded = builtins.open, {threading.get_ident()}

    def checked_open(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        if threading.get_ident() in guarded and set(mode) & set("wax+") and not _is_importing():
            raise PermissionError(f"it would open {file} for writing")
        return real(file, mode, *arguments, **options)

    # A module that is imported meanwhile may keep it, and a partial, like the real one, does not become a method.
    builtins.open = io.open = functools.partial(checked_open)
    try:
        yield
    finally:
        guarded.clear()
        builtins.open = io.open = real


def _is_importing() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_code is not load.__code__:
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False
