"""Keeping tokens and cookies revoked when the hub's database is restored."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from typing import Any

from jupyterhub import orm
from jupyterhub.utils import new_token, utcnow

from devpod_spawner.control.context import log, now
from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.access import AccessRecord, revocations
from devpod_spawner.hub.running_hub import RunningHub
from devpod_spawner.hub.upstream.database import on_row_deleted
from devpod_spawner.hub.upstream.server_tokens import is_server_token


def credentials_of(user: Any) -> AccessRecord:
    """A record that revokes all the user's tokens and cookies."""
    tokens = [token.hashed for token in user.api_tokens if _is_worth_noting(token)]
    return revocations(map(names.digest, [*tokens, user.cookie_id]), now())


def _is_worth_noting(token: Any) -> bool:
    """Whether a revocation must be stored. A pod's tokens end with the pod, and would crowd out the rest."""
    has_expired = token.expires_at and token.expires_at <= utcnow(with_tz=False)
    is_a_pods = is_server_token(token) or (token.client_id or "").startswith("jupyterhub-user-")
    return not (has_expired or is_a_pods)


class Revocations:
    """Notes each token that the hub deletes, whichever page or route asked for that."""

    def __init__(self, hub: RunningHub) -> None:
        self._hub, self._db, self._access = hub, hub.app.db, hub.services.access
        self._unsaved: dict[int, set[str]] = defaultdict(set)
        self._tasks: set[asyncio.Task[None]] = set()
        self._saving = asyncio.Lock()
        self._is_enforcing = False
        on_row_deleted(self._db, self._on_deletion)

    def _on_deletion(self, row: object) -> None:
        if isinstance(row, orm.APIToken) and row.user_id and _is_worth_noting(row) and not self._is_enforcing:
            self._unsaved[row.user_id].add(names.digest(row.hashed))
            self._tasks.add(task := asyncio.create_task(self.try_to_save()))
            task.add_done_callback(self._tasks.discard)

    async def try_to_save(self) -> None:
        with suppress(Refusal):
            await self.save()

    async def save(self) -> None:
        async with self._saving:
            for user_id in list(self._unsaved):
                digests = set(self._unsaved[user_id])
                if row := self._db.get(orm.User, user_id):  # a deletion has noted them all itself
                    owner = await self._hub.owner_of(self._hub.app.users[row])
                    await self._access.note(owner, revocations(digests, now()))
                self._unsaved[user_id] -= digests
                if not self._unsaved[user_id]:
                    del self._unsaved[user_id]

    def enforce(self) -> None:
        """Delete again what a restored database has brought back."""
        revoked = {digest for record in self._access.records.values() for digest in record.revoked_tokens}
        if not revoked:
            return
        tokens = self._db.query(orm.APIToken.id, orm.APIToken.hashed).all()
        cookies = self._db.query(orm.User.id, orm.User.cookie_id).all()
        self._is_enforcing = True
        try:
            for token_id in (each for each, hashed in tokens if names.digest(hashed) in revoked):
                log.warning(
                    "Deleting the token a%d, which was revoked since this database's backup", token_id
                )
                self._db.delete(self._db.get(orm.APIToken, token_id))
            for user_id in (each for each, cookie in cookies if names.digest(cookie) in revoked):
                self._db.get(orm.User, user_id).cookie_id = new_token()
            self._db.commit()
        finally:
            self._is_enforcing = False
