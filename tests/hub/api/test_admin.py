"""What an admin, a group lead and a user can see and do through the admin routes."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.hub.mock_hub import API, until

WHY = {"reason": "For the test."}
READS = ("summary", "work", "nodes", "timeline", "queue")


@pytest.fixture
def with_a_lead(c, no_disks):
    """The role that docs/administration.md gives."""
    c.JupyterHub.load_groups = {"vision": {"users": []}, "leads": {"users": []}}
    scopes = ["admin-ui", "read:servers!group=vision", "delete:servers!group=vision"]
    c.JupyterHub.load_roles = [{"name": "vision-lead", "scopes": scopes, "groups": ["leads"]}]


async def read(user, path, **query):
    return (await user.http.get(API + path, params=query)).raise_for_status().json()


async def act(user, path, **body):
    """Gives `ok`, or the reason of the refusal."""
    answer = await user.http.post(f"{API}admin/{path}", json=WHY | body)
    return "ok" if answer.is_success else answer.json()["reason"]


def pod_of(user, name="default"):
    return f"users/{user.name}/pods/{name}"


async def test_a_lead_manages_their_group_at_no_other_groups_cost(start_hub, c, with_a_lead):
    c.DevPod.queue = {"public": True}
    c.DevPod.leases = {"max": "10h", "groups": {"others": {"max": "20h"}}}
    hub = await start_hub()
    member, admin = hub.user(groups=["vision"]), hub.user(groups=["vision"], admin=True)
    lead, stranger = hub.user(groups=["leads"]), hub.user()
    for user, gpu in ((member, "h100:8"), (admin, "h100:4"), (stranger, "h100:4")):
        (await user.start(gpu=gpu, duration="8h")).raise_for_status()
    await member.reaches("running")

    async def exempt(by, **body):
        return await act(by, f"{pod_of(member)}/exempt", **{"duration": "1d"} | body)

    assert await exempt(lead) == "ok"
    assert await exempt(lead, duration="31d") == "bad_duration"
    for user in (stranger, member):
        assert (await user.start(name="next", gpu="h100:8")).json()["state"] == "queued"
    assert (await exempt(lead), await exempt(lead, duration=None), await exempt(admin)) == (
        "forbidden",
        "ok",
        "ok",
    )

    work = (await read(lead, "admin/work"))["items"]
    assert [(each["owner"], each["may_manage"]) for each in work] == [
        (member.name, True),
        (admin.name, False),
    ]
    assert (await read(admin, "admin/work"))["total"] == 3
    for path in READS:
        assert stranger.name not in str(await read(lead, f"admin/{path}")), path
    summary = await read(lead, "admin/summary")
    assert [summary[key] for key in ("covers_everyone", "may_manage", "may_reorder", "may_offboard")] == [
        False,
        True,
        False,
        False,
    ]
    assert [summary["types"][0][key] for key in ("total", "held", "free", "waiting")] == [16, 16, 0, 2]

    for action, body in (
        ("warn", {}),
        ("stop", {}),
        ("extend", {"by": "1h"}),
        ("exempt", {"duration": "1h"}),
    ):
        for out_of_reach in (pod_of(stranger), pod_of(admin), "users/nobody/pods/default"):
            assert await act(lead, f"{out_of_reach}/{action}", **body) == "forbidden"
    assert await act(lead, f"users/{member.name}/offboard") == "forbidden"
    assert await act(admin, "users/nobody/pods/default/stop") == "no_such_user"
    assert await act(admin, f"{pod_of(member, 'nxt')}/stop") == "no_such_pod"
    assert await act(admin, f"{pod_of(member)}/stop", reason=" ") == "bad_request"
    assert await act(admin, "cull", reason=None) == "bad_request"

    extend = f"{pod_of(member)}/extend"
    assert await act(lead, extend, by="1h") == "ok"
    assert await act(lead, extend, by="2h") == "lease_too_long"
    assert await act(admin, extend, by="2h") == "ok"
    left = datetime.fromisoformat((await member.pod())["expires_at"]) - datetime.now(UTC)
    assert timedelta(hours=10.5) < left <= timedelta(hours=11)

    ids = {each["owner"]: each["id"] for each in await read(admin, "admin/queue")}
    move = f"queue/{ids[member.name]}/move"
    assert await act(lead, f"queue/{ids[stranger.name]}/move", to="back") == "forbidden"
    assert [await act(lead, move, to=to) for to in ("front", "back", "normal")] == ["forbidden", "ok", "ok"]
    assert await act(admin, move, to="front") == "ok"
    assert [each["owner"] for each in await read(admin, "admin/queue")] == [member.name, stranger.name]
    assert await act(admin, move, to="back") == "ok"
    assert await act(lead, move, to="normal") == "forbidden"

    shown = {path: await read(stranger, f"board/{path}") for path in READS}
    assert [(each["activity"], each["may_manage"]) for each in shown["work"]["items"]] == [(None, False)] * 3
    assert shown["summary"]["idle_users"] == []
    assert [shown["summary"]["types"][0][key] for key in ("idle", "unknown")] == [0, 0]
    assert {each["message"] for each in shown["queue"]} == {"It is waiting."}

    assert await act(admin, f"{pod_of(stranger, 'next')}/stop") == "ok"
    assert await act(lead, f"{pod_of(member, 'next')}/stop") == "ok"
    assert await read(admin, "admin/queue") == []
    assert await act(lead, f"{pod_of(member)}/warn", reason="<b>{}</b>") == "ok"
    assert await act(lead, f"{pod_of(member)}/stop") == "ok"
    assert (await member.reaches("stopped"))["message"] == f"{lead.name} stopped it: For the test."
    assert await act(lead, f"{pod_of(member)}/stop") == "pod_stopped"

    log = await read(lead, "admin/audit")
    assert {each["user"] for each in log} == {member.name}
    assert [each["action"] for each in reversed(log)] == [
        *["exempt"] * 3,
        *["extend"] * 2,
        *["move"] * 4,
        "stop",
        "warn",
        "stop",
    ]
    assert len(await read(admin, "admin/audit")) == len(log) + 1

    async def all_told():
        told = [each["message"] for each in await read(member, "notices") if each["kind"] == "admin"]
        return len(told) == len(log) and told

    assert f"{lead.name} warns you about your pod default: <b>{{}}</b>" in await until(all_told)


async def test_an_admin_login_grants_what_its_approver_holds_and_ends_soon(start_hub, with_a_lead):
    hub = await start_hub()
    lead, admin, user, anyone = hub.user(groups=["leads"]), hub.user(admin=True), hub.user(), hub.client()

    async def log_in(approver, **asked):
        code = (await anyone.post(f"{API}login", json=asked)).json()
        browser, xsrf = await approver.browser()
        form = {"code": code["user_code"], "_xsrf": xsrf}
        page = (await browser.post("devpod/login", data=form)).text
        await browser.post("devpod/login", data=form | {"decision": "approve"})
        return page, (
            await anyone.post(f"{API}login/token", json={"device_code": code["device_code"]})
        ).json()

    async def summary(login):
        return (await hub.client(login["token"]).get(f"{API}admin/summary")).json()

    page, login = await log_in(admin)
    assert "admin rights" not in page
    assert "devpodctl login --admin" in (await summary(login))["message"]

    page, login = await log_in(admin, admin=True)
    assert "with admin rights" in page
    assert "offboard" in page
    assert datetime.fromisoformat(login["expires_at"]) <= datetime.now(UTC) + timedelta(hours=8)
    assert (await summary(login))["may_offboard"]
    assert (await hub.client(login["token"]).post(f"api/users/{admin.name}/tokens")).status_code == 403

    page, login = await log_in(lead, admin=True)
    assert "with admin rights" in page
    assert "offboard" not in page
    rights = await summary(login)
    assert (rights["may_manage"], rights["covers_everyone"]) == (True, False)

    page, login = await log_in(user, admin=True)
    assert "is not an administrator" in page
    assert 'id="approve"' not in page
    assert login["reason"] == "login_denied"
    assert (await user.http.get(f"{API}board/work")).status_code == 404
