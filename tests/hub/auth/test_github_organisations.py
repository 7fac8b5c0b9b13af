"""Nested teams, and the rules by which an organisation hides a member. The stand-in GitHub answers."""

import threading
from types import SimpleNamespace

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.hub import authenticator as module
from devpod_spawner.hub.auth.github import TokenRejected
from devpod_spawner.hub.authenticator import DevPodGitHubAuthenticator
from devpod_spawner.hub.errors import status_of
from sandbox.github.client import GitHub
from sandbox.github.defaults import CLIENT_ID, CLIENT_SECRET
from sandbox.github.defaults import ORGANIZATION as ORG
from sandbox.github.server import Server
from sandbox.github.state import Grant, State

TOKEN = {"access_token": "adas", "token_type": "bearer"}


@pytest.fixture
def github(monkeypatch):
    async def name_of_account(_query, _account_id, login):
        return login

    plugin = SimpleNamespace(database=SimpleNamespace(run=name_of_account))
    monkeypatch.setattr(module, "plugin_of", lambda _: plugin)
    state = State(None, CLIENT_ID, CLIENT_SECRET)
    state.tokens["adas"] = Grant(state.ensure("ada").id, ["read:org"])
    with Server(("127.0.0.1", 0), state) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield GitHub(f"http://127.0.0.1:{server.server_address[1]}")
        server.shutdown()


def hub_for(github, *allowed, **settings):
    return DevPodGitHubAuthenticator(github_url=github.url, allowed_organizations=set(allowed), **settings)


async def refusal_at_sign_in(hub):
    with pytest.raises(Refusal) as raised:
        await hub.check_allowed("ada", await hub._token_to_auth_model(TOKEN))
    assert status_of(raised.value) == 403
    assert "approv" not in raised.value.message
    return raised.value.message


async def test_a_member_of_a_team_is_one_of_every_team_above_it(github):
    github.nest_teams("research", "vision", "video", "interns")
    github.nest_teams("vision", "images")
    github.nest_teams("interns", "below-ada")
    github.set_teams("ada", ["interns", "images", "another-org:staff"])
    hub = hub_for(github, f"{ORG}:Research", admin_teams={f"{ORG}:vision"})
    _, answer = await hub.ask_again("ada", TOKEN)
    assert answer["groups"] == [
        f"{ORG}:{team}" for team in ("images", "interns", "research", "video", "vision")
    ]
    assert answer["admin"]
    assert github.count_requests("/api/v3/orgs/") == 3


async def test_being_in_the_organisation_opens_no_hub_that_is_for_one_team(github):
    assert await hub_for(github, f"{ORG}:vision").ask_again("ada", TOKEN) == (TOKEN, None)


@pytest.mark.parametrize("allowed", [ORG, f"{ORG}:vision"])
async def test_saml_is_named_and_asks_for_a_new_sign_in(github, allowed):
    github.set_teams("ada", ["vision"])
    hub = hub_for(github, allowed)
    with github.saml_required():
        assert f"Open {github.url}/orgs/{ORG}/sso and sign in" in await refusal_at_sign_in(hub)
        with pytest.raises(TokenRejected):
            await hub.ask_again("ada", TOKEN)


@pytest.mark.parametrize("allowed", [ORG, f"{ORG}:vision"])
async def test_an_ip_allow_list_is_named_and_revokes_nobody(github, allowed):
    github.set_teams("ada", ["vision"])
    hub = hub_for(github, allowed)
    with github.ip_not_allowed():
        assert "add the address that the hub calls GitHub from" in await refusal_at_sign_in(hub)
        with pytest.raises(Refusal, match="IP allow list"):
            await hub.ask_again("ada", TOKEN)


async def test_an_app_that_is_not_approved_sees_no_member(github):
    with github.app_not_approved():
        assert await hub_for(github, ORG).ask_again("ada", TOKEN) == (TOKEN, None)
