"""The sandbox's hub: signing in, restarting, and extra config."""

import pytest

from sandbox.errors import SandboxError

pytestmark = pytest.mark.slow


def hub_user(sandbox, user):
    return user.api.get(f"{sandbox.url}/hub/api/user").json()


def test_admin_is_the_administrator_and_outsider_is_refused(sandbox, new_user):
    assert hub_user(sandbox, new_user("admin"))["admin"]
    assert not hub_user(sandbox, new_user())["admin"]
    with pytest.raises(SandboxError, match="did not let outsider in: 403"):
        new_user("outsider")


def test_a_refused_config_is_reported_and_not_kept_and_a_base_url_works(sandbox, new_user, hub_config):
    with pytest.raises(SandboxError, match="no_such_key"):
        hub_config("c.DevPod.ssh = {'no_such_key': 1}")
    hub_config("c.JupyterHub.base_url = '/lab'")
    with pytest.raises(SandboxError, match="the operator's typo"):
        hub_config('raise ValueError("the operator\'s typo")')
    sandbox.restart_hub()

    user = new_user()
    assert user.env["DEVPOD_URL"].endswith("/lab")
    assert hub_user(sandbox, user)["name"] == user.name


def test_the_sign_in_page_says_that_it_is_a_stand_in(sandbox, browser):
    with browser.new_context() as profile:
        page = profile.new_page()
        page.goto(f"{sandbox.url}/hub/oauth_login")
        assert "This is not GitHub" in page.inner_text("main")


def test_a_browser_signs_in(sandbox, sign_in):
    page = sign_in("grace")
    assert page.url.startswith(f"{sandbox.url}/hub/")
    assert "grace" in page.inner_text("body")
