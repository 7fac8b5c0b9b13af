"""Sign-in through the real OAuth flow, against the stand-in. All of its memberships are private."""

import html
from contextlib import closing

import httpx
import pytest

from tests.support import unique, wait_until
from tests.support.keys import new_key


@pytest.fixture
def github(sandbox):
    return sandbox.github


def sign_in(hub, login):
    with closing(httpx.Client(follow_redirects=True, trust_env=False, timeout=60)) as browser:
        return browser.post(browser.get(f"{hub.url}/hub/oauth_login").url, data={"login": login})


def me(user):
    return user.api.get("me").json()


def keys(user):
    return {key["key"] for key in user.api.get("keys").json()}


def workspace(user):
    return user.api.post("pods", json={"dry_run": True}).json()["manifests"][0]["metadata"]["name"]


def test_only_members_get_in(lab, github):
    invited, elsewhere = unique("invited"), unique("elsewhere")
    github.invite(invited)
    github.set_organizations(elsewhere, ["another-org"])
    github.set_teams(elsewhere, [f"another-org:{github.admin_team.partition(':')[2]}"])
    assert sign_in(lab, unique("member")).url.path == "/hub/devpod/"
    for login in ("outsider", invited, elsewhere):
        page = sign_in(lab, login)
        assert page.status_code == 403
        assert f"This hub is for members of {github.organization}" in page.text


def test_a_refusal_names_app_approval_and_an_outage_is_no_refusal(lab, github):
    login = unique("member")
    with github.app_not_approved(login):
        assert "has not approved this OAuth app" in sign_in(lab, login).text
    for trouble in (github.outage, github.rate_limit):
        with trouble(login):
            page = sign_in(lab, login)
        assert page.status_code == 503
        assert "GitHub did not answer" in html.unescape(page.text)


def test_teams_become_groups_and_admins_until_the_user_leaves_them(lab, github):
    login, org = unique("member"), github.organization
    many = [f"team-{number}" for number in range(120)]
    github.set_teams(login, [*many, "Staff", github.admin_team, "another-org:staff"])
    user = lab.user(login)
    assert set(me(user)["groups"]) == {github.admin_team, *(f"{org}:{team}" for team in [*many, "staff"])}
    assert me(user)["admin"]
    assert "staff" in [gpu["name"] for gpu in user.api.get("gpus").json()]

    github.set_teams(login, [])
    sign_in(lab, login)
    assert (me(user)["groups"], me(user)["admin"]) == ([], False)
    assert user.api.get("admin/overview").status_code == 403
    assert "staff" not in [gpu["name"] for gpu in user.api.get("gpus").json()]
    github.set_member(login, False)
    assert sign_in(lab, login).status_code == 403


def test_keys_are_paged_cached_and_kept_through_a_rate_limit(lab, lab_user, github):
    login, listed = unique("member"), {new_key() for _ in range(130)}
    github.set_keys(login, ["ssh-dss AAAAB3NzaC1kc3M=", *listed])
    user = lab_user(login)
    with github.rate_limit(login):
        before = github.count_requests(f"/api/v3/user/{github.account(login).id}")
        known = keys(user)
        assert len(known - listed) == 1
        assert listed < known == keys(user)
        assert github.count_requests(f"/api/v3/user/{github.account(login).id}") == before + 1
        assert user.up()["ssh_ready"]
        assert user.api.post("pods/default/ticket").status_code == 200


def test_a_renamed_account_keeps_everything_and_the_names_new_holder_gets_nothing(lab, github):
    name = unique("sam")
    github.set_teams(name, [github.admin_team])
    first = lab.user(name)
    github.rename(name, f"{name}2")
    github.set_keys(f"{name}2", [rotated := new_key()])
    second = lab.user(name)
    assert second.name != first.name
    assert (me(first)["admin"], me(second)["admin"]) == (True, False)
    assert workspace(second) != workspace(first)
    assert keys(first) == {rotated}
    assert not keys(second) & keys(first)

    again = lab.user(f"{name}2")
    assert (again.name, workspace(again)) == (first.name, workspace(first))


@pytest.mark.slow
def test_with_auth_state_too_leaving_ends_access_but_an_outage_does_not(zonal, github):
    user, revoked = zonal.user(), zonal.user()

    def is_checked_again_and_kept():
        before = github.count_requests("/api/v3/user")
        assert me(user)["name"] == user.name
        return github.count_requests("/api/v3/user") > before

    for trouble in (github.outage, github.rate_limit):
        with trouble(user.name):
            wait_until(is_checked_again_and_kept)
    github.set_teams(user.name, ["new"])
    wait_until(lambda: me(user)["groups"] == [f"{github.organization}:new"])
    github.set_member(user.name, False)
    github.revoke_tokens(revoked.name)
    for each in (user, revoked):
        wait_until(lambda: me(each).get("reason") == "not_signed_in")  # noqa: B023
