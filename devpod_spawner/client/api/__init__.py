"""`devpod_spawner.Client`, whose methods are in one module for each feature."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .. import accounts
from ..config import Config, Login, base_url, find_login
from ..models import Secret, User
from ..records import Records
from ..text import check_utf8, say
from ..transport.hub import Hub, route
from .disks import DiskCalls
from .interactive import InteractiveCalls
from .notify import NotifyCalls
from .queue import QueueCalls
from .resizes import ResizeCalls
from .shares import ShareCalls
from .sync import SyncCalls

if TYPE_CHECKING:
    from ..models.doctor import Finding
    from .admin import Admin, Board


class Client(SyncCalls, InteractiveCalls, QueueCalls, ResizeCalls, ShareCalls, DiskCalls, NotifyCalls):
    """Your dev pods, jobs, disks and keys on one hub. Every expected failure raises `DevPodError`.

    With no arguments it signs in as devpodctl does: by DEVPOD_URL and DEVPOD_TOKEN, the saved login,
    or the dev pod that it runs in. `timeout` limits each wait for the network, in seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = 30.0,
    ) -> None:
        url = url and base_url(url)
        if token:
            url = url or find_login(needs_token=False).url
            login = Login(url, token.strip(), Config().saved_login(url).ca_file)
        else:
            login = find_login(url)
        if ca_file:
            login.ca_file = os.path.abspath(ca_file)
        super().__init__(Hub(login, timeout))

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    @property
    def url(self) -> str:
        return self._hub.login.url

    @property
    def admin(self) -> Admin:
        """What the admin panel does, for the users whom your role covers."""
        from .admin import Admin

        login = self._hub.login
        admin_login = Config().admin_login(login.url) if login.source == "saved" else None
        if not admin_login:
            return Admin(self._hub)
        admin_login.ca_file = login.ca_file
        return Admin(Hub(admin_login, self._hub.timeout))

    @property
    def board(self) -> Board:
        """Who has what, read-only, where the operator shows it to everyone."""
        from .admin import Board

        return Board(self._hub)

    # Account

    @classmethod
    def login(
        cls, url: str, token: str | None = None, *, ca_file: str | None = None, admin: bool = False
    ) -> Client:
        """Sign in and save the login. With no token, prints a code to approve in a browser.

        `admin` adds a short-lived login with your rights over other users, which only `Client.admin` uses.
        """
        login, _user = accounts.sign_in(
            url, token, ca_file, lambda page, code: say(f"Enter {code} at {page}"), admin=admin
        )
        return cls(f"{login.url}hub/")

    def logout(self) -> None:
        """Revoke the token that is saved for this hub, and forget it."""
        accounts.sign_out(f"{self.url}hub/", force=False)

    def whoami(self) -> User:
        """Who you are signed in as, and when the token expires."""
        return User.from_json(self._hub.call("GET", "me"))

    def doctor(self, *, deep: bool = False) -> Records[Finding]:
        """What is broken, each with its fix. An admin gets the cluster's checks too, and with `deep` its probes."""
        from ..doctor import run_checks

        return Records(run_checks(lambda: self._hub.login, deep=deep, timeout=self._hub.timeout))

    @staticmethod
    def diagnose(
        url: str | None = None, *, ca_file: str | None = None, deep: bool = False
    ) -> Records[Finding]:
        """Run the doctor's checks where there is no login to make a `Client` with."""
        from ..doctor import run_checks, usual_login

        return Records(run_checks(lambda: usual_login(url, ca_file), deep=deep))

    # Secrets

    def secrets(self) -> Records[Secret]:
        """Your secrets' names. A value is never shown again."""
        return self._list(Secret, "secrets")

    def set_secret(self, name: str, value: str) -> Secret:
        """Keep a variable, such as HF_TOKEN, for the pods and jobs that you start from now on."""
        check_utf8(value, "The value")
        return Secret.from_json(self._hub.call("PUT", route("secrets", "variables", name), {"value": value}))

    def set_registry_login(self, host: str, username: str, password: str) -> Secret:
        """Keep a login for pulling private images."""
        check_utf8(password, "The password")
        login = {"username": username, "password": password}
        return Secret.from_json(self._hub.call("PUT", route("secrets", "registries", host), login))

    def remove_secret(self, name: str, *, registry: bool = False) -> None:
        """Remove a variable, or with `registry` a registry's login. What is running keeps it."""
        self._hub.call("DELETE", route("secrets", "registries" if registry else "variables", name))
