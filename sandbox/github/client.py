"""Drives a running stand-in."""

import json
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from . import defaults
from .control import PREFIX
from .state import Account


@dataclass(frozen=True)
class GitHub:
    """The tests' handle on the stand-in. Naming an unused login creates an account, with a new id."""

    url: str
    organization: str = defaults.ORGANIZATION
    admin_team: str = defaults.ADMIN_TEAM
    client_id: str = defaults.CLIENT_ID
    client_secret: str = defaults.CLIENT_SECRET

    def account(self, login: str) -> Account:
        return self._update(login)

    def set_member(self, login: str, member: bool) -> None:
        """Join or leave the organisation. Leaving also ends the teams in it."""
        if member:
            self._update(login, organizations=[self.organization], invitations=[])
        else:
            self._update(login, organizations=[], teams=[])

    def set_organizations(self, login: str, organizations: list[str]) -> None:
        self._update(login, organizations=organizations)

    def invite(self, login: str) -> None:
        """Make the membership a pending one."""
        self._update(login, organizations=[], teams=[], invitations=[self.organization])

    def set_teams(self, login: str, teams: list[str]) -> None:
        """Replace the account's teams. Each is a slug in the usual organisation, or `organization:slug`."""
        self._update(login, teams=[team if ":" in team else f"{self.organization}:{team}" for team in teams])

    def nest_teams(self, *slugs: str) -> None:
        """Put each of these teams of the usual organisation inside the one before it."""
        for parent, team in pairwise(f"{self.organization}:{slug}" for slug in slugs):
            self._call("nest_team", team=team, parent=parent)

    def set_keys(self, login: str, keys: list[str]) -> None:
        self._update(login, keys=keys)

    def add_key(self, login: str, key: str) -> None:
        self.set_keys(login, list(dict.fromkeys([*self.account(login).keys, key])))

    def rename(self, login: str, new_login: str) -> None:
        self._call("update", login=login, changes={"login": new_login})

    def set_name(self, login: str, name: str) -> None:
        self._update(login, name=name)

    def delete(self, login: str) -> None:
        self._update(login, deleted=True)

    def revoke_tokens(self, login: str) -> None:
        self._call("revoke_tokens", login=login)

    def outage(self, login: str | None = None) -> AbstractContextManager[None]:
        """Answer 503 to API requests about this account, or with no login to all requests."""
        return self._fault("outage", login)

    def rate_limit(self, login: str | None = None) -> AbstractContextManager[None]:
        return self._fault("rate_limit", login)

    def app_not_approved(self, login: str | None = None) -> AbstractContextManager[None]:
        return self._fault("app_not_approved", login)

    def saml_required(self, login: str | None = None) -> AbstractContextManager[None]:
        """Answer as if the organisations enforced SAML single sign-on, and the token were not authorised."""
        return self._fault("saml_required", login)

    def ip_not_allowed(self, login: str | None = None) -> AbstractContextManager[None]:
        """Answer as if the organisations' IP allow lists left the hub out."""
        return self._fault("ip_not_allowed", login)

    def count_requests(self, prefix: str = "/") -> int:
        """How many requests so far had a path that starts like this, such as /api/v3/users/ada/keys."""
        return int(self._call("count_requests", prefix=prefix))

    @contextmanager
    def _fault(self, kind: str, login: str | None) -> Iterator[None]:
        self._call("set_fault", kind=kind, login=login, active=True)
        try:
            yield
        finally:
            self._call("set_fault", kind=kind, login=login, active=False)

    def _update(self, login: str, **changes: object) -> Account:
        return Account(**self._call("update", login=login, changes=changes))

    def _call(self, command: str, **arguments: object) -> Any:
        request = urllib.request.Request(
            f"{self.url}{PREFIX}{command}",
            json.dumps(arguments).encode(),
            {"Content-Type": "application/json"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=30) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                raise ValueError(json.load(error)["message"]) from None
