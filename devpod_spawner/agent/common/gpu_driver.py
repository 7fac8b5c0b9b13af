"""Where a container has its GPUs' driver, and whether this user's programs can reach it."""

import glob
import os
from collections.abc import MutableMapping

# GKE's device plugin mounts the driver here, and leaves the search paths to the image.
NVIDIA = "/usr/local/nvidia"
_FOLDERS = {"PATH": "bin", "LD_LIBRARY_PATH": "lib64", "LIBRARY_PATH": "lib64"}
DEVICE_FILES = ("/dev/kfd", "/dev/dri/renderD*")


def add_driver_paths(environment: MutableMapping[str, str]) -> None:
    """Add the driver's folders to the search paths: last, so that an image's CUDA compatibility libraries win."""
    for name, part in _FOLDERS.items():
        folder, entries = f"{NVIDIA}/{part}", environment.get(name, "")
        if os.path.isdir(folder) and folder not in entries.split(":"):
            environment[name] = f"{entries}:{folder}" if entries else folder


def device_files() -> list[str]:
    """The device files of AMD's and Intel's GPUs. They keep the owner and mode that the node gives them."""
    return [path for pattern in DEVICE_FILES for path in sorted(glob.glob(pattern))]


def closed_devices() -> dict[str, int]:
    """The device files that this process may not use, each with its group."""
    return {path: os.stat(path).st_gid for path in device_files() if not os.access(path, os.R_OK | os.W_OK)}
