"""A backup: a zip file with the databases and a table of contents. A later release must be able to read it."""

from dataclasses import dataclass
from typing import Any

FORMAT = 1
CONTENTS = "contents.json"
KEY_SECRET = "devpod-backup-key"


@dataclass(kw_only=True)
class Contents:
    """What a backup holds beside the databases, whose files are named `hub` and `devpod`."""

    format: int
    version: str
    taken_at: str
    namespace: str
    databases: dict[str, str | None]
    """Where each SQLite file was. None stands for PostgreSQL, where `hub` may hold our tables too."""
    hub_pod: dict[str, Any] | None
    """None if the hub ran outside the namespace."""
    secrets: list[dict[str, Any]]
    claims: list[dict[str, Any]]
    volumes_not_kept: list[str]
    """The volumes that would be deleted with their claims."""
