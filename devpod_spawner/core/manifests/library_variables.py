"""Variables by which libraries find their caches, their threads and their settings for a GPU."""

import json
from collections.abc import Mapping

from devpod_spawner.core import names
from devpod_spawner.core.objects import Obj, amounts, container_requests

# The pod's init or job wrapper sets each variable in this one that the image, the operator and the user have not.
DEFAULTS = "DEVPOD_DEFAULTS"
DOWNLOAD_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "CONDA_PKGS_DIRS": "conda",
    "HF_HOME": "huggingface",
    "TORCH_HOME": "torch",
}
TORCH_COMPILERS = {
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "TORCHINDUCTOR_CACHE_DIR": "torch-inductor",
    "TRITON_CACHE_DIR": "triton",
}
_COMPILERS = TORCH_COMPILERS | {
    "VLLM_CACHE_ROOT": "vllm",
    "SGLANG_CACHE_DIR": "sglang",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
_ON_THE_NODE = "/tmp/devpod-cache"
_BY_VENDOR = {
    "amd": {
        "HSA_NO_SCRATCH_RECLAIM": "1",
        "MIOPEN_USER_DB_PATH": "/tmp/miopen",
        "MIOPEN_CUSTOM_CACHE_DIR": "/tmp/miopen",
    }
}


def compiler_caches(folder: str, image: str) -> dict[str, str]:
    """Variables for compilers' caches, by image: what was built for one torch and CUDA must not reach another."""
    return {name: f"{folder}/{part}/{names.digest(image)}" for name, part in _COMPILERS.items()}


def keep_compiler_caches_local(main: Obj) -> None:
    """Move compilers' caches to the node's disk. On NFS, a file that another node replaces goes stale."""
    local, ours = compiler_caches(_ON_THE_NODE, main["image"]), json.loads(_defaults(main)["value"])
    for each in main["env"]:
        if each["name"] in local and each.get("value") == ours.get(each["name"], ""):
            each["value"] = local[each["name"]]
    add_defaults(main, local)


def add_defaults(main: Obj, variables: Mapping[str, str]) -> None:
    entry = _defaults(main)
    entry["value"] = json.dumps(json.loads(entry["value"]) | dict(variables))


def process_defaults(main: Obj, vendor: str | None, processes: int) -> dict[str, str]:
    """Thread counts and vendor settings. Left alone, torch takes every core, and torchrun gives each process one."""
    cpu = container_requests(main)["cpu"]
    if not vendor:  # the request of work without GPUs is often a token amount
        cpu = amounts(main["resources"]["limits"])["cpu"] or cpu
    return {"OMP_NUM_THREADS": str(max(1, cpu // 1000 // processes)), **_BY_VENDOR.get(vendor or "", {})}


def _defaults(main: Obj) -> Obj:
    entry: Obj = next(each for each in main["env"] if each["name"] == DEFAULTS)
    return entry
