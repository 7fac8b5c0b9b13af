"""Before a pod starts: the user's folder on the volume that all read, and the link that has their name."""

import json
import os
import secrets
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from devpod_spawner.agent.common.report import CannotStart, log

# Users may have any uid, and a new one tomorrow. It is the read-only mount that keeps others out.
_OPEN = 0o777


def prepare_all(environment: Mapping[str, str]) -> None:
    for entry in json.loads(environment["DEVPOD_SHARED_FOLDERS"]):
        shown = entry["shown_as"]
        try:
            top = _make_folders(Path(entry["root"]), entry["folder"])
            if own := entry.get("own"):
                _keep_writable(_make_folders(top, own))
        except OSError as error:
            raise CannotStart(
                f"Your folder in {shown} cannot be set up by uid {os.getuid()}: {error.strerror}; ask an "
                "administrator to check that volume's permissions and free space."
            ) from error
        if own:
            try:
                link(top, entry["name"], own, entry["as_of"])
            except OSError as error:
                log(f"Your folder is {shown}/{own}, but it has no link by your name: {error.strerror}.")


def _make_folders(root: Path, relative: str) -> Path:
    """Make a path's folders. The kubelet would make them as root, and would follow a link to someone else's."""
    folder = root
    umask = os.umask(0)  # not a later chmod: another user's pod may be starting beside this one
    try:
        for part in Path(relative).parts:
            folder /= part
            with suppress(FileExistsError):
                folder.mkdir(_OPEN)
            if not stat.S_ISDIR(folder.lstat().st_mode):
                raise OSError(0, f"{folder.relative_to(root)} is a link or a file, not a folder")
    finally:
        os.umask(umask)
    return folder


def _keep_writable(folder: Path) -> None:
    """Give the owner back their rights to the folder, in case they took them away."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)


def link(top: Path, name: str | None, target: str, as_of: int) -> None:
    """Make `name` the one link to `target`.

    A link's time is when the hub knew it to be true. So a job that was submitted before a rename neither
    brings the old name back nor takes it from its new holder.
    """
    links = _links_into(top, Path(target).parent)
    if any(time > as_of and (leads_to == target or each == name) for each, (leads_to, time) in links.items()):
        return
    if name and name in links and links[name][0] == target:
        with suppress(OSError):
            os.utime(top / name, (as_of, as_of), follow_symlinks=False)
    elif name:
        if name not in links and os.path.lexists(top / name):
            raise FileExistsError(0, f"something else is named {name}")
        _replace_link(top / name, target, as_of)
    for each, (leads_to, _) in links.items():
        if leads_to == target and each != name:
            (top / each).unlink(missing_ok=True)


def _links_into(top: Path, folder: Path) -> dict[str, tuple[str, float]]:
    links = {}
    with os.scandir(top) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                is_link = entry.is_symlink() and not entry.name.startswith(".")
                if is_link and Path(target := os.readlink(entry)).parent == folder:
                    links[entry.name] = (target, entry.stat(follow_symlinks=False).st_mtime)
    return links


def _replace_link(path: Path, target: str, time: int) -> None:
    new = path.with_name(f".link-{secrets.token_hex(8)}")
    new.symlink_to(target)
    try:
        with suppress(OSError):
            os.utime(new, (time, time), follow_symlinks=False)
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
