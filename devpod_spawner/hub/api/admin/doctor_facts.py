"""What the doctor needs to know of the hub's own settings. No secret leaves this module."""

import json
from typing import Any
from urllib.parse import urlencode, urlsplit

from jupyterhub.auth import DummyAuthenticator
from jupyterhub.utils import get_browser_protocol, url_path_join
from oauthenticator.github import GitHubOAuthenticator
from oauthenticator.oauth2 import OAuthenticator
from tornado.httpclient import HTTPClientError

from devpod_spawner.core.doctor.hub_settings import Credentials, HubFacts, OAuthApp, SignIn

_GITHUB_SECONDS = 8
_READS_ORGANISATIONS = {"read:org", "write:org", "admin:org"}
_ANSWERS: dict[str, Credentials] = {
    "bad_verification_code": "accepted",
    "incorrect_client_credentials": "rejected",
    "redirect_uri_mismatch": "wrong_callback",
}


async def hub_facts(app: Any, request: Any) -> HubFacts:
    public = urlsplit(
        app.public_url or app.subdomain_host or f"{get_browser_protocol(request)}://{request.host}"
    )
    return HubFacts(
        sign_in=await _sign_in(app.authenticator),
        address=f"{public.scheme}://{public.netloc.rpartition('@')[2]}",
        address_is_set=bool(app.public_url or app.subdomain_host),
        callback_path=url_path_join(app.hub.base_url, "oauth_callback"),
        subdomain_host=app.subdomain_host,
        services={
            name: " ".join(each.command or []) for name, each in app.tornado_settings["services"].items()
        },
    )


async def _sign_in(authenticator: Any) -> SignIn:
    is_github = isinstance(authenticator, GitHubOAuthenticator)
    # Under an organisation's own provider, everyone with an account may well be meant.
    is_public = is_github and urlsplit(authenticator.github_url).hostname == "github.com"
    return SignIn(
        authenticator=type(authenticator).__name__,
        app=await _app(authenticator) if isinstance(authenticator, OAuthenticator) else None,
        takes_any_password=isinstance(authenticator, DummyAuthenticator) and not authenticator.password,
        admits_all=authenticator.allow_all and isinstance(authenticator, OAuthenticator),
        provider_is_public=is_public,
        admits_nobody=not authenticator.any_allow_config,
    )


async def _app(authenticator: Any) -> OAuthApp:
    is_github = isinstance(authenticator, GitHubOAuthenticator)
    # Other providers have public clients, which need no secret.
    has_credentials = bool(authenticator.client_id and (authenticator.client_secret or not is_github))
    by_organisation = is_github and authenticator.allowed_organizations
    return OAuthApp(
        has_credentials=has_credentials,
        callback_url=authenticator.oauth_callback_url,
        checks_certificates=authenticator.validate_server_cert,
        sees_private_members=not by_organisation or not _READS_ORGANISATIONS.isdisjoint(authenticator.scope),
        credentials=await _ask_github(authenticator) if is_github and has_credentials else None,
    )


async def _ask_github(authenticator: Any) -> Credentials | None:
    """Test the app's credentials by a sign-in with a made-up code. GitHub looks at the app before the code."""
    fields = {
        "client_id": authenticator.client_id,
        "client_secret": authenticator.client_secret,
        "code": "doctor",
    }
    if authenticator.oauth_callback_url:
        fields["redirect_uri"] = authenticator.oauth_callback_url
    try:
        answer = await authenticator.httpfetch(
            authenticator.token_url,
            method="POST",
            headers={"Accept": "application/json", "User-Agent": "JupyterHub"},
            body=urlencode(fields),
            validate_cert=authenticator.validate_server_cert,
            request_timeout=_GITHUB_SECONDS,
            follow_redirects=False,
            parse_json=False,
            raise_error=False,
        )
        said = str(json.loads(answer.body)["error"])
    except (HTTPClientError, OSError, ValueError, LookupError, TypeError):
        return "no_answer"
    # GitHub has no page for an id that it does not know.
    return (
        "rejected" if answer.code == 404 else _ANSWERS.get(said, None if answer.code < 500 else "no_answer")
    )
