"""What git in a pod is told of its user's profile on GitHub."""

import pytest

from tests.hub.mock_hub import User, environment
from tests.sandbox import test_github

github = test_github.github
pytestmark = pytest.mark.slow


async def test_a_pod_gets_the_name_from_the_last_sign_in(start_hub, c, github):
    c.JupyterHub.authenticator_class = "devpod-github"
    c.DevPodGitHubAuthenticator.update(
        github_url=github.url,
        client_id=github.client_id,
        client_secret=github.client_secret,
        allowed_organizations=[github.organization],
    )
    hub = await start_hub()
    for name, told in (("Ada\nLovelace ", "Ada Lovelace"), ("", "ada")):
        github.set_name("ada", name)
        browser = hub.client()
        page = await browser.get("oauth_login", follow_redirects=True)
        (await browser.post(page.url, data={"login": "ada"}, follow_redirects=True)).raise_for_status()
        variables = environment(await User(hub, hub.app.users["ada"]).dry_run())
        assert variables["DEVPOD_GIT_NAME"] == told
        assert variables["DEVPOD_GIT_EMAIL"].endswith("+ada@users.noreply.github.com")
