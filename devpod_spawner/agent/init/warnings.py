"""Warnings about what this uid cannot reach of its image, its home and its GPUs. The pod runs as far as it can."""

import contextlib
import os
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from devpod_spawner.agent.common.gpu_driver import closed_devices
from devpod_spawner.agent.init.hidden_files import PATH_VARIABLES, hidden_by_disks

MOST_ENTRIES = 200


def start_warnings(environment: Mapping[str, str]) -> list[str]:
    looks = (_closed_folder, _foreign_home, hidden_by_disks, _closed_gpu)
    return [found for look in looks if (found := look(environment))]


def _closed_gpu(environment: Mapping[str, str]) -> str | None:
    # NVIDIA's runtime may add such files too, but CUDA does without them.
    is_nvidias = os.path.exists("/dev/nvidiactl")
    if environment.get("DEVPOD_GPUS", "0") == "0" or is_nvidias or not (closed := closed_devices()):
        return None
    device, group = next(iter(closed.items()))
    return (
        f"{device} belongs to group {group} and is closed to you, so programs will find no GPU. "
        "An administrator can add that group to KubeSpawner.supplemental_gids."
    )


def _closed_folder(environment: Mapping[str, str]) -> str | None:
    for name in PATH_VARIABLES:
        for entry in filter(os.path.isabs, environment.get(name, "").split(":")):
            # With its Python, because a virtual environment's may be a link into /root.
            for folder in reversed(Path(os.path.realpath(f"{entry}/python")).parents):
                if os.path.isdir(folder) and not os.access(folder, os.X_OK):
                    return (
                        f"This image expects root: its {name} has {entry}, and uid {os.getuid()} cannot enter "
                        f"{folder}. What is there will not be found. An administrator can let it run as root."
                    )
    return None


def _foreign_home(environment: Mapping[str, str]) -> str | None:
    home = environment["HOME"]
    with contextlib.suppress(OSError), os.scandir(home) as entries:
        for entry in islice(entries, MOST_ENTRIES):
            owner = entry.stat(follow_symlinks=False).st_uid
            # Root's are mount points and lost+found, as a rule.
            is_foreign = entry.is_dir(follow_symlinks=False) and owner not in (0, os.getuid())
            if is_foreign and not os.path.ismount(entry) and not os.access(entry, os.W_OK):
                return (
                    f"{entry.path} belongs to uid {owner}, and you are uid {os.getuid()}, so you cannot change "
                    f"it. If your uid has changed, ask an administrator to give you the files in {home}."
                )
    return None
