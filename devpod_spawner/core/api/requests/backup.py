"""The request for a backup."""

from pydantic import Field

from devpod_spawner.core.api.requests import Request, Short


class TakeBackup(Request):
    """Take a backup."""

    key: Short = Field(description="`key` in the Secret `devpod-backup-key`, which changes every hour.")
