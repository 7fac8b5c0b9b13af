"""Filling the volume that the sshd image shares with the user's container."""

import shutil

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.report import CannotStart


def install() -> None:
    # After a restart of the sidecar these files are mapped by running programs.
    if paths.READY.exists():
        return
    # Folder by folder: the volume's own mode and times are not ours to set.
    for folder in paths.PAYLOAD.iterdir():
        shutil.copytree(folder, paths.ROOT / folder.name, dirs_exist_ok=True)
    paths.READY.touch()


def install_host_key() -> None:
    """Copy the key out of its Secret, where fsGroup leaves it too open for sshd."""
    source = paths.SSH_SECRET / "host_key"
    try:
        key = source.read_bytes()
    except OSError as error:
        raise CannotStart(f"The SSH host key {source} cannot be read: {error.strerror}.") from error
    replace_file(paths.HOST_KEY, key)
