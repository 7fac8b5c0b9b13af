"""Showing the pod's other disks in JupyterLab, whose file browser cannot leave its root folder."""

import contextlib
import json
import os
from pathlib import Path

from tornado.web import HTTPError, StaticFileHandler

# Not ~/data: much code downloads to ./data, and would then write to another disk.
# The second is for a user who has something by the first name.
FOLDERS = ("disks", "devpod-disks")
# For a workspace that is a repository, or is sent along with a job. It also marks the folder as ours.
GITIGNORE = b"# Links to the pod's other disks, for JupyterLab.\n*\n"
_links = {}  # the disks' mount points, by the links to them


def link(server):
    """Derive our contents manager from whichever one the image or a later extension, such as jupytext, chooses."""

    def derive(_change=None):
        if not issubclass(server.contents_manager_class, WithDisks):
            server.contents_manager_class = _with(WithDisks, server.contents_manager_class)

    derive()
    server.observe(derive, "contents_manager_class")


def load(server):
    """Link to each disk. It replaces nothing, and adds to no folder of the user's. A full workspace goes without."""
    root = Path(server.root_dir)
    mounts = [mount for mount in _disks() if mount not in (root, *root.parents) and root not in mount.parents]
    folder = mounts and next(filter(_claim, (root / name for name in FOLDERS)), None)
    if not folder:
        return
    _links.update({folder / "-".join(mount.parts[1:]): mount for mount in mounts})
    for path, mount in _links.items():
        with contextlib.suppress(OSError):
            path.symlink_to(mount)


class WithDisks:
    """A mixin for a contents manager, which serves downloads from linked disks and deletes no whole disk."""

    def __init__(self, **options):
        super().__init__(**options)
        if self.files_handler_class and issubclass(self.files_handler_class, StaticFileHandler):
            self.files_handler_class = _with(DownloadsFromDisks, self.files_handler_class)

    def delete_file(self, path):
        # A volume that is mounted in the workspace looks like any folder, and deleting that would empty it.
        target = Path(self.root_dir, path.strip("/"))
        for mount in _mounts() if target.is_dir() else ():
            if target.resolve() in (mount, *mount.parents):
                message = f"{mount} is a whole disk or shared volume. Open it, and delete what you mean to."
                raise HTTPError(400, message)
        return super().delete_file(path)


class DownloadsFromDisks:
    """A mixin for the handler of /files/, which serves each disk as a root. Tornado follows no link out of one."""

    def validate_absolute_path(self, root, absolute_path):
        for path, mount in _links.items():
            if path in Path(absolute_path).parents and path.resolve() == mount.resolve():
                root, absolute_path = str(mount), str(mount / Path(absolute_path).relative_to(path))
                break
        return super().validate_absolute_path(root, absolute_path)


def _with(mixin, base):
    return type(base.__name__, (mixin, base), {})


def _disks():
    variables = ("DEVPOD_DISKS", "DEVPOD_SHARED_VOLUMES")
    return [Path(each["path"]) for name in variables for each in json.loads(os.environ.get(name) or "[]")]


def _mounts():
    """Every mount point, the operator's own too. The kernel writes a space in a name as an octal escape."""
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
