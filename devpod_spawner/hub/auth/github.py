"""The few questions that we ask GitHub."""

import json
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from requests.utils import parse_header_links
from tornado.httpclient import HTTPClientError, HTTPResponse

from devpod_spawner.core.errors import Outage, Refusal

Headers = Mapping[str, str]

SSO_REQUIRED, REFUSED = "github_sso_required", "github_refused"

_MOST_PAGES = 50
_MOST_REMEMBERED_PAGES = 20_000


def unavailable(cause: object) -> Outage:
    return Outage("github_unavailable", f"GitHub did not answer ({cause}). Try again in a few minutes.")


def broken_rule(response: HTTPResponse | None) -> Refusal | None:
    """The rule of an organisation that made GitHub refuse, where it is one that hides a real member."""
    said = _message_of(response)
    sso = response.headers.get("X-GitHub-SSO", "") if response else ""
    if "ip allow list" in said.lower():
        return Refusal(
            "github_ip_not_allowed",
            "GitHub's IP allow list keeps the hub from checking your membership. Ask an owner of the organisation "
            f"to add the address that the hub calls GitHub from. GitHub said: {said}",
        )
    if sso.startswith("required") or "saml enforcement" in said.lower():
        page = re.search(r"url=([^?\s]+)", sso)
        return Refusal(
            SSO_REQUIRED,
            "The organisation requires SAML single sign-on, and your sign-in on GitHub had none. Open "
            f"{page[1] if page else 'the organisation on GitHub'} and sign in there. Then revoke this app on GitHub, "
            "under Settings, Applications, and sign in here again.",
        )
    return None


class TokenRejected(Exception):
    """GitHub plainly refuses a user's token: they revoked it, or it has expired."""


@dataclass(frozen=True)
class _Page:
    body: Any
    next_url: str | None
    etag: str | None


class GitHub:
    """A client of GitHub's REST API, which follows pages and remembers ETags."""

    def __init__(self, api_url: str, fetch: Callable[..., Awaitable[HTTPResponse]]) -> None:
        self._api_url, self._fetch = api_url.rstrip("/"), fetch
        self._remembered: dict[str, _Page] = {}

    async def is_member(self, organisation: str, as_user: Headers) -> bool:
        """Whether the user is in the organisation. Their own token sees a private membership too."""
        response = await self._get(f"{self._api_url}/user/memberships/orgs/{organisation}", as_user)
        said = _message_of(response)
        if response.code == 404 or "OAuth App access restrictions" in said:
            return False
        if said and not broken_rule(response):
            raise Refusal(REFUSED, f"GitHub does not show the hub your membership of {organisation}: {said}")
        return bool(_read(response).body.get("state") == "active")

    async def teams(self, organisations: Collection[str], as_user: Headers) -> set[str]:
        """The user's teams in these organisations, as `organisation:team`, with all the teams above them."""
        known = {
            (organisation, team["slug"].lower()): team
            for team in await self._list("/user/teams", as_user, remember=False)
            if (organisation := team["organization"]["login"].lower()) in organisations
        }
        # Each team names only the one just above it.
        unread = list(known.items())
        while unread:
            (organisation, _), team = unread.pop()
            if (parent := team.get("parent")) and (
                key := (organisation, parent["slug"].lower())
            ) not in known:
                url = f"{self._api_url}/orgs/{organisation}/teams/{parent['slug']}"
                known[key] = (await self._page(url, as_user, remember=True)).body
                unread.append((key, known[key]))
        return {f"{organisation}:{slug}" for organisation, slug in known}

    async def login_of(self, account_id: int, credentials: Headers) -> str:
        page = await self._page(f"{self._api_url}/user/{account_id}", credentials, remember=True)
        return str(page.body["login"])

    async def keys(self, login: str, credentials: Headers) -> list[str]:
        return [
            str(each["key"]) for each in await self._list(f"/users/{login}/keys", credentials, remember=True)
        ]

    async def _list(self, path: str, headers: Headers, *, remember: bool) -> list[Any]:
        items: list[Any] = []
        url = f"{self._api_url}{path}?per_page=100"
        for _ in range(_MOST_PAGES):
            page = await self._page(url, headers, remember=remember)
            if not isinstance(page.body, list):
                raise unavailable("it sent no list")
            items += page.body
            if page.next_url is None:
                return items
            if not page.next_url.startswith(f"{self._api_url}/"):
                raise unavailable("its next page is on another host")
            url = page.next_url
        raise unavailable(f"its list has over {_MOST_PAGES} pages")

    async def _page(self, url: str, headers: Headers, *, remember: bool) -> _Page:
        # An answer of "not modified" costs nothing of the app's hourly allowance.
        known = self._remembered.get(url)
        response = await self._get(
            url, {**headers, **({"If-None-Match": known.etag} if known and known.etag else {})}
        )
        if known and response.code == 304:
            return known
        page = _read(response)
        # A full page can gain a next one without changing.
        is_full = isinstance(page.body, list) and len(page.body) >= 100
        self._remembered.pop(url, None)
        if remember and not (is_full or page.next_url) and len(self._remembered) < _MOST_REMEMBERED_PAGES:
            self._remembered[url] = page
        return page

    async def _get(self, url: str, headers: Headers) -> HTTPResponse:
        try:
            return await self._fetch(
                url, headers=dict(headers), parse_json=False, raise_error=False, follow_redirects=False
            )
        except (HTTPClientError, OSError) as error:
            raise unavailable(error) from None


def _message_of(response: HTTPResponse | None) -> str:
    """GitHub's words in a 403. A rate limit, or an error page from something on the way, says nothing of the user."""
    if response is None or response.code != 403 or "Retry-After" in response.headers:
        return ""
    try:
        message = str(json.loads(response.body)["message"])
    except (ValueError, LookupError, TypeError):
        return ""
    return "" if "rate limit" in message.lower() else message[:400]


def _read(response: HTTPResponse) -> _Page:
    if response.code != 200:
        raise broken_rule(response) or unavailable(f"HTTP {response.code}")
    try:
        body = json.loads(response.body)
    except ValueError:
        raise unavailable("it sent no JSON") from None
    links = parse_header_links(response.headers.get("Link", ""))
    next_url = next((link["url"] for link in links if link.get("rel") == "next"), None)
    return _Page(body, next_url, response.headers.get("ETag"))
