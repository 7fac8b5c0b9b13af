"""The part of GitHub's REST API that hubs use, under /api/v3 as on GitHub Enterprise."""

import time
import zlib
from collections.abc import Sequence
from urllib.parse import unquote, urlencode

from .messages import Refusal, Request, Response
from .state import Account, State

PREFIX = "/api/v3/"
_NOT_FOUND = "Not Found"
_HIDING_FAULTS = ("app_not_approved", "saml_required", "ip_not_allowed")


class ApiCall:
    """One request to the API, and its answer."""

    def __init__(self, state: State, request: Request) -> None:
        self._state = state
        self._request = request
        self._caller: Account | None = None
        self._scopes: list[str] = []

    def answer(self) -> Response:
        self._authenticate()
        parts = [unquote(part) for part in self._request.path.removeprefix(PREFIX).split("/")]
        self._apply_faults(self._subject(parts))
        match parts:
            case ["user"]:
                return _profile(self._user)
            case ["user", "emails"] if {"user", "user:email"} & set(self._scopes):
                return self._page(
                    [{"email": f"{self._user.id}@example.org", "primary": True, "verified": True}]
                )
            case ["user", "orgs"]:
                return self._page([{"login": name} for name in self._user.organizations if self._sees(name)])
            case ["user", "teams"] if self._reads_organizations(self._user):
                teams = (team.split(":", 1) for team in self._user.teams)
                return self._page([self._team(name, slug) for name, slug in teams if self._sees(name)])
            case ["user", "memberships", "orgs", organization]:
                return self._membership(organization)
            case ["user", number] if number.isdecimal():
                return _profile(self._existing(parts))
            case ["users", _]:
                return _profile(self._existing(parts))
            case ["users", _, "keys"]:
                # GitHub drops each key's comment.
                keys = (" ".join(key.split()[:2]) for key in self._existing(parts).keys)
                return self._page([{"id": zlib.crc32(key.encode()), "key": key} for key in keys])
            case ["orgs", organization, "teams", slug] if self._sees(organization):
                return Response.json(self._team(organization, slug))
            case ["orgs", organization, "members", login] if self._sees(organization):
                if (member := self._state.by_login(login)) and _among(organization, member.organizations):
                    return Response(204)
            case ["orgs", organization, "teams", slug, "members", login] if self._sees(organization):
                if (member := self._state.by_login(login)) and _among(f"{organization}:{slug}", member.teams):
                    return Response(204)
        raise Refusal(404, _NOT_FOUND)

    def _authenticate(self) -> None:
        if (token := self._request.credentials("token", "bearer")) is not None:
            grant = self._state.tokens.get(token)
            self._caller = self._state.by_id(grant.account_id) if grant else None
            if not (grant and self._caller):
                raise Refusal(401, "Bad credentials")
            self._scopes = grant.scopes
        elif self._request.basic_credentials not in (None, self._state.client):
            raise Refusal(401, "Bad credentials")

    def _subject(self, parts: list[str]) -> Account | None:
        """The account that the request is about."""
        match parts:
            case ["user", number] if number.isdecimal():
                return self._state.by_id(int(number))
            case ["users", login, *_]:
                return self._state.by_login(login)
        return self._caller

    def _existing(self, parts: list[str]) -> Account:
        if account := self._subject(parts):
            return account
        raise Refusal(404, _NOT_FOUND)

    def _apply_faults(self, subject: Account | None) -> None:
        if self._state.has_fault("outage", subject):
            raise Refusal(503, "Service Unavailable")
        if self._state.has_fault("rate_limit", subject):
            limits = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 3600)}
            raise Refusal(403, "API rate limit exceeded.", limits)

    @property
    def _user(self) -> Account:
        if self._caller is None:
            raise Refusal(401, "Requires authentication")
        return self._caller

    def _reads_organizations(self, account: Account | None) -> bool:
        return account is not None and bool({"read:org", "write:org", "admin:org"} & set(self._scopes))

    def _sees(self, organization: str) -> bool:
        """Whether the token sees private members. Only a member's does, through an app that is approved."""
        return (
            self._reads_organizations(self._caller)
            and _among(organization, self._user.organizations)
            and not any(self._state.has_fault(kind, self._caller) for kind in _HIDING_FAULTS)
        )

    def _team(self, organization: str, slug: str) -> dict[str, object]:
        """A team's JSON. As on GitHub, its parent comes without a parent of its own."""
        above = self._state.parents.get(f"{organization}:{slug}".lower(), "").partition(":")[2]
        parent = {"name": above, "slug": above} if above else None
        return {"name": slug, "slug": slug, "organization": {"login": organization}, "parent": parent}

    def _membership(self, organization: str) -> Response:
        if not self._reads_organizations(self._user):
            raise Refusal(403, "You need at least read:org scope to list your organizations.")
        if self._state.has_fault("app_not_approved", self._user):
            raise Refusal(
                403, f"The `{organization}` organization has enabled OAuth App access restrictions."
            )
        if self._state.has_fault("saml_required", self._user):
            page = (
                f"http://{self._request.headers['Host']}/orgs/{organization}/sso?authorization_request=A5B2"
            )
            raise Refusal(
                403,
                "Resource protected by organization SAML enforcement. "
                "You must grant your OAuth token access to this organization.",
                {"X-GitHub-SSO": f"required; url={page}"},
            )
        if self._state.has_fault("ip_not_allowed", self._user):
            raise Refusal(
                403,
                f"Although you appear to have the correct authorization credentials, the `{organization}` "
                "organization has an IP allow list enabled, and your IP address is not permitted to access this "
                "resource.",
            )
        for state, organizations in (
            ("active", self._user.organizations),
            ("pending", self._user.invitations),
        ):
            if _among(organization, organizations):
                return Response.json(
                    {"state": state, "role": "member", "organization": {"login": organization}}
                )
        raise Refusal(404, _NOT_FOUND)

    def _page(self, items: Sequence[object]) -> Response:
        query = self._request.query
        size, page = max(1, min(int(query.get("per_page", 30)), 100)), max(1, int(query.get("page", 1)))
        last = -(-len(items) // size)
        address = f"http://{self._request.headers['Host']}{self._request.path}"
        links = ", ".join(
            f'<{address}?{urlencode({**query, "page": number})}>; rel="{relation}"'
            for relation, number in (("next", page + 1), ("last", last))
        )
        return Response.json(
            items[(page - 1) * size : page * size], headers={"Link": links} if page < last else {}
        )


def _among(name: str, names: list[str]) -> bool:
    return name.lower() in map(str.lower, names)


def _profile(account: Account) -> Response:
    return Response.json(
        {"id": account.id, "login": account.login, "name": account.name, "email": None, "type": "User"}
    )
