"""Fetching a backup from the hub, into a file that only its taker can read."""

import base64
import os
import re
import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ...core.api.results.backup import KEY_SECRET
from ..config import Login
from ..errors import DevPodError, cause_of
from ..files import BACKUP_NAME, make_private_dir, write_atomically
from ..transport.hub import Hub
from .archive import contents_of
from .kubectl import Kubectl

_TIMEOUT_SECONDS = 600
_RETAIN = '{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}'


@dataclass(frozen=True)
class Backup:
    """A backup that was written."""

    path: str
    size_bytes: int
    secrets: int
    claims: int
    volumes_not_kept: list[str]
    """The volumes that would be deleted with the namespace."""


def take_backup(
    login: Login, to: str, namespace: str | None, *, keep: int | None, keep_volumes: bool
) -> Backup:
    is_folder = os.path.isdir(to) or to.endswith(("/", os.sep))
    if not is_folder and os.path.lexists(to):
        raise DevPodError(f"{to} exists. Name a new file, or a folder.", "local_file")
    if keep is not None and (keep < 1 or not is_folder):
        raise DevPodError("--keep takes a folder, and keeps one backup at least.", "bad_usage")
    _check_writable(os.path.abspath(to if is_folder else os.path.dirname(to)))
    key = os.environ.get("DEVPOD_BACKUP_KEY") or _read_key(Kubectl(namespace))
    backup = b"".join(Hub(login, _TIMEOUT_SECONDS).stream("POST", "admin/backup", {"key": key}))
    contents = contents_of(backup, "The hub's answer")
    dated = f"devpod-backup-{datetime.fromisoformat(contents.taken_at):%Y%m%d-%H%M%S}.zip"
    path = Path(to, dated) if is_folder else Path(to)
    write_atomically(str(path), backup)
    with path.open("rb+") as file:  # or a crash could take this one, after the older ones have gone
        os.fsync(file.fileno())
    if keep:
        others = sorted(each for each in path.parent.iterdir() if re.fullmatch(BACKUP_NAME, each.name))
        others.remove(path)
        for each in others[::-1][keep - 1 :]:
            each.unlink()
    not_kept = contents.volumes_not_kept
    if keep_volumes and not_kept:
        volumes = [
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": n}} for n in not_kept
        ]
        Kubectl(None).send("patch", volumes, f"--patch={_RETAIN}")
        not_kept = []
    return Backup(str(path), len(backup), len(contents.secrets), len(contents.claims), not_kept)


def _check_writable(folder: str) -> None:
    """This comes first, since the admin panel takes each backup that the hub has sent for one that exists."""
    try:
        make_private_dir(folder)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise DevPodError(f"Cannot write in {folder}: {cause_of(error)}.", "local_file") from None


def _read_key(kubectl: Kubectl) -> str:
    try:
        secret = kubectl.get(f"secret/{KEY_SECRET}")
    except DevPodError as error:
        advice = "A backup holds everyone's secrets, so it takes the right to read the hub's Secrets."
        raise DevPodError(f"{error.message}\n{advice}", error.reason) from None
    if not secret:
        raise DevPodError(
            f"kubectl finds no Secret {KEY_SECRET}. Check its context, and give the hub's --namespace.",
            "not_found",
        )
    return base64.b64decode(secret["data"]["key"]).decode()
