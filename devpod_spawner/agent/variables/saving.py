"""Writing a namespace's variables as one graph, so that what they share stays shared.

Each name is one record of a pickle stream with one memo. A record that fails is taken back, with its part of the memo,
so a value that cannot be saved costs only the names that reach it.
"""

import copyreg
import functools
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
from .definitions import Unsaveable, reduce_definition
from .instances import is_made_again, plain_base, reduce_instance
from .libraries import Libraries, random_states, what_is_lost
from .memory import write_memory
from .process import (
    is_a_modules_own,
    is_shared_data,
    live_objects,
    module_globals,
    reduce_finished,
    refuse_what_is_live,
)
from .store import LAYOUT, LIBRARY_STATES, MEMORY_FILE, OF_A_MODULE, VALUES, Contents, describe_error

T = TypeVar("T")

PROTOCOL = 5
# Pickle recurses, and a linked list may be long.
STACK_BYTES = 256 * 2**20
RECURSION_LIMIT = 100_000
TOO_LARGE = "it does not fit in"
PARTED = "Restored apart from the dicts that vars() gave of them"
MADE_AGAIN = "Made again by calling their class, which may have changed their attributes"
REORDERED = "Sets whose order may have changed"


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
        self._globals, self._live = module_globals(main), live_objects(main)
        self._check_class: Callable[[type], Any] = functools.cache(_check_class)
        self._dicts: set[int] = set()
        self._globals_met: dict[int, Any] = {}
        self._caveats: dict[int, str] = {}
        self._caveats_met: set[str] = set()
        self._kept: list[Any] = []  # so that no id in `_caveats` is used twice

    def dump_all(self, variables: Mapping[str, Any], settings: Mapping[str, Any]) -> Contents:
        contents = Contents()
        shared: dict[Any, Any] = {}
        self._dicts = {id(each) for each in variables.values() if type(each) is dict}
        # Imports and definitions first: values need them to load, and they must not fail with one that uses them.
        kinds = (types.ModuleType, (type, types.FunctionType), object)
        records = sorted(
            variables.items(), key=lambda item: [issubclass(type(item[1]), k) for k in kinds].index(True)
        )
        for name, value in [*records, (LIBRARY_STATES, (random_states(), settings))]:
            self._globals_met, self._caveats_met = {}, set()
            if reason := self._dump_record(name, value):
                contents.unsaved[name] = reason
                continue
            contents.names.append(name)
            if issubclass(type(value), set | frozenset) and len(value) > 1:
                self._caveats_met.add(REORDERED)
            for caveat in self._caveats_met:
                contents.caveats.setdefault(caveat, []).append(name)
            shared |= self._globals_met if name != LIBRARY_STATES else {}
        # These are in the memo by now. The loader compares each with its module's.
        for key, value in shared.items():
            name = OF_A_MODULE + ":".join(place := self._globals[key])
            if is_shared_data(value, *place) and not self._dump_record(name, value):
                contents.shared.append(name)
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
            raise Unsaveable(f"{TOO_LARGE} the {self._most_bytes / 2**30:.3g} GiB that there is room for")

    def persistent_id(self, value: Any) -> Any:
        """Pickle calls this for every reference, also to lists, dicts and what it has met before."""
        if (key := id(value)) in self._live:
            return self._live[key]
        if key in self._globals:
            self._globals_met[key] = value
        if key in self._caveats:
            self._caveats_met.add(self._caveats[key])
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._globals and is_a_modules_own(value):
            return rebuild.module_attribute, self._globals[id(value)]
        if caveat := what_is_lost(value):
            self._note(value, caveat)
        if reduced := reduce_definition(value) or self.libraries.reduce(value) or reduce_finished(value):
            return reduced
        if kind is types.FunctionType or issubclass(kind, type):
            return NotImplemented
        if base := self._check_class(kind):
            return reduce_instance(value, base)
        if kind.__dictoffset__ and id(getattr(value, "__dict__", None)) in self._dicts:
            self._note(value, PARTED)
        registered: Any = copyreg.dispatch_table.get(kind)
        own = registered(value) if registered else value.__reduce_ex__(PROTOCOL)
        if isinstance(own, str) and getattr(value, "__module__", None) == "__main__":
            raise Unsaveable(f"a {kind.__name__} can be saved only by its name")
        if is_made_again(kind, own):
            self._note(value, MADE_AGAIN)
        return own

    def _note(self, value: Any, caveat: str) -> None:
        self._caveats[id(value)] = caveat
        self._caveats_met.add(caveat)
        self._kept.append(value)


def _check_class(kind: type) -> type | None:
    refuse_what_is_live(kind)
    return plain_base(kind)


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
    return _with_a_deep_stack(lambda: _Pickler(main, None, most_bytes, lambda: None).dump_all(variables, {}))


def save(
    main: types.ModuleType,
    variables: Mapping[str, Any],
    folder: Path,
    most_bytes: int,
    check: Callable[[], None] = lambda: None,
    settings: Mapping[str, Any] = {},
) -> Contents:
    """Write `variables`, which belong to the module `main`, into an empty folder. `check` may raise `Cancelled`."""
    with (folder / VALUES).open("wb") as values, (folder / MEMORY_FILE).open("wb") as memory:
        pickler = _Pickler(main, values, most_bytes, check)
        contents = _with_a_deep_stack(lambda: pickler.dump_all(variables, dict(settings)))
        layout = write_memory(pickler.libraries.regions, memory, check)
        contents.size = values.tell() + memory.tell()
        with (folder / LAYOUT).open("w") as index:
            json.dump(layout, index)
            for file in (values, memory, index):
                file.flush()
                os.fsync(file.fileno())
    return contents
