"""Signs that the image keeps files in a folder on which a disk is mounted, such as /workspace.

Nothing can look beneath a mount, so this goes by what the rest of the image says of that folder.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from devpod_spawner.agent.common.disks import mounted_disks
from devpod_spawner.agent.jupyter.image_python import prefix_of

PATH_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CONDA_PREFIX", "VIRTUAL_ENV")
_SITES = ("lib*/python3*/*-packages", "local/lib/python3*/*-packages")
_EDITABLE_INSTALL = re.compile(r".*\.(pth|egg-link)|__editable__.*_finder\.py")
# Checkouts that nothing else in these images need refer to.
_CHECKOUTS = {
    "rocm/primus": "/workspace/Primus",
    "rocm/megatron-lm": "/workspace/Megatron-LM",
    "axolotlai/axolotl": "/workspace/axolotl",
}
# Where a user's own programs go. Images name these in advance.
_USERS_OWN = re.compile(r"\..*|bin|go")


def hidden_by_disks(environment: Mapping[str, str]) -> str | None:
    disks = _disks(environment)
    roots = "|".join(map(re.escape, disks))
    inside = re.compile(rf"""(?<![^\s:'"])({roots})/([^/\s:'"]+)""")
    for source, text in _references(environment):
        for root, name in inside.findall(text):
            if not (_USERS_OWN.fullmatch(name) or os.path.lexists(f"{root}/{name}")):
                return f"{source} {root}/{name}, which is not there. {_explanation(root, disks[root])}"
    return None


def advice_on_missing(path: str, environment: Mapping[str, str]) -> str:
    """The end of a message about a file that was not found."""
    for root, disk in _disks(environment).items():
        if Path(path).is_relative_to(root) and not os.path.lexists(path):
            return f" {_explanation(root, disk)}"
    return ""


def _disks(environment: Mapping[str, str]) -> dict[str, str]:
    """The disks' names, by path. Not `outputs`: a job's variables may name a folder there that is still to be made."""
    others = {disk.path: disk.name for disk in mounted_disks(environment) if disk.name != "outputs"}
    return others | {environment["HOME"]: "workspace"}


def _explanation(root: str, disk: str) -> str:
    return (
        f"Your {disk} disk hides whatever the image keeps in {root}. Clone or copy that onto the disk, "
        f"build the image with it in /opt, or ask an administrator to change DevPod.volumes.{disk}.mount_path."
    )


def _references(environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for repository, folder in _CHECKOUTS.items():
        if repository in environment.get("JUPYTER_IMAGE", ""):
            yield "This image expects", folder
    for name in PATH_VARIABLES:
        yield f"{name} names", environment.get(name, "")
    for site in (site for pattern in _SITES for site in prefix_of(sys.executable).glob(pattern)):
        with contextlib.suppress(OSError):
            for name in filter(_EDITABLE_INSTALL.fullmatch, os.listdir(site)):
                yield "A package of this image is installed from", os.fsdecode((site / name).read_bytes())
