"""An operator's day: a bad node, a raised quota, an announcement, and a user who asks why their job failed."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.client.terminal import on_terminal
from tests.support import wait_until
from tests.support.jobs import finished, read_job, submit
from tests.support.own_hub import extended_resource, own_hub

NEWS = "<img src=x onerror=alert(1)> $(id) is down at 5"
PRIVATE = "private7"
FAILS = f"python3 -c 'raise ValueError(\"{PRIVATE}\")'"
LOSES_ITS_GPU = """mkdir -p "$PYTHONUSERBASE/bin" && cd "$PYTHONUSERBASE/bin" &&
printf '#!/bin/sh\\necho GPU is lost; exit 15' >new && chmod +x new && mv new nvidia-smi"""
WHY = {"reason": "Xid 79"}


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, dict.fromkeys(sandbox.nodes, 4)) as resource, own_hub(sandbox) as hub:
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}},
            "volumes": dict.fromkeys(("workspace", "data", "cache", "outputs"), False),
            "quotas": {"default": {"gpus": 1}},
            "idle": {"sample_every": "1s"},
        }
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.delete_grace_period = 1\n")
        yield hub


@pytest.fixture(scope="module")
def admin(hub):
    return hub.user("admin")


def post(user, path, **body):
    answer = user.api.post(path, json=body)
    assert answer.is_success, answer.text
    return answer.content and answer.json()


def read(user, path, /, **query):
    return user.api.get(path, params=query).raise_for_status().json()


def ctl(admin, *arguments):
    return json.loads(admin.ctl("admin", *arguments, "--json").stdout)


def test_a_retry_avoids_its_node_and_an_admin_sees_why_it_failed_and_nothing_private(hub, admin, hub_user):
    user = hub_user()
    job = finished(user, submit(user, FAILS, gpu="h100", retries=1, env={"KEY": PRIVATE}, name=PRIVATE))
    nodes = [each["failed_node"] for each in job["attempts"]]
    assert (len(set(nodes) - {None}), PRIVATE in job["message"]) == (2, True)

    seen = ctl(admin, "job", job["id"])
    assert PRIVATE not in str(seen)
    assert [(each["nodes"], each["exit_code"]) for each in seen["attempts"]] == [([n], 1) for n in nodes]
    assert {each["node"] for each in seen["events"] if each["reason"] == "Scheduled"} == set(nodes)
    states = [each["state"] for each in seen["events"] if each["state"]]
    assert [each for each in states if each != "running"] == ["queued", "starting"] * 2 + ["failed"]
    assert re.findall(rf"Job {job['id']} is (\w+)", hub.log.read_text()) == states
    [run] = read(admin, "admin/history", user=user.name, node=nodes[1])
    assert (run["name"], run["nodes"]) == (job["id"], nodes[1:])
    assert [each["action"] for each in read(admin, "admin/audit", user=user.name)] == ["inspect"]


def test_mistakes_are_refused_with_their_cause_and_change_nothing(admin):
    quota = {"name": "admin", "limits": {"gpus": 1}, **WHY}
    for path, body, said in [
        ("nodes/nod/out", WHY, "There is no node 'nod'. Did you mean"),
        ("nodes/nod/in", WHY, "neither out nor flagged"),
        ("quotas", quota | {"name": "admn"}, "Did you mean admin?"),
        ("quotas", quota | {"scope": "members"}, "There is no group"),
        ("quotas", quota | {"scope": "default"}, "unless the quota is everyone's default"),
        ("quotas", quota | {"limits": {}}, "at least one limit"),
        ("quotas", quota | {"limits": {"gpus": 10**30}}, "more than any cluster has"),
        ("quotas", quota | {"limits": {"storage": "lots"}}, "not a Kubernetes quantity"),
        ("quotas", quota | {"limits": {"gpus_by_type": {"h10": 1}}}, "Did you mean h100?"),
        ("quotas", quota | {"until": "2020-01-01T00:00Z"}, "That end has passed"),
        ("announcements", {"message": "\x1b \n"}, "needs some text"),
        ("announcements", {"message": "a", "duration": "soon"}, "not a duration"),
    ]:
        answer = admin.api.post(f"admin/{path}", json=body)
        assert (answer.is_client_error, said in answer.json()["message"]) == (True, True), answer.text
    assert [read(admin, f"admin/{path}") for path in ("bad-nodes", "quotas", "announcements")] == [[]] * 3


@pytest.mark.slow
def test_nodes_quotas_and_announcements_hold_at_once_and_through_a_restart(sandbox, hub, admin, hub_user):
    user = hub_user()
    pod = user.up("h100")
    assert user.api.post("jobs", json={"command": ["true"], "gpu": "h100:2"}).json()["reason"] == "over_quota"
    ctl(
        admin,
        "quota",
        "set",
        user.name,
        "--gpus",
        "3",
        "--storage",
        "1Ti",
        "--for",
        "30d",
        "--reason",
        "A paper",
    )
    for node in sandbox.nodes:
        ctl(admin, "node", "out", node, "--reason", WHY["reason"])
    news = ctl(admin, "announce", NEWS)
    hub.start()

    job = submit(user, "true", gpu="h100:2", duration="1h")
    assert "was taken out of service: Xid 79" in read_job(user, job)["message"]
    assert read(user, "gpus")[0]["free"] == 0
    assert "Xid 79" in user.api.post("pods/default/extend", json={"by": "1h"}).json()["message"]
    assert read(user, "storage")["quotas"][0]["allowed_bytes"] == 2**40
    assert [each["message"].count("Xid 79") for each in read(user, "notices")] == [1, 0]
    good = next(node for node in sandbox.nodes if node != pod["node"])
    ctl(admin, "node", "in", good, "--reason", "Mended")
    plain = submit(user, "true")
    assert [finished(user, each)["node"] for each in (job, plain)] == [good, good]

    def login():
        return user.ssh(None, "-tt", input="exit\n").stdout

    wait_until(lambda: f"Announcement: {NEWS}" in login(), 60, "the announcement to reach the pod")
    assert user.ssh("echo alone", "-tt").stdout.strip() == "alone"
    assert NEWS not in user.ctl("ls").stderr
    commands = (["ls", "--json"], ["ls"], ["ls"], ["notices"])
    shown = [NEWS in on_terminal(["devpodctl", *each], env=user.env)[1] for each in commands]
    assert shown == [False, True, False, True]

    ctl(admin, "announce", "--rm", news["id"])
    ctl(admin, "quota", "rm", user.name, "--reason", "Sent in")
    for each in ctl(admin, "node", "ls"):
        post(admin, f"admin/nodes/{each['name']}/in", **WHY)
    wait_until(lambda: "Announcement" not in login(), 60, "the announcement to go")
    assert [each["allowed"] for each in read(user, "limits")["quotas"]] == [1]
    actions = {each["action"] for each in read(admin, "admin/audit")}
    assert actions >= {"node_out", "node_in", "quota_set", "quota_rm", "announce", "withdraw"}


@pytest.mark.slow
def test_the_panel_shows_flags_and_does_all_of_it(sandbox, hub, admin, hub_user, browser):
    bad, *others = sandbox.nodes
    for node in others:
        post(admin, f"admin/nodes/{node}/out", **WHY)
    users = [hub_user() for _ in range(3)]
    jobs = [submit(each, FAILS, gpu="h100", retries=0) for each in users]

    def flag():
        return next((each["flag"] for each in read(admin, "admin/bad-nodes") if each["name"] == bad), None)

    assert "people failed on it" in wait_until(flag, 180, "the flag")
    assert any(f"The node {bad} is flagged" in each["message"] for each in read(admin, "notices"))

    page = hub.open_page(browser, "admin")

    def act(opener, label, **fields):
        opener.click()
        for name, value in ({"reason": "Because"} | fields).items():
            if (field := page.locator(f"#action [name={name}]")).count():
                field.fill(value)
        page.locator("#action").get_by_role("button", name=label, exact=True).click()
        expect(page.locator("#action")).to_be_hidden()

    try:
        page.goto(f"{hub.url}/hub/devpod/admin")
        act(page.locator("#announce"), "Announce", message=NEWS)
        act(page.locator("#set-quota"), "Set", name=users[0].name, allowed="4", until="2099-01-01T09:00")
        page.fill("#inspect [name=job]", jobs[0])
        page.press("#inspect [name=job]", "Enter")
        expect(page.locator("#inspected")).to_contain_text(re.compile(f"Its command failed.*{bad}"))
        expect(page.locator("#quotas")).to_contain_text(f"{users[0].name}GPUs at once4")
        for _ in ("drawn by the script", "drawn by the hub"):
            expect(page.locator("#devpod-announcements")).to_have_text(NEWS)
            page.reload()
        act(page.get_by_role("button", name="Take down:"), "Take down")
        act(page.get_by_role("button", name="Remove: GPUs at once"), "Remove")
        act(page.get_by_role("button", name=f"Clear flag: {bad}"), "Clear flag")
        expect(page.locator("#devpod-announcements p")).to_have_count(0)
        assert (flag(), read(admin, "admin/quotas")) == (None, [])

        hub.run_in(users[0].up("h100"), LOSES_ITS_GPU)
        assert "reports a lost GPU" in wait_until(flag, 120, "the probe's report")
        act(page.get_by_role("button", name=f"Take out: {bad}"), "Take out")
        expect(page.locator("#map").get_by_role("group", name=bad)).to_contain_text("out of service: Because")
    finally:
        page.close()
        hub.clear(*users)
        for each in read(admin, "admin/bad-nodes"):
            post(admin, f"admin/nodes/{each['name']}/in", **WHY)
