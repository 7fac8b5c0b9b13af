"""A hub's own groups, beside those that GitHub's teams give."""

from types import SimpleNamespace

from devpod_spawner.hub.authenticator import with_teams
from tests.hub.mock_hub import API
from tests.support import unique


def test_only_groups_that_are_teams_follow_github():
    held = ("course", "lab:old", "lab:listed", "elsewhere:team")
    user = SimpleNamespace(name="ada", groups=[SimpleNamespace(name=name) for name in held])
    groups = with_teams(user, ["lab:new"], {"lab"}, {"lab:listed": {"users": ["Ada"]}, "lab:old": ["bob"]})
    assert groups == ["course", "elsewhere:team", "lab:listed", "lab:new"]


async def test_a_hub_with_load_groups_starts_and_has_both_kinds(start_hub, c, sandbox):
    github, team = sandbox.github, f"{sandbox.github.organization}:vision"
    listed, newcomer = unique("listed"), unique("newcomer")
    c.JupyterHub.update(authenticator_class="devpod-github", load_groups={"course": {"users": [listed]}})
    c.DevPodGitHubAuthenticator.update(
        github_url=github.url,
        client_id=github.client_id,
        client_secret=github.client_secret,
        allowed_organizations=[github.organization],
    )
    hub = await start_hub()

    async def groups_at_sign_in(login, teams):
        github.set_teams(login, teams)
        browser = hub.client()
        page = await browser.get("oauth_login", follow_redirects=True)
        await browser.post(page.url, data={"login": login}, follow_redirects=True)
        return (await browser.get(f"{API}me")).json()["groups"]

    assert await groups_at_sign_in(listed, [team]) == ["course", team]
    assert await groups_at_sign_in(newcomer, [team]) == [team]
    assert await groups_at_sign_in(listed, []) == ["course"]
