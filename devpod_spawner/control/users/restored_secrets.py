"""Listing users' secrets as Kubernetes has them, since our database may be an old backup, or new."""

import base64
import json

from devpod_spawner.cluster.api import SECRETS
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.users.access import Access
from devpod_spawner.core import names
from devpod_spawner.store import owners
from devpod_spawner.store import secrets as stored

_OWNERS_IN_A_PASS = 10


class RestoredSecrets:
    """Matches each owner's list of secrets to Kubernetes, once after each start of the hub."""

    def __init__(self, context: Context, access: Access) -> None:
        self._api, self._db, self._access = context.cluster.api, context.db, access
        self._started_at = now()
        self._left: list[str] | None = None

    async def reconcile(self) -> None:
        if self._left is None and self._access.is_merged:
            self._left = [owner.id for owner in await self._db.run(owners.everyone)]
        for _ in range(_OWNERS_IN_A_PASS):
            if self._left:
                await self._list_anew(self._left[-1])
                self._left.pop()

    async def _list_anew(self, owner: str) -> None:
        if variables := await self._api.read(SECRETS, names.variables_secret(owner)):
            await self._db.run(stored.match, owner, "variable", variables.get("data", {}), self._started_at)
        if registries := await self._api.read(SECRETS, names.registry_secret(owner)):
            try:
                logins = json.loads(base64.b64decode(registries["data"][".dockerconfigjson"]))["auths"]
            except (KeyError, ValueError):
                log.error(
                    "The Secret %s cannot be read, so its logins are not listed", names.registry_secret(owner)
                )
                return
            await self._db.run(stored.match, owner, "registry", logins, self._started_at)
