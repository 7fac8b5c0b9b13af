"""The audit log: who did what to whom, and why."""

import asyncio
from contextlib import suppress
from typing import Any

from devpod_spawner.control.context import Context, log, now
from devpod_spawner.core.admin.rights import Reach
from devpod_spawner.core.api.encoding import from_attributes
from devpod_spawner.core.api.requests.admin import ReadAudit
from devpod_spawner.core.api.results import admin as admin_results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.people import Person
from devpod_spawner.store import audit as stored


class Audit:
    """Writes and reads the entries of admins' actions."""

    def __init__(self, context: Context) -> None:
        self._context, self._db = context, context.db
        self._unsaved: list[dict[str, Any]] = []
        self._saving = asyncio.Lock()

    async def record(
        self,
        actor: str,
        action: str,
        person: Person | None,
        target: str | None,
        reason: str,
        detail: str | None = None,
    ) -> None:
        """Add an entry. It never raises, as the action is done: with the database away, the entry waits in memory."""
        owner, user = (person.owner, person.name) if person else (None, None)
        what = {"actor": actor, "action": action, "user": user, "target": target}
        why = {"reason": reason, "detail": detail}
        log.info("Audit: %r", what | why)
        self._unsaved.append({**what, **why, "at": now(), "owner_id": owner})
        with suppress(Refusal):
            await self.save()

    async def save(self) -> None:
        async with self._saving:
            if entries := list(self._unsaved):
                await self._db.run(stored.add, entries)
                del self._unsaved[: len(entries)]

    async def latest(self, wanted: ReadAudit, reach: Reach) -> list[admin_results.AuditEntry]:
        owners = None
        if not reach.everyone:
            people = await self._context.directory.everyone()
            owners = [owner for owner, person in people.items() if reach.covers(person)]
        rows = await self._db.run(stored.latest, wanted, owners)
        return [from_attributes(admin_results.AuditEntry, row) for row in rows]

    async def last_actor(self, action: str, target: str) -> str | None:
        await self.save()
        return await self._db.run(stored.last_actor, action, target)

    async def prune(self) -> None:
        await self._db.run(stored.prune, now() - self._context.settings.usage.keep)
