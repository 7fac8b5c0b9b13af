"""Showing the pod's other disks in JupyterLab, whose file browser cannot leave its root folder."""

import contextlib
import json
import os
from pathlib import Path

from jupyter_server.base.handlers import AuthenticatedFileHandler
from tornado.web import HTTPError

# Not ~/data: much code downloads to ./data, and would then write to another disk.
# The second is for a user who has something by the first name.
FOLDERS = ("disks", "devpod-disks")
# For a workspace that is a repository, or is sent along with a job. It also marks the folder as ours.
GITIGNORE = b"# Links to the pod's other disks, for JupyterLab.\n*\n"


def link_disks(root):
    """Never replaces anything, nor adds to a folder of the user's. A workspace that is full goes without."""
    root = Path(root)
    mounts = [mount for mount in _disks() if mount not in (root, *root.parents) and root not in mount.parents]
    folder = mounts and next(filter(_claim, (root / name for name in FOLDERS)), None)
    if not folder:
        return
    links = {folder / "-".join(mount.parts[1:]): mount for mount in mounts}
    for link, mount in links.items():
        with contextlib.suppress(OSError):
            link.symlink_to(mount)
    _serve_downloads(links)


def protect_disks(contents):
    """A volume that is mounted in the workspace looks like any folder, and deleting that would empty it."""
    delete = contents.delete_file

    def delete_unless_a_disk(path):
        target = Path(contents.root_dir, path.strip("/"))
        for mount in _mounts() if target.is_dir() else ():
            if target.resolve() in (mount, *mount.parents):
                message = f"{mount} is a whole disk or shared volume. Open it, and delete what you mean to."
                raise HTTPError(400, message)
        return delete(path)

    contents.delete_file = delete_unless_a_disk


def _disks():
    variables = ("DEVPOD_DISKS", "DEVPOD_SHARED_VOLUMES")
    return [Path(each["path"]) for name in variables for each in json.loads(os.environ.get(name) or "[]")]


def _mounts():
    """With the operator's own. The kernel writes a space in a name as an octal escape."""
    points = (line.split()[1] for line in Path("/proc/self/mounts").read_bytes().splitlines())
    return [*_disks(), *(Path(os.fsdecode(point.replace(rb"\040", b" "))) for point in points)]


def _claim(folder):
    """Whether the folder is ours. It is made if nothing has its name."""
    with contextlib.suppress(OSError):
        if not os.path.lexists(folder):
            folder.mkdir()
            (folder / ".gitignore").write_bytes(GITIGNORE)
        return (folder / ".gitignore").read_bytes() == GITIGNORE
    return False


def _serve_downloads(links):
    """Tornado follows no link out of the folder that it serves. So each disk is served as a folder of its own."""
    validate = AuthenticatedFileHandler.validate_absolute_path

    def validate_on_its_disk(self, root, absolute_path):
        for link, mount in links.items():
            if link in Path(absolute_path).parents and link.resolve() == mount.resolve():
                return validate(self, str(mount), str(mount / Path(absolute_path).relative_to(link)))
        return validate(self, root, absolute_path)

    AuthenticatedFileHandler.validate_absolute_path = validate_on_its_disk
