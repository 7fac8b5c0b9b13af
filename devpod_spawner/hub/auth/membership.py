"""Asking GitHub again and again whether each user is still a member, and of which teams."""

import asyncio
import base64
import hmac
import json
import time
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from cryptography.fernet import Fernet, InvalidToken
from jupyterhub import orm, roles

from devpod_spawner.control.context import log, now
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.access import UNCHECKED_LOGINS_LAST, AccessRecord, Membership
from devpod_spawner.hub.auth.github import TokenRejected
from devpod_spawner.hub.running_hub import RunningHub

# With the five minutes for which a pod's Jupyter remembers a browser, this makes a quarter of an hour.
_LONGEST_INTERVAL_SECONDS = 540
_RETRY_SECONDS = 60
_SECONDS_BETWEEN_ROUNDS = 5
_TIMEOUT_SECONDS = 3
_AT_ONCE = 6
_ACTOR = "the hub"
UPGRADE_STEP = (
    "%d users have not signed in since the hub began to check their GitHub membership by itself. Their logins "
    "work unchecked until %s at the latest. Ask everyone to sign in once in a browser, or to run `devpodctl "
    "login`, and offboard those who have left. `devpodctl admin blocked` lists them."
)


class Memberships:
    """Keeps each user's GitHub token, and brings their access, groups and admin rights up to date with it.

    The tokens are encrypted with a key made from the cookie secret, which every hub has.
    """

    def __init__(self, hub: RunningHub) -> None:
        self._hub, self._app = hub, hub.app
        self._services, self._access = hub.services, hub.services.access
        self._due: dict[str, float] = {}
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._round: asyncio.Task[None] | None = None
        self._next_round = 0.0

    @property
    def _applies(self) -> bool:
        return hasattr(self._app.authenticator, "ask_again")

    @property
    def _interval(self) -> float:
        age: int = self._app.authenticator.auth_refresh_age
        return min(age or _LONGEST_INTERVAL_SECONDS, _LONGEST_INTERVAL_SECONDS)

    @cached_property
    def _cipher(self) -> Fernet:
        key = hmac.digest(self._app.cookie_secret, b"devpod-spawner: GitHub tokens", "sha256")
        return Fernet(base64.urlsafe_b64encode(key))

    def _sealed(self, token: dict[str, Any]) -> str:
        return self._cipher.encrypt(json.dumps(token).encode()).decode()

    def _token_of(self, membership: Membership | None) -> dict[str, Any] | None:
        with suppress(InvalidToken):  # the cookie secret has changed
            if membership and membership.token:
                return dict(json.loads(self._cipher.decrypt(membership.token)))
        return None

    async def note_sign_in(self, owner: str, token: dict[str, Any]) -> None:
        membership = Membership(at=now(), state="member", token=self._sealed(token))
        await self._access.note(owner, AccessRecord(membership=membership))
        self._due[owner] = time.monotonic() + self._interval

    async def bring_up_to_date(self, owner: str, name: str) -> None:
        """Check a user before their request is served, if it is due. A slow GitHub does not hold it up for long."""
        if self._applies and (check := self._check_if_due(owner, name)):
            await asyncio.wait([check], timeout=_TIMEOUT_SECONDS)

    async def reconcile(self) -> None:
        """Begin a round of checks, for those who make no request but whose waiting work may start."""
        if self._applies and time.monotonic() >= self._next_round and (not self._round or self._round.done()):
            self._next_round = time.monotonic() + min(_SECONDS_BETWEEN_ROUNDS, self._interval)
            present = await self._services.people.present(self._hub.hub_users)
            self._round = asyncio.create_task(self._check_all(present, is_first=self._round is None))

    async def _check_all(self, present: dict[str, str], *, is_first: bool) -> None:
        remaining = iter(present.items())

        async def work_through() -> None:
            for owner, name in remaining:
                bar = self._access.bar(owner)
                # Whoever has been out for long is asked about when they come back.
                is_watched = not bar or now() < bar.since + UNCHECKED_LOGINS_LAST
                if is_watched and (check := self._check_if_due(owner, name)):
                    await check

        await asyncio.gather(*(work_through() for _ in range(_AT_ONCE)))
        found = (self._access.record(owner).membership for owner in present)
        ends = [each.at + UNCHECKED_LOGINS_LAST for each in found if each and each.state == "unchecked"]
        if is_first and (ends := [end for end in ends if end > now()]):
            log.warning(UPGRADE_STEP, len(ends), f"{max(ends):%Y-%m-%d %H:%M} UTC")

    def _check_if_due(self, owner: str, name: str) -> asyncio.Task[None] | None:
        if owner not in self._checks and time.monotonic() >= self._due.get(owner, 0):
            self._checks[owner] = asyncio.create_task(self._check(owner, name))
        return self._checks.get(owner)

    async def _check(self, owner: str, name: str) -> None:
        pause = min(_RETRY_SECONDS, self._interval)
        try:
            await self._ask(owner, name)
            pause = self._interval
        except Exception as error:
            is_outage = isinstance(error, Refusal)
            log.warning("%s keeps the access that they had: %s", name, error, exc_info=not is_outage)
        finally:
            self._due[owner] = time.monotonic() + pause
            del self._checks[owner]

    async def _ask(self, owner: str, name: str) -> None:
        authenticator, known = self._app.authenticator, self._access.record(owner).membership
        token = self._token_of(known) or await self._token_in_auth_state(name)
        if token is None:
            await self._go_unchecked(owner, name, known)
            return
        try:
            token, answer = await authenticator.ask_again(name, token)
            state: Literal["member", "left", "sign_in_needed"] = "member" if answer else "left"
        except TokenRejected:
            answer, state = None, "member" if authenticator.admits_by_name(name) else "sign_in_needed"
        if self._access.record(owner).membership != known:  # they have signed in meanwhile
            return
        if not known or (known.state, self._token_of(known)) != (state, token):
            await self._note(owner, name, Membership(at=now(), state=state, token=self._sealed(token)))
        await self._apply(name, answer or authenticator.without_teams(name))

    async def _token_in_auth_state(self, name: str) -> dict[str, Any] | None:
        """The user's token in the hub's auth state, by which an upgraded hub can check them at once."""
        user = self._app.users.get(name) if self._app.authenticator.enable_auth_state else None
        state = await user.get_auth_state() if user else None
        return state.get("token_response") if state else None

    async def _go_unchecked(self, owner: str, name: str, known: Membership | None) -> None:
        if known is None or known.state == "member":
            # The token is kept: it can be read again if the old cookie secret is put back.
            token = known.token if known else None
            await self._note(owner, name, Membership(at=now(), state="unchecked", token=token))
        elif known.state == "unchecked" and now() >= known.at + UNCHECKED_LOGINS_LAST:
            if not self._app.authenticator.admits_by_name(name):
                await self._note(owner, name, Membership(at=now(), state="sign_in_needed"))
            await self._apply(name, self._app.authenticator.without_teams(name))

    async def _apply(self, name: str, answer: dict[str, Any]) -> None:
        """Set the user's admin rights, groups and roles, as the hub does at a sign-in."""
        authenticator, db = self._app.authenticator, self._app.db
        if (row := orm.User.find(db, name)) is None:
            return
        if answer["admin"] not in (None, row.admin):
            log.info("%s is %s an admin", name, "now" if answer["admin"] else "no longer")
            row.admin = answer["admin"]
            roles.assign_default_roles(db, entity=row)
            db.commit()
        before = {group.name for group in row.groups}
        authenticator.sync_teams(self._app.users[row], answer)
        if authenticator.manage_groups and answer.get("groups") is not None:
            self._app.users[row].sync_groups(answer["groups"])
        if before != {group.name for group in row.groups}:
            self._services.context.directory.note(await self._hub.person(self._app.users[row]))
        if authenticator.manage_roles and answer.get("roles") is not None:
            self._app.users[row].sync_roles(answer["roles"])
        if authenticator.enable_auth_state and "auth_state" in answer:
            await self._app.users[row].save_auth_state(answer["auth_state"])

    async def _note(self, owner: str, name: str, membership: Membership) -> None:
        before = self._access.bar(owner)
        await self._access.note(owner, AccessRecord(membership=membership))
        bar = self._access.bar(owner)
        if bar == before:
            return
        person = await self._services.context.directory.person(owner)
        reason = bar.message if bar else "GitHub shows this account as a member again."
        await self._services.audit.record(_ACTOR, "suspend" if bar else "readmit", person, None, reason)
        running = sum(each.owner == owner for each in self._services.cluster.allocations().values())
        if bar and (bar.kind == "left" or running):
            cause = "is no longer a member on GitHub" if bar.kind == "left" else "can no longer be checked"
            await self._hub.tell_admins(
                f"{name} {cause}, and has lost access. Their pods and jobs that run ({running}) go on to the "
                f"end of their leases, and what waits is held. To end it all: devpodctl admin offboard {name}",
                but=name,
            )
