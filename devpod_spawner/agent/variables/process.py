"""What belongs to a kernel's process or its modules, and so is found again, or refused, rather than saved."""

import builtins
import io
import sys
import types
from typing import Any

from . import rebuild
from .definitions import HEAP_TYPE, LAST_STEPS, Reduced, Unsaveable, with_state
from .libraries import MEMORY
from .module_state import DEFINITIONS, is_own_file

# These belong to the process, so a variable that holds one gets the new process's.
PROCESS_OBJECTS = {
    "builtins": ("__dict__",),
    "os": ("environ",),
    "sys": ("argv", "modules", "path", "stdin", "stdout", "stderr"),
    # Notebooks test for these with `is` and `in`.
    "math": ("nan",),
    "numpy": ("nan",),
    "random": ("_inst",),
    "numpy.random.mtrand": ("_rand",),
    "torch": ("default_generator",),
    "matplotlib": ("rcParams",),
    "pandas": ("options",),
}
# Their objects stand for something outside the process's memory, although some of them would pickle.
LIVE_PACKAGES = {
    *("_asyncio", "_thread", "asyncio", "comm", "concurrent", "ipykernel", "ipywidgets", "mmap"),
    *("multiprocessing", "socket", "sqlite3", "ssl", "subprocess", "tempfile", "threading", "zmq"),
}
GENERATORS = (types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)
PICKLE_METHODS = ("__reduce__", "__reduce_ex__", "__getstate__")
FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
# Where tqdm draws.
DISPLAYS = ("fp", "sp", "disp", "container", "dynamic_ncols")


def reduce_finished(value: Any) -> Reduced:
    """Reduce a closed file or progress bar. Most notebooks have one lying about, and it would hold their GPU."""
    kind = type(value)
    if (
        kind in FILES
        and value.closed
        and type(getattr(getattr(value, "buffer", value), "raw", None)) is io.FileIO
    ):
        return rebuild.closed_file, (value.name, value.mode, getattr(value, "encoding", None))
    if (tqdm := sys.modules.get("tqdm.std")) and issubclass(kind, tqdm.tqdm) and value.disable:
        state = vars(value) | dict.fromkeys(DISPLAYS)
        return with_state(rebuild.instance, (object, kind), rebuild.update_dict, state)
    return None


def refuse_what_is_live(kind: type) -> None:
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


def is_a_modules_own(value: Any) -> bool:
    """Whether a module's global is a sentinel, such as `dataclasses.MISSING`, which a copy could not stand in for."""
    kind = type(value)
    if kind is object or kind is types.MethodType:
        return True
    is_a_marker = kind.__module__ in ("dataclasses", "__future__") or "sentinel" in kind.__name__.lower()
    if is_a_marker and kind.__module__ != "__main__":
        return True
    is_plain = all(each.__flags__ & HEAP_TYPE and "__slots__" not in vars(each) for each in kind.__mro__[:-1])
    is_native = kind.__new__ is not vars(object)["__new__"]
    return (
        is_plain
        and not is_native
        and kind.__module__ != "__main__"
        and getattr(value, "__dict__", None) == {}
    )


def module_globals(main: types.ModuleType) -> dict[int, tuple[str, str]]:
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
    for name in ("dataclasses", "typing", "inspect", "__future__"):
        if name in sys.modules:
            found.update({id(value): (name, key) for key, value in vars(sys.modules[name]).items()})
    return found


def live_objects(main: types.ModuleType) -> dict[int, str]:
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


def is_shared_data(value: Any, module: str, name: str) -> bool:
    """Whether a module's global is data that the notebook might change, or expect the module to."""
    kind = type(value)
    can_change = kind.__hash__ is None or bool(kind.__dictoffset__)
    is_in_reach = not name.startswith("_") or is_own_file(vars(sys.modules[module]).get("__file__"))
    return can_change and is_in_reach and not issubclass(kind, DEFINITIONS)
