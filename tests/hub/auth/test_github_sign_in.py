"""The real OAuth flow against the stand-in, which answers as GitHub Enterprise does."""

from tests.hub.mock_hub import API
from tests.support import unique


async def test_only_those_now_in_the_team_or_on_the_list_get_in(start_hub, c, sandbox):
    github, team = sandbox.github, f"{sandbox.github.organization}:vision"
    member, listed, colleague, blocked = map(unique, ("member", "listed", "colleague", "blocked"))
    c.JupyterHub.authenticator_class = "devpod-github"
    c.Authenticator.update(allow_all=False, allowed_users={listed}, blocked_users={blocked})
    c.DevPodGitHubAuthenticator.update(
        github_url=github.url,
        client_id=github.client_id,
        client_secret=github.client_secret,
        allowed_organizations=[team.upper()],
        admin_teams=[github.admin_team],
    )
    hub = await start_hub()

    async def sign_in(login):
        browser = hub.client()
        page = await browser.get("oauth_login", follow_redirects=True)
        page = await browser.post(page.url, data={"login": login}, follow_redirects=True)
        return (await browser.get(f"{API}me")).json() if page.is_success else page.status_code

    for login in (member, blocked):
        github.set_teams(login, [team])
    github.set_member(listed, False)
    assert (await sign_in(member))["groups"] == [team]
    assert (await sign_in(listed))["name"] == listed
    assert (await sign_in("admin"))["admin"]
    assert await sign_in(colleague) == await sign_in(blocked) == 403

    github.set_teams(member, [])
    hub.app.authenticator.allowed_users.remove(listed)
    assert await sign_in(member) == await sign_in(listed) == 403

    # The name on the list stays with the account that had it first.
    hub.app.authenticator.allowed_users.add(listed)
    github.rename(listed, f"{listed}2")
    assert await sign_in(listed) == 403
    assert (await sign_in(f"{listed}2"))["name"] == listed
