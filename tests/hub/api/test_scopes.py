"""Who may call what: every endpoint, against every kind of caller."""

import re

from devpod_spawner.hub.api import ENDPOINTS
from tests.hub.mock_hub import API, environment


async def refused(client, **headers):
    """The kinds of access that this client is refused. No body is valid, so nothing is changed."""
    verdicts = {}
    for each in ENDPOINTS:
        if each.path == "token":
            continue
        path = API + re.sub(r"\{\w+\}", "nothing", each.path)
        body = "[]" if each.body else None
        answer = await client.request(each.method, path, content=body, headers=headers)
        assert answer.status_code < 500, (each.path, answer.text)
        if not each.body and each.method == "POST" and "{" not in each.path and answer.status_code != 403:
            continue
        verdicts.setdefault(each.access, {})[f"{each.method} {each.path}"] = answer.status_code == 403
    for routes in verdicts.values():
        assert len(set(routes.values())) == 1, routes
    return {access for access, routes in verdicts.items() if all(routes.values())}


async def test_tokens_reach_only_what_their_scopes_name(start_hub, c, no_disks):
    c.JupyterHub.services = [{"name": "culler", "api_token": "a-token-of-the-culler"}]
    hub = await start_hub()
    user, admin = hub.user(), hub.user(admin=True)
    everything = {"work", "keys", "admin"}
    assert await refused(hub.client()) == everything
    assert await refused(hub.client("not-a-token")) == everything
    assert await refused(hub.client("a-token-of-the-culler")) == everything
    assert await refused(user.with_scopes(["read:users:name!user"])) == everything
    assert await refused(admin.with_scopes(["servers", "access:servers"])) == everything
    assert await refused(user.with_scopes(["custom:devpod:work!user"])) == {"keys", "admin"}
    assert await refused(user.http) == {"admin"}
    assert await refused(admin.http) == set()


async def test_even_an_admins_pod_is_not_the_admin_and_its_token_ends_with_it(start_hub, no_disks):
    hub = await start_hub()
    admin, other = hub.user(admin=True), hub.user()
    await admin.start()
    pod = hub.client(environment(await admin.manifest())["JUPYTERHUB_API_TOKEN"])
    assert await refused(pod) == {"keys", "admin"}
    assert (await pod.delete(f"{API}token")).status_code == 403
    assert (await pod.post(f"api/users/{admin.name}/tokens")).status_code == 403
    assert (await pod.post(other.server_url())).status_code == 403
    assert (await pod.get("api/users")).status_code == 403
    code = (await hub.client().post(f"{API}login")).json()
    await pod.post("devpod/login", data={"code": code["user_code"], "decision": "approve"})
    asked = await hub.client().post(f"{API}login/token", json={"device_code": code["device_code"]})
    assert asked.json()["state"] == "pending"
    assert (await other.http.get(f"{API}pods")).json() == []

    # What JupyterLab would be handed for a browser, were the operator to allow its OAuth client everything.
    owner = hub.app.users[admin.name]
    handed = owner.new_api_token(scopes=["inherit"], oauth_client=owner.spawner.orm_spawner.oauth_client)
    assert "admin" in await refused(hub.client(handed))

    assert (await pod.delete(f"{API}pods/default")).status_code == 202
    await admin.reaches("stopped")
    assert (await pod.get(f"{API}me")).json()["reason"] == "not_signed_in"


async def test_a_browser_needs_the_xsrf_token_and_an_admin_role_its_own_filter(start_hub, c, no_disks):
    c.JupyterHub.load_groups = {"class": {"users": []}, "teachers": {"users": []}}
    scopes = ["admin-ui", "admin:servers!group=class"]
    c.JupyterHub.load_roles = [{"name": "teacher", "scopes": scopes, "groups": ["teachers"]}]
    hub = await start_hub()
    pupil, stranger, teacher = hub.user(groups=["class"]), hub.user(), hub.user(groups=["teachers"])
    browser, xsrf = await pupil.browser()
    as_fetch = {"Sec-Fetch-Mode": "cors"}
    assert (await browser.get(f"{API}me", headers=as_fetch)).status_code == 403
    assert (await browser.post(f"{API}pods", json={})).status_code == 403
    assert (await browser.post("devpod/login", data={"code": "x"})).status_code == 403
    assert await refused(browser, **as_fetch, **{"X-XSRFToken": xsrf}) == {"admin"}
    assert (await browser.get("devpod/admin")).status_code == 403

    await pupil.start()
    await stranger.start()
    overview = (await teacher.http.get(f"{API}admin/overview")).json()
    assert [pod["owner"] for pod in overview["pods"]] == [pupil.name]
    assert (await teacher.http.delete(f"{API}admin/users/{stranger.name}/pods/default")).status_code == 403
    assert (await teacher.http.delete(f"{API}admin/disks/any")).status_code == 403
    assert (await teacher.http.delete(f"{API}admin/users/{pupil.name}/pods/default")).status_code == 202
    assert (await pupil.reaches("stopped"))["message"] == f"{teacher.name} stopped it."
    (entry,) = (await teacher.http.get(f"{API}admin/audit")).json()
    assert (entry["actor"], entry["action"], entry["target"]) == (
        teacher.name,
        "stop",
        f"{pupil.name}/default",
    )
