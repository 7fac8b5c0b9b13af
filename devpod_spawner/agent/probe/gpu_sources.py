"""The three ways of asking GPUs how busy they are."""

import contextlib
import ctypes
import json
import math
import re
import subprocess
from collections.abc import Callable
from typing import Any, NamedTuple

MIB = 2**20
NVML_LIBRARIES = ("libnvidia-ml.so.1",)
NVIDIA_SMI = ("nvidia-smi", "--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits")
AMD_SMI = ("amd-smi", "metric", "--usage", "--mem-usage", "--json")
TOOL_FOLDERS = ("", "/opt/rocm/bin/")
NVML_NOT_SUPPORTED, NVML_NO_PERMISSION = 3, 4
# NVML's error, and nvidia-smi's exit code, for a GPU that has fallen off the bus.
NVIDIA_GPU_IS_LOST = 15


class Gpu(NamedTuple):
    """One GPU's use. A figure is None where the GPU does not say, as under MIG."""

    percent: float | None
    memory_bytes: int | None


class Unreadable(Exception):
    """Raised by a source that is there, and has failed."""


class Lost(Unreadable):
    """Raised by a source which says that a GPU has fallen off the bus."""


class Missing(Exception):
    """Raised by a source that the container does not have."""


Source = Callable[[], list[Gpu]]


class Nvml:
    """A source that calls NVIDIA's library, and keeps it open."""

    def __init__(self) -> None:
        self._library: ctypes.CDLL | None = None

    @property
    def is_open(self) -> bool:
        return self._library is not None

    def __call__(self) -> list[Gpu]:
        library = self._library = self._library or self._open()
        count = ctypes.c_uint()
        _check(library.nvmlDeviceGetCount_v2(ctypes.byref(count)))
        return [self._read(library, index) for index in range(count.value)]

    def _open(self) -> ctypes.CDLL:
        for name in NVML_LIBRARIES:
            with contextlib.suppress(OSError, AttributeError):
                library = ctypes.CDLL(name)
                _check(library.nvmlInit_v2())
                return library
        raise Missing

    def _read(self, library: ctypes.CDLL, index: int) -> Gpu:
        device = ctypes.c_void_p()
        _check(library.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)))
        rates = (ctypes.c_uint * 2)()  # nvmlUtilization_t: gpu, memory
        code = library.nvmlDeviceGetUtilizationRates(device, rates)
        if code not in (NVML_NOT_SUPPORTED, NVML_NO_PERMISSION):
            _check(code)
        return Gpu(None if code else _amount(rates[0], 100), _memory_held(library, device))


class _Memory(ctypes.Structure):
    """nvmlMemory_v2_t"""

    _fields_ = (
        ("version", ctypes.c_uint),
        *((name, ctypes.c_ulonglong) for name in ("total", "reserved", "free", "used")),
    )


def _memory_held(library: ctypes.CDLL, device: ctypes.c_void_p) -> int | None:
    """The memory that programs hold. NVML's older call also counts the hundreds of MiB that the driver reserves."""
    memory = _Memory(version=ctypes.sizeof(_Memory) | 2 << 24)
    get_info = getattr(library, "nvmlDeviceGetMemoryInfo_v2", None)  # from driver 510
    if get_info and get_info(device, ctypes.byref(memory)) == 0:
        # Releases of nvml.h disagree on whether `used` includes `reserved`.
        return max(0, int(memory.total - memory.free - memory.reserved))
    first = (ctypes.c_ulonglong * 3)()  # nvmlMemory_t: total, free, used
    return None if library.nvmlDeviceGetMemoryInfo(device, first) else first[2]


def _check(code: int) -> None:
    if code:
        raise (Lost if code == NVIDIA_GPU_IS_LOST else Unreadable)(f"NVML failed with error {code}")


def nvidia_smi() -> list[Gpu]:
    rows = [line.split(",") for line in _run(*NVIDIA_SMI).splitlines() if line.strip()]
    # A GPU that has fallen off the bus gets a sentence in place of its row.
    return [_gpu(*row) if len(row) == 2 else Gpu(None, None) for row in rows]


def amd_smi() -> list[Gpu]:
    answer = _json_in(_run(*AMD_SMI))
    # Later releases wrap the list.
    cards = answer.get("gpu_data", [answer]) if isinstance(answer, dict) else answer
    if not isinstance(cards, list):
        raise Unreadable("amd-smi did not answer with a list of GPUs")
    return [_gpu(_dig(card, "usage", "gfx_activity"), _dig(card, "mem_usage", "used_vram")) for card in cards]


def _json_in(output: str) -> Any:
    """The JSON in amd-smi's output, which has its warnings too, as for a user who is not in the group `video`."""
    for start in re.finditer(r"^[\[{]", output, re.MULTILINE):
        with contextlib.suppress(ValueError):
            return json.JSONDecoder().raw_decode(output, start.start())[0]
    raise Unreadable("amd-smi did not answer in JSON")


def _dig(value: Any, *keys: str) -> Any:
    """The figure under these keys. It comes bare or as {"value", "unit"}, and any level may be "N/A"."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value.get("value") if isinstance(value, dict) else value


def _gpu(percent: Any, mebibytes: Any) -> Gpu:
    memory = _amount(mebibytes, 2**40)
    return Gpu(_amount(percent, 100), None if memory is None else int(memory * MIB))


def _amount(value: Any, most: float) -> float | None:
    try:
        number = float(str(value).split()[0])
    except (ValueError, IndexError):
        number = math.nan
    return number if 0 <= number <= most else None


def _run(tool: str, *options: str) -> str:
    """A tool's output. It has no time limit: GpuWatch has one for this whole process, which also covers NVML."""
    for folder in TOOL_FOLDERS:
        try:
            result = subprocess.run(
                [folder + tool, *options],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except FileNotFoundError:
            continue
        except OSError as error:
            raise Unreadable(f"{tool} cannot be run: {error.strerror}") from error
        if result.returncode:
            said = (result.stdout + result.stderr).strip().partition("\n")[0][:200]
            is_lost = (tool, result.returncode) == (NVIDIA_SMI[0], NVIDIA_GPU_IS_LOST)
            raise (Lost if is_lost else Unreadable)(
                f"{tool} failed: {said or f'exit code {result.returncode}'}"
            )
        return result.stdout
    raise Missing
