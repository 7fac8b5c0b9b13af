"""Showing the pod's other disks in JupyterLab, whose file browser cannot leave its root folder."""

import contextlib
import json
import os
from pathlib import Path

from jupyter_server.base.handlers import AuthenticatedFileHandler

# Not ~/data: much code downloads to ./data, and would then write to another disk.
FOLDER = "disks"


def link_disks(root):
    """Never replaces anything. A workspace that is full goes without."""
    variables = ("DEVPOD_DISKS", "DEVPOD_SHARED_VOLUMES")
    mounts = [Path(each["path"]) for name in variables for each in json.loads(os.environ.get(name) or "[]")]
    folder = Path(root, FOLDER)
    links = {
        folder / "-".join(mount.parts[1:]): mount
        for mount in mounts
        if mount not in (Path(root), *Path(root).parents) and Path(root) not in mount.parents
    }
    for link, mount in links.items():
        with contextlib.suppress(OSError):
            if not os.path.lexists(folder):
                folder.mkdir()
                # For a workspace that is a repository, or is sent along with a job.
                (folder / ".gitignore").write_text("*\n")
            link.symlink_to(mount)
    _serve_downloads(links)


def _serve_downloads(links):
    """Tornado follows no link out of the folder that it serves. So each disk is served as a folder of its own."""
    validate = AuthenticatedFileHandler.validate_absolute_path

    def validate_on_its_disk(self, root, absolute_path):
        for link, mount in links.items():
            if link in Path(absolute_path).parents and link.resolve() == mount.resolve():
                return validate(self, str(mount), str(mount / Path(absolute_path).relative_to(link)))
        return validate(self, root, absolute_path)

    AuthenticatedFileHandler.validate_absolute_path = validate_on_its_disk
