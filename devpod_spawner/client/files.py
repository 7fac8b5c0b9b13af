"""Where local state lives, and how it is written."""

import os
import sys
from contextlib import suppress

from .errors import DevPodError, cause_of

BACKUP_NAME = r"devpod-backup-\d{8}-\d{6}\.zip"


def config_dir() -> str:
    if chosen := os.environ.get("DEVPOD_CONFIG_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    parent = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    return os.path.abspath(os.path.join(parent or os.path.expanduser("~/.config"), "devpodctl"))


def ssh_dir() -> str:
    return os.path.join(os.path.expanduser("~"), ".ssh")


def read_if_present(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise DevPodError(f"Cannot read {path}: {cause_of(error)}.", "local_file") from error


def make_private_dir(path: str) -> None:
    if not os.path.isdir(path):
        parent = os.path.dirname(path)
        if parent != path:
            make_private_dir(parent)
        os.makedirs(path, mode=0o700, exist_ok=True)


def write_atomically(path: str, content: bytes, mode: int = 0o600) -> None:
    """Replace a file so that readers see the old one or the new one. A symbolic link stays a link."""
    target = os.path.realpath(path)
    draft = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        make_private_dir(os.path.dirname(target))
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        os.chmod(draft, mode)
        os.replace(draft, target)
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft)
        raise DevPodError(f"Cannot write {path}: {cause_of(error)}.", "local_file") from error


def write_if_changed(path: str, text: str) -> None:
    content = os.fsencode(text)
    if read_if_present(path) != content:
        write_atomically(path, content)
