"""The libraries' settings that notebooks often change. Their names are a stored format."""

import contextlib
import importlib
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .store import describe_error


class Setting(NamedTuple):
    """How to read and write one setting of a module. Some have a value for each thread."""

    module: str
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]
    is_per_thread: bool = False


def _cudnn(name: str) -> Setting:
    return Setting("torch.backends.cudnn", operator.attrgetter(name), lambda m, to: setattr(m, name, to))


def _set_default_device(torch: Any, name: str) -> None:
    torch.empty(0, device=name)  # raises if the GPU is gone
    torch.set_default_device(name)


def _changed_options(pandas: Any) -> dict[str, Any]:
    config = pandas._config.config
    return {
        key: value
        for key, option in config._registered_options.items()
        if (value := config._get_root(key)[0][key.rpartition(".")[2]]) != option.defval
    }


def _changed_style(matplotlib: Any) -> dict[str, Any]:
    # As a plain dict, since looking up the backend chooses one.
    usual = dict(dict.items(matplotlib.rcParamsOrig))
    changed = {key: value for key, value in dict.items(matplotlib.rcParams) if value != usual.get(key)}
    return {key: changed[key] for key in changed.keys() - {"backend", "backend_fallback", "interactive"}}


SETTINGS = {
    "the recursion limit": Setting(
        "sys", lambda m: m.getrecursionlimit(), lambda m, to: m.setrecursionlimit(to)
    ),
    "multiprocessing's start method": Setting(
        "multiprocessing",
        lambda m: m.get_start_method(allow_none=True),
        lambda m, to: m.set_start_method(to, force=True),
    ),
    "decimal's context": Setting("decimal", lambda m: m.getcontext(), lambda m, to: m.setcontext(to), True),
    "np.seterr": Setting("numpy", lambda m: m.geterr(), lambda m, to: m.seterr(**to), True),
    "np.set_printoptions": Setting(
        "numpy", lambda m: m.get_printoptions(), lambda m, to: m.set_printoptions(**to), True
    ),
    "pandas' options": Setting(
        "pandas", _changed_options, lambda m, to: [m.set_option(*each) for each in to.items()]
    ),
    "rcParams": Setting("matplotlib", _changed_style, lambda m, to: m.rcParams.update(to)),
    "sklearn.set_config": Setting(
        "sklearn", lambda m: m.get_config(), lambda m, to: m.set_config(**to), True
    ),
    "torch's grad mode": Setting(
        "torch", lambda m: m.is_grad_enabled(), lambda m, to: m.set_grad_enabled(to), True
    ),
    "torch's default device": Setting(
        "torch", lambda m: str(m.get_default_device()), _set_default_device, True
    ),
    "torch.cuda.set_device": Setting(
        "torch.cuda",
        lambda m: m.current_device() if m.is_initialized() else 0,
        lambda m, to: m.set_device(to),
        True,
    ),
    "torch's anomaly mode": Setting(
        "torch", lambda m: m.is_anomaly_enabled(), lambda m, to: m.set_anomaly_enabled(to), True
    ),
    "torch.set_printoptions": Setting(
        "torch._tensor_str", lambda m: m.get_printoptions(), lambda m, to: m.set_printoptions(**to)
    ),
    "torch's default dtype": Setting(
        "torch", lambda m: m.get_default_dtype(), lambda m, to: m.set_default_dtype(to)
    ),
    "torch's matmul precision": Setting(
        "torch", lambda m: m.get_float32_matmul_precision(), lambda m, to: m.set_float32_matmul_precision(to)
    ),
    "torch's deterministic mode": Setting(
        "torch", lambda m: m.get_deterministic_debug_mode(), lambda m, to: m.set_deterministic_debug_mode(to)
    ),
    **{f"cudnn.{name}": _cudnn(name) for name in ("enabled", "benchmark", "deterministic", "allow_tf32")},
}


def read_settings(*, per_thread: bool) -> dict[str, Any]:
    """The process's settings, or this thread's, of the modules that are imported."""
    found = {}
    for name, setting in SETTINGS.items():
        if setting.is_per_thread == per_thread and setting.module in sys.modules:
            with contextlib.suppress(Exception):  # this version of the library lacks it
                found[name] = setting.read(sys.modules[setting.module])
    return found


def write_settings(values: Mapping[str, Any]) -> dict[str, str]:
    """Put back those that differ. Returns what failed, and why."""
    failed = {}
    for name, value in values.items():
        try:
            module = importlib.import_module((setting := SETTINGS[name]).module)
            if setting.read(module) != value:
                setting.write(module, value)
        except Exception as error:
            failed[name] = describe_error(error)
    return failed
