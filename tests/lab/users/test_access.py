"""Access follows GitHub and the admins, on a hub with no auth state, and a lost database loses nobody."""

import base64
import html
import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from itertools import count

import httpx
import pytest

from devpod_spawner.control.context import now
from devpod_spawner.core.users.access import AccessRecord, Deletion, Membership
from sandbox.accounts import sign_in
from tests.support import unique, wait_until
from tests.support.jobs import finished, has_said, job_when, log_of, read_job, submit
from tests.support.keys import new_key
from tests.support.own_hub import extended_resource, own_hub

OURS, HUBS = "devpod.sqlite", "jupyterhub.sqlite"
_FREE_DAYS = count(1)


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 2}) as resource, own_hub(sandbox) as hub:
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "128Mi"}},
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False),
            "group_volumes": {"vision": {"groups": [f"{sandbox.github.organization}:vision"]}},
        }
        hub.start(f"c.DevPod.update({settings})\nc.Authenticator.auth_refresh_age = 2")
        yield hub


@pytest.fixture
def github(sandbox):
    return sandbox.github


@pytest.fixture
def admin(hub):
    return hub.user("admin")


def member_of(hub, github, *teams):
    github.set_teams(login := unique("user"), list(teams))
    return hub.user(login)


def me(user):
    return user.api.get("me").json()


def is_out(user):
    return me(user).get("reason") == "not_signed_in"


def refusal_at_sign_in(hub, login):
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
        page = browser.post(browser.get(f"{hub.url}/hub/oauth_login").url, data={"login": login})
    assert page.status_code == 403
    return html.unescape(page.text)


def a_free_day():
    return (now() + timedelta(days=next(_FREE_DAYS))).isoformat()


def book(user):
    """A job that waits, and takes nothing meanwhile."""
    return submit(user, "true", gpu="h100:1", at=a_free_day(), duration="1m")


def reason_for_waiting(admin, job):
    return next((each["reason"] for each in admin.api.get("admin/queue").json() if each["id"] == job), None)


def state_of(admin, user):
    return {each["user"]: each["state"] for each in admin.api.get("admin/blocked").json()}.get(user.name)


def add_key(user):
    return user.api.post("keys", json={"key": new_key()}).raise_for_status().json()


def added_keys(user):
    return {key["id"] for key in user.api.get("keys").json() if key["source"] == "added"}


def secret_names(user):
    return [each["name"] for each in user.api.get("secrets").json()]


def set_secret(user, name):
    user.api.put(f"secrets/variables/{name}", json={"value": "x"}).raise_for_status()


def owner_of(hub, user):
    with closing(sqlite3.connect(hub.log.parent / OURS)) as db:
        return db.execute("SELECT id FROM devpod_owners WHERE name = ?", [user.name]).fetchone()[0]


def plain_ports_keys(hub, user):
    secret = json.loads(hub.kubectl("get", "secret", f"devpod-ssh-{owner_of(hub, user)}", "--output=json"))
    return base64.b64decode(secret["data"]["authorized_keys"]).decode()


def test_a_leaver_loses_every_way_in_and_their_running_pod_goes_on(hub, github, admin):
    user = member_of(hub, github, "vision", github.admin_team)
    pod, job = user.up(), book(user)
    pods_token = {"Authorization": f"token {hub.run_in(pod, 'echo $JUPYTERHUB_API_TOKEN').strip()}"}
    with closing(sign_in(hub.url, user.name)) as browser:
        assert user.api.get("admin/usage").is_success
        github.set_member(user.name, False)
        # They make no request: the hub asks by itself.
        wait_until(lambda: reason_for_waiting(admin, job) == "no_access", what="the job to be held")
        assert "no longer shows this account as a member" in me(user)["message"]
        for answer in (
            user.api.post("pods", json={"name": "second", "gpu": "h100:1"}),
            user.api.post("pods/default/ticket"),
            user.api.get("admin/usage"),
            user.api.get("me", headers=pods_token),
            hub.hub_api(user, "GET", "users"),
            browser.get("api/user"),
        ):
            assert answer.status_code == 403, answer.url
    wait_until(lambda: user.name in admin.api.get("notices").text, what="the admins to be told")
    wait_until(lambda: plain_ports_keys(hub, user) == "", what="the plain port to drop their keys")
    seen = hub.hub_api(admin, "GET", f"users/{user.name}").json()
    assert (seen["admin"], seen["groups"], seen["servers"][""]["ready"]) == (False, [], True)
    assert "cannot start work" in hub.hub_api(admin, "POST", f"users/{user.name}/servers/other").text
    assert state_of(admin, user) == "left"

    github.set_member(user.name, True)
    wait_until(lambda: not is_out(user), what="their return")
    assert user.pod()["started_at"] == pod["started_at"]
    user.api.delete("pods/default").raise_for_status()


@pytest.mark.slow
def test_leaving_a_team_ends_its_rights_and_holds_the_jobs_that_have_its_volume(hub, github, admin):
    user = member_of(hub, github, "vision", github.admin_team)
    job = book(user)
    user.api.post("pods", json={"gpu": "h100:1", "duration": "1h"}).raise_for_status()
    github.set_teams(user.name, [])
    held = job_when(user, job, lambda job: job["reason"] == "no_access", "being held")
    assert "submitted with /groups/vision" in held["message"]
    assert (me(user)["groups"], me(user)["admin"]) == ([], False)
    assert user.api.get("admin/usage").status_code == hub.hub_api(user, "POST", "users/x").status_code == 403
    assert "The pod has /groups/vision" in user.api.post("pods/default/extend", json={"by": "1h"}).text
    user.api.delete("pods/default").raise_for_status()
    github.set_teams(user.name, ["vision"])
    job_when(user, job, lambda job: job["reason"] != "no_access", "being let go")


@pytest.mark.slow
def test_an_outage_revokes_nobody_but_a_revoked_github_token_needs_a_sign_in(hub, github):
    user = member_of(hub, github, "vision")
    for trouble in (github.outage, github.rate_limit):
        with trouble(user.name):
            failures = hub.log.read_text().count(line := f"{user.name} keeps the access")
            wait_until(lambda: hub.log.read_text().count(line) > failures, what="a check")  # noqa: B023
            assert me(user)["groups"] == [f"{github.organization}:vision"]
    github.revoke_tokens(user.name)
    wait_until(lambda: is_out(user), what="the next check")
    sign_in(hub.url, user.name).close()
    assert me(user)["groups"] == [f"{github.organization}:vision"]


def test_a_block_holds_until_it_is_lifted_and_loses_nothing(hub, admin):
    user = hub.user()
    job, key = book(user), add_key(user)
    admin.ctl("admin", "block", user.name, "--reason", "A lost laptop")
    assert "admin blocked this account: A lost laptop" in me(user)["message"]
    assert hub.hub_api(user, "GET", "user").status_code == 403
    assert "A lost laptop" in refusal_at_sign_in(hub, user.name)
    wait_until(lambda: reason_for_waiting(admin, job) == "no_access", what="the job to be held")
    assert user.name in admin.ctl("admin", "blocked").stdout

    admin.ctl("admin", "unblock", user.name, "--reason", "Found")
    assert (added_keys(user), read_job(user, job)["state"]) == ({key["id"]}, "queued")
    audit = admin.api.get("admin/audit", params={"user": user.name}).json()
    assert [entry["action"] for entry in audit] == ["unblock", "block"]


def test_offboarding_blocks_and_deleting_the_user_does_not_lift_that(hub, admin):
    user, why = hub.user(), {"reason": "Left the lab."}
    add_key(user)
    admin.api.post(f"admin/users/{user.name}/offboard", json=why).raise_for_status()
    assert "Left the lab." in refusal_at_sign_in(hub, user.name)
    hub.hub_api(admin, "DELETE", f"users/{user.name}").raise_for_status()
    assert "Left the lab." in refusal_at_sign_in(hub, user.name)
    admin.api.post(f"admin/users/{user.name}/unblock", json=why).raise_for_status()
    assert added_keys(hub.user(user.name)) == set()
    assert is_out(user)


def test_a_removed_key_is_gone_before_a_waiting_job_starts(hub):
    user = hub.user()
    key = add_key(user)
    book(user)
    assert key["key"] in plain_ports_keys(hub, user)
    user.api.delete(f"keys/{key['id']}").raise_for_status()
    assert key["key"] not in plain_ports_keys(hub, user)


@pytest.mark.parametrize("lost", [HUBS, pytest.param(OURS, marks=pytest.mark.slow)])
def test_a_lost_database_ends_and_erases_nothing(hub, lost):
    busy, resting = hub.user(), hub.user()
    keys = {user.name: {add_key(user)["id"]} for user in (busy, resting)}
    for user in (busy, resting):
        set_secret(user, "WANDB_API_KEY")
    claim = resting.api.post("disks", json={"name": "kept", "size": "1Gi"}).json()["claim"]
    pod, job = busy.up(), book(busy)
    later = {"name": "later", "gpu": "h100:1", "at": a_free_day()}
    busy.api.post("pods", json=later).raise_for_status()
    running = submit(busy, "echo began; sleep 600", grace="1s")
    has_said(busy, running, "began")
    hub.crash()
    (hub.log.parent / lost).unlink()
    hub.start()

    admin = hub.user("admin")
    wait_until(lambda: f"{busy.name}/default" in admin.api.get("admin/work").text, what="the first pass")
    assert claim not in admin.api.get("admin/disks").text
    if lost == HUBS:
        wait_until(lambda: reason_for_waiting(admin, job) == "booked", what="the job to wait on")
        busy, resting = hub.user(busy.name), hub.user(resting.name)
        assert busy.pod("later")["state"] == "queued"
    for user in (busy, resting):
        assert added_keys(user) == keys[user.name]
        wait_until(lambda: secret_names(user) == ["WANDB_API_KEY"], what="their secrets")  # noqa: B023
    assert claim in resting.api.get("disks").text
    again = wait_until(lambda: (seen := busy.pod())["state"] == "running" and seen, what="the pod")
    assert again["started_at"] == pod["started_at"]
    busy.api.delete("pods/default").raise_for_status()
    wait_until(lambda: read_job(busy, running).get("state") == "running", what="the job")
    assert "sleep 600" in read_job(busy, running)["command"][-1]
    assert "began" in log_of(busy, running)
    busy.api.post(f"jobs/{running}/cancel").raise_for_status()
    assert finished(busy, running)["state"] == "cancelled"
    if lost == OURS:
        assert "Submit it anew" in busy.api.post(f"jobs/{running}/rerun").text


@pytest.mark.slow
def test_a_waiting_pod_is_listed_though_the_hubs_database_has_its_user_and_not_its_server(hub):
    user = hub.user()
    user.api.post("pods", json={"name": "later", "gpu": "h100:1", "at": a_free_day()}).raise_for_status()
    hub.crash()
    with closing(sqlite3.connect(hub.log.parent / HUBS)) as db, db:
        assert db.execute("DELETE FROM spawners WHERE name = 'later'").rowcount
    hub.start()
    assert [(pod["name"], pod["state"]) for pod in user.api.get("pods").json()] == [("later", "queued")]
    assert user.api.delete("pods/later").json()["reason"] == "cancelled"


def test_a_restored_database_revives_nothing_that_was_revoked(hub, admin, tmp_path):
    logged_out, revoked, offboarded, deleted, other = (hub.user() for _ in range(5))
    key, service_token = add_key(other), unique("a-token-of-a-service")
    hub.hub_api(admin, "POST", "services/reports", json={"api_token": service_token}).raise_for_status()
    with closing(sign_in(hub.url, offboarded.name)) as browser:
        for name in (OURS, HUBS):
            with closing(sqlite3.connect(hub.log.parent / name)) as db:
                (tmp_path / name).write_bytes(db.serialize())

        (token,) = hub.hub_api(revoked, "GET", f"users/{revoked.name}/tokens").json()["api_tokens"]
        hub.hub_api(admin, "DELETE", f"users/{revoked.name}/tokens/{token['id']}").raise_for_status()
        notes = ("get", "secret", "devpod-withdrawn-rights", "--ignore-not-found", "-ojsonpath={.data}")
        before = hub.kubectl(*notes)
        hub.hub_api(admin, "DELETE", "services/reports").raise_for_status()
        wait_until(lambda: hub.kubectl(*notes) != before, what="the note of the service's token")
        logged_out.api.delete("token").raise_for_status()
        other.api.delete(f"keys/{key['id']}").raise_for_status()
        admin.api.post(f"admin/users/{offboarded.name}/offboard", json={"reason": "Left"}).raise_for_status()
        hub.hub_api(admin, "DELETE", f"users/{deleted.name}").raise_for_status()
        hub.crash()
        for name in (OURS, HUBS):
            for stale in hub.log.parent.glob(f"{name}*"):
                stale.unlink()
            shutil.copy(tmp_path / name, hub.log.parent)
        hub.start()

        assert [is_out(each) for each in (revoked, logged_out, offboarded, deleted)] == [True] * 4
        assert added_keys(other) == set()
        as_the_service = {"Authorization": f"token {service_token}"}
        assert browser.get("api/user", headers=as_the_service).status_code == 403
        assert "Left" in refusal_at_sign_in(hub, offboarded.name)
        admin.api.post(f"admin/users/{offboarded.name}/unblock", json={"reason": "Back"}).raise_for_status()
        assert is_out(offboarded)
        assert browser.get("api/user").status_code == 403
    wait_until(lambda: hub.hub_api(admin, "GET", f"users/{deleted.name}").status_code == 404)


@pytest.mark.slow
def test_unchecked_logins_last_7_days_and_a_deletion_can_be_undone_for_30(hub, admin):
    recent, overdue, deleted, long_deleted = users = [hub.user() for _ in range(4)]
    owners = [owner_of(hub, user) for user in users]
    for user in (deleted, long_deleted):
        add_key(user)
        set_secret(user, "HF_TOKEN")
        hub.hub_api(admin, "DELETE", f"users/{user.name}").raise_for_status()
    hub.crash()
    records = [
        None,  # as the first releases left it
        AccessRecord(membership=Membership(at=now() - timedelta(days=7), state="unchecked")),
        AccessRecord(deletion=Deletion(at=now() - timedelta(days=29), active=True)),
        AccessRecord(deletion=Deletion(at=now() - timedelta(days=30), active=True)),
    ]
    hub.kubectl("delete", "secrets", "--ignore-not-found", *(f"devpod-access-{n}" for n in range(8)))
    with closing(sqlite3.connect(hub.log.parent / OURS)) as db, db:
        for owner, record in zip(owners, records, strict=True):
            db.execute(
                "UPDATE devpod_owners SET access = ? WHERE id = ?",
                [record and record.model_dump_json(), owner],
            )
    hub.start()

    assert (is_out(recent), is_out(overdue)) == (False, True)
    assert (state_of(admin, recent), state_of(admin, overdue)) == ("unchecked", "sign_in_needed")
    wait_until(lambda: "Ask everyone to sign in once" in hub.log.read_text(), what="the upgrade step")
    sign_in(hub.url, overdue.name).close()
    assert not is_out(overdue)

    wait_until(lambda: f"Erasing the keys and secrets of {owners[3]}" in hub.log.read_text())
    admin.ctl("admin", "undelete", deleted.name, "--reason", "A mistake")
    assert state_of(admin, deleted) is None
    back, late = hub.user(deleted.name), hub.user(long_deleted.name)
    assert (len(added_keys(back)), secret_names(back)) == (1, ["HF_TOKEN"])
    assert (added_keys(late), secret_names(late)) == (set(), [])
