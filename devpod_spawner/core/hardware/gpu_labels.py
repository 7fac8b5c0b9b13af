"""Tell from a node's labels and resources which accelerators it has."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from devpod_spawner.core.hardware import gpu_variants
from devpod_spawner.core.names import slug
from devpod_spawner.core.objects import Node

_RESOURCE = re.compile(
    r"nvidia\.com/(gpu|mig-.+?)(\.shared)?|amd\.com/(gpu|[sdtqc]px_nps\d)|gpu\.intel\.com/(i915|xe)"
)
_MODEL_KEYS = {
    "nvidia.com": (
        "nvidia.com/gpu.product",
        "gpu.nvidia.com/class",
        "gpu.nvidia.com/model",
        "cloud.google.com/gke-accelerator",
        "karpenter.k8s.aws/instance-gpu-name",
        "eks.amazonaws.com/instance-gpu-name",
        "karpenter.azure.com/sku-gpu-name",
    ),
    "amd.com": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name"),
    "gpu.intel.com": ("gpu.intel.com/product",),
}
_VENDORS = {"nvidia.com": "NVIDIA", "amd.com": "AMD", "gpu.intel.com": "Intel"}
_MEMORY_MIB_KEYS = (
    "nvidia.com/gpu.memory",
    "karpenter.k8s.aws/instance-gpu-memory",
    "eks.amazonaws.com/instance-gpu-memory",
)
_MEMORY_GB_KEYS = ("gpu.nvidia.com/vram", "amd.com/gpu.vram", "beta.amd.com/gpu.vram")
_AMD_DEVICES = {"7408": "mi250x", "740c": "mi250x", "740f": "mi210", "74a1": "mi300x"}

# The memory that each is sold with, in GB; labels give what the driver leaves of it.
_KNOWN_MODELS: dict[str, int | None] = {
    "t4": 16,
    "l4": 24,
    "a10g": 24,
    "l40s": 48,
    "a100": None,
    "h100": 80,
    "h200": 141,
    "b200": 180,
}


@dataclass(frozen=True)
class Accelerator:
    """One kind of GPU on a node, as its labels describe it."""

    name: str
    title: str
    resource: str
    memory_gb: int | None
    shared: bool
    variant: str = ""
    """What its name ends in, where the cluster also has another variant of the model."""


@lru_cache(maxsize=256)
def is_gpu_resource(resource: str) -> bool:
    return _RESOURCE.fullmatch(resource) is not None


def accelerators_of(node: Node) -> list[Accelerator]:
    """The GPUs that a node advertises. Labels alone do not count: a labelled node may have no working GPU."""
    resources = sorted(name for name, count in node.allocatable.items() if count and is_gpu_resource(name))
    return [_identify(node, resource) for resource in resources]


def is_labelled_with_a_model(node: Node) -> bool:
    keys = (key for of_a_vendor in _MODEL_KEYS.values() for key in of_a_vendor)
    return bool(_first_label(node, *keys, "amd.com/gpu.device-id", "beta.amd.com/gpu.device-id"))


def uses_mps(labels: Mapping[str, str]) -> bool:
    """Whether NVIDIA's device plugin shares the cards of a node with these labels through MPS."""
    return labels.get("nvidia.com/gpu.sharing-strategy") == "mps"


def _identify(node: Node, resource: str) -> Accelerator:
    domain, _, device = resource.partition("/")
    product = _first_label(node, *_MODEL_KEYS[domain])
    if not product and domain == "amd.com":
        device_id = _first_label(node, "amd.com/gpu.device-id", "beta.amd.com/gpu.device-id")
        product = _AMD_DEVICES.get(device_id, device_id and f"AMD {device_id}")
    card = re.split(r"-MIG-|-SHARED$", product)[0]
    name, title, memory_gb = _model(node, card, _VENDORS[domain])
    pcie = False

    if profile := _mig_profile(node, device, product):
        # A slice's name gives its memory, so the card's size is left out of the name.
        name, title = f"{name.removesuffix('-40').removesuffix('-80')}-{profile}", f"{title} MIG {profile}"
        memory_gb = _number(r"(\d+)gb", profile)
    elif "px_nps" in device:
        name, title = f"{name}-{slug(device)}", f"{title} {device.replace('_', ' ').upper()}"
        memory_gb = memory_gb if device.startswith("spx") else None
    elif form := _pcie_form(name, card):
        pcie, title = True, f"{title} {form}"

    shared = _is_shared(node, resource, product)
    mps = shared and uses_mps(node.labels)
    if shared:
        name, title = f"{name}-shared", f"{title}, shared{' by MPS' * mps}"
    return Accelerator(name, title, resource, memory_gb, shared, gpu_variants.suffix(pcie=pcie, mps=mps))


def _pcie_form(name: str, card: str) -> str | None:
    """The word for the PCIe card of a model that is also sold as SXM. Other models' names say so already."""
    words = slug(card).split("-")
    if name == "h200" and "nvl" in words:
        return "NVL"
    return "PCIe" if name.partition("-")[0] in _KNOWN_MODELS and "pcie" in words else None


def _model(node: Node, card: str, vendor: str) -> tuple[str, str, int | None]:
    words = slug(card).split("-")
    memory_gb = _number(r"(?:^|-)(\d+)gb", slug(card)) or _labelled_memory_gb(node)
    # A vGPU profile, such as A100-4C, is a part of the card and must not pass for all of it.
    is_virtual = re.fullmatch(r"\d+[abcq]", words[-1])
    model = None if is_virtual else next((word for word in words if word in _KNOWN_MODELS), None)
    if model == "a100":
        if card == "nvidia-tesla-a100":
            memory_gb = 40
        if memory_gb is None:
            return model, "A100", None
        memory_gb = 80 if memory_gb > 60 else 40
        return f"a100-{memory_gb}", f"A100 {memory_gb} GB", memory_gb
    if model == "h100" and "nvl" in words:
        return "h100-nvl", "H100 NVL", 94
    if model:
        return model, model.upper(), _KNOWN_MODELS[model]
    if instinct := next((word for word in words if re.fullmatch(r"mi\d{2,3}[a-z]?", word)), None):
        return instinct, f"Instinct {instinct.upper()}", memory_gb
    own_name = "-".join(word for word in words if word not in ("nvidia", "tesla"))[:40].strip("-")
    if not own_name:
        return f"{vendor.lower()}-gpu", f"{vendor} GPU", memory_gb
    if "gh200" in words:
        # The 480 GB or 120 GB in its name is the CPU's memory.
        memory_gb = 144 if "144g" in words or (_labelled_memory_gb(node) or 0) > 120 else 96
        return own_name, f"GH200 {memory_gb} GB", memory_gb
    return own_name, re.sub(r"[-_]+", " ", card), memory_gb


def _mig_profile(node: Node, device: str, product: str) -> str | None:
    if device.startswith("mig-"):
        profile = device.removeprefix("mig-").removesuffix(".shared")
    elif "-MIG-" in product:
        profile = product.partition("-MIG-")[2].removesuffix("-SHARED")
    else:
        profile = node.labels.get("cloud.google.com/gke-gpu-partition-size", "")
    return re.sub(r"[^a-z0-9.]+", "-", profile.lower()).strip("-.") or None


def _is_shared(node: Node, resource: str, product: str) -> bool:
    if resource.endswith(".shared") or node.labels.get("cloud.google.com/gke-gpu-sharing-strategy"):
        return True
    if f"{resource}.shared" in node.allocatable:
        # With renaming on, what is left under the plain name is whole.
        return False
    replicas = _number(r"^(\d+)$", node.labels.get(f"{resource}.replicas", "")) or 1
    return replicas > 1 or (resource == "nvidia.com/gpu" and product.endswith("-SHARED"))


def _labelled_memory_gb(node: Node) -> int | None:
    if mib := _number(r"^(\d+)$", _first_label(node, *_MEMORY_MIB_KEYS)):
        return round(mib / 1024)
    return _number(r"^(\d+)", _first_label(node, *_MEMORY_GB_KEYS))


def _first_label(node: Node, *keys: str) -> str:
    return next((node.labels[key] for key in keys if node.labels.get(key)), "")


def _number(pattern: str, text: str) -> int | None:
    match = re.search(pattern, text)
    return int(match[1]) if match else None
