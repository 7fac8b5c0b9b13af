"""Writing a namespace's variables as one graph, so that what they share stays shared.

Each name is one record of a pickle stream with one memo. A record that fails is taken back, with its part of the memo,
so a value that cannot be saved costs only the names that reach it.
"""

import builtins
import copyreg
import io
import json
import os
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from . import rebuild
from .definitions import LAST_STEPS, Unsaveable, reduce_definition
from .libraries import MEMORY, Libraries, library_states
from .memory import write_memory
from .store import LAYOUT, LIBRARY_STATES, MEMORY_FILE, VALUES, Contents, describe_error

T = TypeVar("T")

PROTOCOL = 5
# Pickle recurses, and a linked list may be long.
STACK_BYTES = 256 * 2**20
RECURSION_LIMIT = 100_000
# These belong to the process, so a variable that holds one gets the new process's.
PROCESS_OBJECTS = {
    "builtins": ("__dict__",),
    "os": ("environ",),
    "sys": ("argv", "modules", "path", "stdin", "stdout", "stderr"),
    "random": ("_inst",),
    "numpy.random.mtrand": ("_rand",),
    "torch": ("default_generator",),
    "matplotlib": ("rcParams",),
    "pandas": ("options",),
}
# Their objects stand for something outside the process's memory, although some of them would pickle.
LIVE_PACKAGES = {
    *(
        "_asyncio",
        "_thread",
        "asyncio",
        "comm",
        "concurrent",
        "ipykernel",
        "ipywidgets",
        "mmap",
        "multiprocessing",
    ),
    *("socket", "sqlite3", "ssl", "subprocess", "tempfile", "threading", "zmq"),
}
GENERATORS = (types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)
PICKLE_METHODS = ("__reduce__", "__reduce_ex__", "__getstate__")


class Cancelled(BaseException):
    """Raised by a save's `check` to give it up. No value's own code takes it for an error of its own."""


class _Output:
    """The pickle stream's file, or only a count of its bytes. A failure of the disk is not one value's failure."""

    def __init__(self, file: Any, check_size: Callable[[], None]) -> None:
        self._file, self._check_size = file, check_size
        self.size = 0
        self.error: OSError | None = None

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes
        self._check_size()
        try:
            if self._file:
                self._file.write(data)
        except OSError as error:
            self.error = error
            raise

    def truncate(self, size: int) -> None:
        self.size = size
        if self._file:
            self._file.seek(size)
            self._file.truncate()


class _Pickler(pickle.Pickler):
    def __init__(self, main: types.ModuleType, file: Any, most_bytes: int, check: Callable[[], None]) -> None:
        # Weakly, or the pickler would keep tensors that the user deletes alive until the next collection.
        this = weakref.proxy(self)
        self.output, self.libraries = _Output(file, lambda: this._check_size()), Libraries()
        super().__init__(self.output, PROTOCOL)
        self._most_bytes, self._check = most_bytes, check
        self._globals = _module_globals(main)
        self._live = _live_objects(main)

    def dump_all(self, variables: Mapping[str, Any]) -> Contents:
        contents = Contents()
        # Imports and definitions first, so that they do not fail with the first value that happens to use them.
        kinds = (types.ModuleType, (type, types.FunctionType), object)
        records = sorted(
            variables.items(), key=lambda item: [issubclass(type(item[1]), k) for k in kinds].index(True)
        )
        for name, value in [*records, (LIBRARY_STATES, library_states())]:
            graphs = self.libraries.lost_graphs
            if reason := self._dump_record(name, value):
                contents.unsaved[name] = reason
                continue
            contents.names.append(name)
            if self.libraries.lost_graphs > graphs or any(
                value is variables[each] for each in contents.detached
            ):
                contents.detached.append(name)
            if id(value) in self._globals:
                contents.from_modules[name] = self._globals[id(value)]
        contents.size = self.output.size + self.libraries.size
        return contents

    def _dump_record(self, name: str, value: Any) -> str | None:
        """Write one record, or return why it cannot be saved."""
        label, size, regions = [name], self.output.size, len(self.libraries.regions)
        try:
            self.dump((label, value))
        except (Exception, SystemExit) as error:
            if self.output.error:
                raise self.output.error from None
            memo = self.memo.copy()
            first = memo[id(label)][0]
            self.memo = {key: entry for key, entry in memo.items() if entry[0] < first}
            self.output.truncate(size)
            self.libraries.forget_regions(regions)
            if isinstance(error, RecursionError):
                return "it is nested too deeply"
            return str(error) if isinstance(error, Unsaveable) else describe_error(error)
        return None

    def _check_size(self) -> None:
        self._check()
        if self.output.size + self.libraries.size > self._most_bytes:
            raise Unsaveable(
                f"it does not fit in the {self._most_bytes / 2**30:.3g} GiB that there is room for"
            )

    def persistent_id(self, value: Any) -> Any:
        return self._live.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._globals and _is_a_modules_own(value):
            return rebuild.module_attribute, self._globals[id(value)]
        if reduced := reduce_definition(value) or self.libraries.reduce(value):
            return reduced
        if kind is types.FunctionType or issubclass(kind, type):
            return NotImplemented
        _refuse_what_is_live(kind)
        registered: Any = copyreg.dispatch_table.get(kind)
        own = registered(value) if registered else value.__reduce_ex__(PROTOCOL)
        if isinstance(own, str) and getattr(value, "__module__", None) == "__main__":
            raise Unsaveable(f"a {kind.__name__} can be saved only by its name")
        return own


def _refuse_what_is_live(kind: type) -> None:
    if issubclass(kind, GENERATORS):
        raise Unsaveable(f"it is or holds a {kind.__name__}")
    if issubclass(kind, io.IOBase) and not issubclass(kind, io.StringIO | io.BytesIO):
        raise Unsaveable("it is or holds a file")
    is_live = any(str(each.__module__).partition(".")[0] in LIVE_PACKAGES for each in kind.__mro__)
    # A finalizer releases something, such as a descriptor, whose number would be another's in a new process.
    has_finalizer = hasattr(kind, "__del__") and all(
        getattr(kind, name, None) is getattr(object, name, None) for name in PICKLE_METHODS
    )
    if (is_live and not issubclass(kind, BaseException)) or has_finalizer or kind.__name__ == "finalize":
        raise Unsaveable(f"it is or holds a {kind.__name__}, which ends with its process")


def _is_a_modules_own(value: Any) -> bool:
    """Whether a module's global is a sentinel, such as `dataclasses.MISSING`, which a copy could not stand in for."""
    kind = type(value)
    if kind is object or kind is types.MethodType:
        return True
    is_a_marker = kind.__module__ == "dataclasses" or "sentinel" in kind.__name__.lower()
    if is_a_marker and kind.__module__ != "__main__":
        return True
    is_plain = all(each.__flags__ & (1 << 9) and "__slots__" not in vars(each) for each in kind.__mro__[:-1])
    is_native = kind.__new__ is not vars(object)["__new__"]
    return (
        is_plain
        and not is_native
        and kind.__module__ != "__main__"
        and getattr(value, "__dict__", None) == {}
    )


def _module_globals(main: types.ModuleType) -> dict[int, tuple[str, str]]:
    """Where each global of the imported modules is first found, by its id."""
    found: dict[int, tuple[str, str]] = {}
    for name, module in reversed(list(sys.modules.items())):
        if issubclass(type(module), types.ModuleType) and module not in (
            main,
            builtins,
            sys,
            sys.modules["__main__"],
        ):
            namespace = object.__getattribute__(module, "__dict__")  # a lazy module must not load
            found.update({id(value): (name, key) for key, value in list(namespace.items())})
    # The module that defines a value's class is a surer home than one that imported the value.
    for name in ("dataclasses", "typing", "inspect"):
        if name in sys.modules:
            found.update({id(value): (name, key) for key, value in vars(sys.modules[name]).items()})
    return found


def _live_objects(main: types.ModuleType) -> dict[int, str]:
    """The persistent ids of what is not saved but found again. `loading.py` reads them."""
    live = {id(main): "main", id(vars(main)): "globals", id(MEMORY): "memory", id(LAST_STEPS): "last steps"}
    for name, value in vars(rebuild).items():
        if isinstance(value, types.FunctionType):
            live[id(value)] = f"rebuild:{name}"
    for module, names in PROCESS_OBJECTS.items():
        for name in names:
            if (value := getattr(sys.modules.get(module), name, None)) is not None:
                live[id(value)] = f"process:{module}:{name}"
    if (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
        live[id(shell)] = "shell"
    return live


def _with_a_deep_stack(work: Callable[[], T]) -> T:
    result: Future[T] = Future()

    def run() -> None:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
        finally:
            sys.setrecursionlimit(limit)

    usual = threading.stack_size(STACK_BYTES)
    try:
        (thread := threading.Thread(target=run, name="devpod-save", daemon=True)).start()
    finally:
        threading.stack_size(usual)
    thread.join()
    return result.result()


def survey(main: types.ModuleType, variables: Mapping[str, Any], most_bytes: int) -> Contents:
    """What a save would hold and leave out. It writes nothing, and reads no array's or tensor's data."""
    return _with_a_deep_stack(lambda: _Pickler(main, None, most_bytes, lambda: None).dump_all(variables))


def save(
    main: types.ModuleType,
    variables: Mapping[str, Any],
    folder: Path,
    most_bytes: int,
    check: Callable[[], None] = lambda: None,
) -> Contents:
    """Write `variables`, which belong to the module `main`, into an empty folder. `check` may raise `Cancelled`."""
    with (folder / VALUES).open("wb") as values, (folder / MEMORY_FILE).open("wb") as memory:
        pickler = _Pickler(main, values, most_bytes, check)
        contents = _with_a_deep_stack(lambda: pickler.dump_all(variables))
        layout = write_memory(pickler.libraries.regions, memory, check)
        contents.size = values.tell() + memory.tell()
        with (folder / LAYOUT).open("w") as index:
            json.dump(layout, index)
            for file in (values, memory, index):
                file.flush()
                os.fsync(file.fileno())
    return contents
