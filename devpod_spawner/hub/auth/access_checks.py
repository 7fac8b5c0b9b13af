"""Holding every way into the hub to each owner's present access: ours, and JupyterHub's own pages and API."""

import asyncio
from contextlib import suppress
from itertools import starmap
from typing import Any

from jupyterhub import orm

from devpod_spawner.control.context import log
from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.hub.auth.membership import Memberships
from devpod_spawner.hub.auth.restored_users import (
    delete_again,
    missing_owners,
    take_back_named_pods,
    take_back_users_with_work,
)
from devpod_spawner.hub.auth.revocations import Revocations
from devpod_spawner.hub.auth.withdrawn_rights import WithdrawnRights
from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.running_hub import RunningHub, hub_user_key
from devpod_spawner.hub.upstream.private import forget_refresh

# In place of "never", since the hub must ask us at least once for each user.
_A_YEAR = 365 * 24 * 3600
_TIMEOUT_SECONDS = 5


def why_signed_out(handler: Any) -> str | None:
    """Why the hub takes this request's user for nobody, if it is because they are barred."""
    return getattr(handler, "devpod_bar", None)


class AccessChecks:
    """Decides who may come in, for `AuthenticatorMixin`, and whose waiting work may start."""

    def __init__(self, hub: RunningHub) -> None:
        self._hub, self._app = hub, hub.app
        self._services, self._access = hub.services, hub.services.access
        self.memberships, self.revocations = Memberships(hub), Revocations(hub)
        self._withdrawn = WithdrawnRights(hub)
        self._catching_up = asyncio.Lock()
        self._has_read_the_jobs = self._has_enforced = False
        self._has_settled_users = self._has_deleted_again = False
        self.operator_refreshes = bool(self._app.authenticator.auth_refresh_age)
        self._missing: set[str] = set()
        self._blocked_in_config: set[str] = set()

    def install(self) -> None:
        """Begin to follow changes of access. Call it once, before the hub serves."""
        self._app.authenticator.auth_refresh_age = self._app.authenticator.auth_refresh_age or _A_YEAR
        self._access.on_bar_change.append(self._ask_at_the_next_request)
        self._services.queue.records.gates.append(self._why_held)
        earlier = self._app.db.query(orm.User).filter(orm.User.last_activity.is_not(None))
        self._services.people.users_at_start = frozenset(map(hub_user_key, earlier))

    def _why_held(self, item: QueueItem) -> Refusal | None:
        if not self._has_settled_users:
            return Refusal("hub_starting", "The hub has just started, and is reading who may start work.")
        if item.owner in self._blocked_in_config:
            return Refusal("no_access", "It waits while its owner is among the hub's blocked_users.")
        return self._services.queue_access.why_held(item)

    async def check_sign_in(self, name: str) -> None:
        """Refuse a blocked user. It goes by name, so that deleting them does not let them back in as someone new."""
        try:
            await self._catch_up()
            for owner in await self._services.people.named(name):
                if (bar := self._access.bar(owner.id)) and bar.kind == "blocked":
                    raise Refusal("forbidden", bar.message)
        except Refusal as refusal:
            raise RefusalError(refusal) from None

    async def admits(self, user: Any, handler: Any) -> bool:
        """Whether this user, and the credential of their request, still have access."""
        # The hub has taken the credential already, perhaps from a database that is yet to be put right.
        token = handler.get_token() if handler else None
        credential = names.digest(token.hashed if token else user.cookie_id)
        try:
            await self._catch_up()
            owner = await self._hub.owner_of(user)
        except Refusal as refusal:
            log.warning("The access of %s will be checked at their next request: %s", user.name, refusal)
            asyncio.get_running_loop().call_soon(forget_refresh, user)
            return True
        await self.memberships.bring_up_to_date(owner, user.name)
        if (bar := self._access.bar(owner)) and handler:
            handler.devpod_bar = bar.message
        return not bar and credential not in self._access.record(owner).revoked_tokens

    def _ask_at_the_next_request(self, owner: str) -> None:
        for user in self._app.users.values():
            if self._known_owner(user) in (owner, None):
                forget_refresh(user)

    def _known_owner(self, user: Any) -> str | None:
        return self._services.people.known_owner(hub_user_key(user), user.name)

    async def _catch_up(self) -> None:
        """Do what is needed once after a start, before anyone is served and before anything is launched."""
        await self._access.load()
        if self._has_enforced and self._has_read_the_jobs:
            return
        async with self._catching_up:
            if not self._has_enforced:
                self.revocations.enforce()
                if self._access.is_merged:
                    with suppress(Refusal, TimeoutError):  # blocks hold meanwhile, and the loop tries again
                        await asyncio.wait_for(self._withdrawn.enforce_once(), _TIMEOUT_SECONDS)
                    self._has_enforced = True
            if not self._has_read_the_jobs:
                await self._services.queue_access.reconcile()
                self._has_read_the_jobs = True

    async def settle_users(self) -> None:
        """Put the hub's users right after a start. The first pass over pods and the queue takes them as given."""
        if self._has_settled_users:
            return
        await self._access.merge_once()
        await self._catch_up()
        async with self._catching_up:
            if self._has_settled_users:
                return
            await self._withdrawn.enforce_once()
            if missing := await missing_owners(self._hub):
                self._missing = {owner.id for owner in missing}
                # Whoever has signed in anew by now is not missing, but their pods are.
                for user in [each for each in self._app.users.values() if self._known_owner(each)]:
                    await take_back_named_pods(self._hub, user)
                taken_back = await take_back_users_with_work(self._hub, missing)
                # For their groups, which their waiting work may need.
                await asyncio.gather(*starmap(self.memberships.bring_up_to_date, taken_back.items()))
            for name in self._app.authenticator.blocked_users:
                self._blocked_in_config |= {each.id for each in await self._services.people.named(name)}
            self._has_settled_users = True

    async def reconcile(self) -> None:
        await self.settle_users()
        self._withdrawn.note_changes()
        await self._services.queue_access.reconcile()
        await self.memberships.reconcile()
        await self.revocations.save()
        for user in list(self._app.users.values()) if self._missing else ():
            if (owner := self._known_owner(user)) in self._missing:  # they have signed in again
                await take_back_named_pods(self._hub, user)
                self._missing.discard(owner)
        if not self._has_deleted_again:
            await delete_again(self._hub)
            self._has_deleted_again = True
