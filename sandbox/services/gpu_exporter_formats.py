"""A simulated GPU's figures, with the names, labels and units of the real exporters."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

Sample = tuple[str, Mapping[str, str], float]

_FELL_OFF_THE_BUS = 79


@dataclass(frozen=True)
class Gpu:
    """One GPU's state at a scrape."""

    node: str
    index: int
    workload: Mapping[str, str]
    """Its `pod`, `namespace` and `container`, or nothing."""
    percent: int = 0
    memory_mib: int = 0
    is_partitioned: bool = False
    is_broken: bool = False

    @property
    def celsius(self) -> int:
        return 30 + self.percent * 7 // 10

    @property
    def watts(self) -> int:
        return 100 + self.percent * 6


def _nvidia_labels(gpu: Gpu, host_label: str) -> dict[str, str]:
    return {
        "gpu": str(gpu.index),
        "UUID": f"GPU-{gpu.node}-{gpu.index}",
        "pci_bus_id": f"00000000:{gpu.index + 1:02X}:00.0",
        "device": f"nvidia{gpu.index}",
        "modelName": "NVIDIA H100 80GB HBM3",
        **({"GPU_I_PROFILE": "7g.80gb", "GPU_I_ID": "0"} if gpu.is_partitioned else {}),
        host_label: gpu.node,
        **gpu.workload,
    }


def _last_xid(name: str, gpu: Gpu, labels: Mapping[str, str]) -> Sample:
    code, text = (_FELL_OFF_THE_BUS, "GPU has fallen off the bus") if gpu.is_broken else (0, "No Error")
    return name, {**labels, "err_code": str(code), "err_msg": text}, code


def _dcgm_4_8(gpu: Gpu) -> Iterator[Sample]:
    labels = _nvidia_labels(gpu, "Hostname")
    if not gpu.is_partitioned:
        yield "DCGM_FI_DEV_GPU_UTIL", labels, gpu.percent
    yield "DCGM_FI_PROF_GR_ENGINE_ACTIVE", labels, gpu.percent / 100
    yield "DCGM_FI_DEV_FB_USED", labels, gpu.memory_mib
    yield "DCGM_FI_DEV_GPU_TEMP", labels, gpu.celsius
    yield "DCGM_FI_DEV_POWER_USAGE", labels, gpu.watts
    yield "DCGM_FI_DEV_ROW_REMAP_FAILURE", labels, 0
    yield _last_xid("DCGM_FI_DEV_XID_ERRORS", gpu, labels)


def _dcgm_4_9(gpu: Gpu) -> Iterator[Sample]:
    labels = _nvidia_labels(gpu, "hostname")
    if not gpu.is_partitioned:
        yield "DCGM_FI_DEV_GPU_UTIL_RATIO", labels, gpu.percent / 100
    yield "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", labels, gpu.percent / 100
    yield "DCGM_FI_DEV_FB_USED_BYTES", labels, gpu.memory_mib * 2**20
    yield "DCGM_FI_DEV_GPU_TEMP_CELSIUS", labels, gpu.celsius
    yield "DCGM_FI_DEV_BOARD_POWER_WATTS", labels, gpu.watts
    yield "DCGM_FI_DEV_ROW_REMAP_FAILED", labels, 0
    yield _last_xid("DCGM_FI_DEV_XID_ERROR", gpu, labels)


def _amd(gpu: Gpu) -> Iterator[Sample]:
    labels = {
        "card_model": "102-G30211-00",
        "gpu_id": str(gpu.index),
        "gpu_partition_id": "0",
        "hostname": gpu.node,
        "serial_number": f"{gpu.node}-{gpu.index}",
        **dict.fromkeys(("pod", "namespace", "container", "job_id", "job_user"), ""),
        **gpu.workload,
    }
    yield "amd_gpu_gfx_activity", labels, gpu.percent
    yield "amd_gpu_used_vram", labels, gpu.memory_mib
    yield "amd_gpu_junction_temperature", labels, gpu.celsius
    yield "amd_gpu_package_power", labels, gpu.watts
    yield "amd_gpu_power_usage", labels, gpu.watts
    yield "amd_gpu_health", labels, int(not gpu.is_broken)


def _amd_unprefixed(gpu: Gpu) -> Iterator[Sample]:
    return ((name.removeprefix("amd_"), labels, value) for name, labels, value in _amd(gpu))


FORMATS: Mapping[str, Callable[[Gpu], Iterable[Sample]]] = {
    "dcgm-4.8": _dcgm_4_8,
    "dcgm-4.9": _dcgm_4_9,
    "amd": _amd,
    "amd-unprefixed": _amd_unprefixed,
}


def exposition(format_name: str, gpus: Iterable[Gpu]) -> str:
    lines = defaultdict(list)
    for gpu in gpus:
        for name, labels, value in FORMATS[format_name](gpu):
            pairs = ",".join(f'{label}="{text}"' for label, text in labels.items())
            lines[name].append(f"{name}{{{pairs}}} {value}\n")
    return "".join(f"# TYPE {name} gauge\n{''.join(samples)}" for name, samples in lines.items())
