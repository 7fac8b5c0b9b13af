"""Signing the CLI in by a short code that the user approves in a browser."""

import re
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from devpod_spawner.core.errors import Refusal, TooManyRequests

LOGIN_LIFE = timedelta(minutes=10)
ADMIN_TOKEN_LIFE = timedelta(hours=8)
_MOST_PENDING = 10_000
_MOST_PENDING_PER_ADDRESS = 200
_CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


@dataclass
class Login:
    """One sign-in of the CLI, which waits for its user to approve it."""

    device_code: str
    user_code: str
    device: str
    address: str
    expires_at: datetime
    admin: bool = False
    decided: bool = False
    approved_by: str | None = None


class Logins:
    """The pending sign-ins. They are kept in memory: after a hub restart, the user runs `login` again."""

    def __init__(self) -> None:
        self._pending: dict[str, Login] = {}

    def begin(self, device: str, address: str, now: datetime, *, admin: bool = False) -> Login:
        self._pending = {code: login for code, login in self._pending.items() if login.expires_at > now}
        from_there = sum(login.address == address for login in self._pending.values())
        if from_there >= _MOST_PENDING_PER_ADDRESS or len(self._pending) >= _MOST_PENDING:
            raise TooManyRequests("Too many logins are waiting for approval. Try again in ten minutes.")
        letters = "".join(secrets.choice(_CODE_LETTERS) for _ in range(8))
        login = Login(
            secrets.token_urlsafe(32),
            f"{letters[:4]}-{letters[4:]}",
            device,
            address,
            now + LOGIN_LIFE,
            admin,
        )
        self._pending[login.device_code] = login
        return login

    def find(self, typed: str, now: datetime) -> Login:
        letters = re.sub(r"[\s-]", "", typed).upper()
        for login in self._pending.values():
            if login.user_code.replace("-", "") == letters and login.expires_at > now and not login.decided:
                return login
        raise Refusal(
            "no_such_code", "That code is wrong or has expired. Check it, or run `devpodctl login` again."
        )

    def decide(self, typed: str, approved_by: str | None, now: datetime) -> None:
        login = self.find(typed, now)
        login.decided, login.approved_by = True, approved_by

    def withdraw(self, approved_by: str) -> None:
        """Deny what this user has approved, and no machine has collected yet."""
        for login in self._pending.values():
            if login.approved_by == approved_by:
                login.approved_by = None

    def collect(self, device_code: str, now: datetime) -> Login | None:
        """The approved login, once only. None while the user has not decided."""
        login = self._pending.get(device_code)
        if login is None or login.expires_at <= now:
            raise Refusal("login_expired", "The code has expired. Run `devpodctl login` again.")
        if not login.decided:
            return None
        del self._pending[device_code]
        if login.approved_by is None:
            raise Refusal("login_denied", "The login was denied in the browser.")
        return login
