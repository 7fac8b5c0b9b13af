"""Maintenance and reservations on a real hub: from devpodctl and the panel, to pods, jobs and notices."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support import unique, wait_until
from tests.support.jobs import job_when, submit
from tests.support.own_hub import extended_resource, own_hub

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 2}) as resource, own_hub(sandbox) as hub:
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}},
            "volumes": dict.fromkeys(("workspace", "data", "cache", "outputs"), False),
        }
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.delete_grace_period = 1\n")
        yield hub


@pytest.fixture
def admin(hub):
    admin = hub.user("admin")
    yield admin
    for path in ("admin/maintenance", "admin/reservations"):
        for each in admin.api.get(path).json():
            admin.api.delete(f"{path}/{each['id']}").raise_for_status()


@pytest.fixture
def student(sandbox, hub_user):
    sandbox.github.set_teams(login := unique("student"), ["class"])
    return hub_user(login)


def told(user, text):
    def said():
        return [each["message"] for each in user.api.get("notices").json() if text in each["message"]]

    return wait_until(said, 120, f"the notice '{text}'")[0]


def stopped(user):
    return wait_until(lambda: (pod := user.pod())["state"] == "stopped" and pod, 120, "the pod to stop")


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).isoformat(timespec="minutes")


def test_a_class_is_seated_and_a_maintenance_warns_and_then_stops(sandbox, admin, student, hub_user):
    def ctl(*arguments):
        return json.loads(admin.ctl("admin", *arguments, "--json").stdout)

    group, node, outsider = f"{sandbox.github.organization}:class", sandbox.nodes[0], hub_user()
    lab = ctl("reservation", "add", group, "--gpu=h100:2", "--for=3h", "--reason=Lab 3")
    assert outsider.api.post("pods", json={"gpu": "h100"}).json()["reason"] == "reserved"
    pod = student.up("h100")
    early = datetime.fromisoformat(lab["end"]) - datetime.fromisoformat(pod["expires_at"])
    assert timedelta() < early <= timedelta(minutes=1)
    assert f"reserved for {group}" in str(pod["notices"])

    ahead = ctl("maintenance", "add", node, f"--at={in_hours(2)}", "--for=4h", "--reason=New driver")
    assert [(each["owner"], each["effect"]) for each in ahead["affected"]] == [(student.name, "stopped")]
    assert "(New driver)" in told(student, "will be stopped for maintenance")
    assert student.api.post("pods/default/extend", json={"by": "1m"}).json()["reason"] == "maintenance"
    assert [each["missing_gpus"] for each in ctl("reservation", "ls")] == [2]
    ctl("maintenance", "rm", ahead["id"])
    told(student, "was called off")

    ctl("maintenance", "add", node, "--at=now", "--for=1h", "--reason=Fire")
    assert stopped(student)["reason"] == "maintenance"
    assert "(Fire)" in told(student, "was stopped for maintenance")
    assert [(gpu["name"], gpu["free"]) for gpu in student.api.get("gpus").json()] == [("h100", 0)]
    actions = [each["action"] for each in admin.api.get("admin/audit?limit=4").json()]
    assert actions == ["add_maintenance", "remove_maintenance", "add_maintenance", "add_reservation"]


@pytest.mark.slow
def test_windows_outlast_a_restart_a_job_runs_again_and_a_drained_pod_says_why(
    sandbox, hub, admin, student, hub_user
):
    def add(path, **body):
        return (
            admin.api.post(f"admin/{path}", json={"reason": "Planned", **body})
            .raise_for_status()
            .json()["id"]
        )

    outsider, node = hub_user(), sandbox.nodes[0]
    add("reservations", group=f"{sandbox.github.organization}:class", nodes=[node])
    add("maintenance", nodes=list(sandbox.nodes), at=in_hours(24 * 21), duration="1h")
    before = [admin.api.get(f"admin/{path}").json() for path in ("maintenance", "reservations")]
    hub.start()
    assert [admin.api.get(f"admin/{path}").json() for path in ("maintenance", "reservations")] == before
    assert outsider.api.post("pods", json={"gpu": "h100"}).json()["reason"] == "reserved"

    job = submit(outsider, "sleep 9999", gpu="h100", preemptible=True, grace="1s")
    pod = student.up()  # with no end, though every node has a window
    assert "will be stopped for maintenance" in str(pod["notices"])
    told(student, "will be stopped for maintenance")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["kubernetes_name"]}}
    path = f"/api/v1/namespaces/{hub.namespace}/pods/{pod['kubernetes_name']}/eviction"
    hub.kubectl("create", f"--raw={path}", "--filename=-", input=json.dumps(eviction))
    assert stopped(student)["message"].startswith(f"Its node {pod['node']} was drained.")
    told(student, "was drained")

    job_when(outsider, job, lambda job: job["state"] == "running", "the borrower to run")
    soon = add("maintenance", nodes=[node], at=in_hours(1), duration="1h")
    job_when(outsider, job, lambda job: "will be stopped" in str(job["notices"]), "the job's notice")
    admin.api.delete(f"admin/maintenance/{soon}").raise_for_status()
    window = add("maintenance", nodes=[node], at="now", duration="1h")
    waiting = job_when(outsider, job, lambda job: job["state"] == "queued", "the job to wait again")
    assert [each["reason"] for each in waiting["attempts"]] == ["maintenance"]
    told(outsider, "was stopped for its node's maintenance")
    admin.api.delete(f"admin/maintenance/{window}").raise_for_status()
    job_when(outsider, job, lambda job: job["state"] == "running", "the job to run again")


@pytest.mark.slow
def test_a_students_gpu_shell_ends_with_the_class(sandbox, admin, student):
    body = {
        "group": f"{sandbox.github.organization}:class",
        "gpu": "h100:1",
        "duration": "2h",
        "reason": "Lab",
    }
    end = datetime.fromisoformat(admin.api.post("admin/reservations", json=body).json()["end"])
    started = student.api.post("pods/default/interactive", json={"purpose": "shell", "gpu": "h100"})
    shell = started.raise_for_status().json()["id"]

    def its_end():
        work = admin.api.get("admin/work").json()["items"]
        return next((each["expires_at"] for each in work if each["id"] == shell), None)

    try:
        early = end - datetime.fromisoformat(wait_until(its_end, 120, "the shell"))
        assert timedelta() < early <= timedelta(minutes=1)
    finally:
        student.api.post(f"jobs/{shell}/cancel")


@pytest.mark.slow
def test_the_panel_plans_shows_and_removes_both(sandbox, hub, admin, student, browser):
    student.api.post("pods", json={"gpu": "h100"}).raise_for_status()
    page = hub.open_page(browser, "admin", timezone_id="UTC")
    page.goto(f"{hub.url}/hub/devpod/admin")
    dialog = page.locator("#action")

    def fill(opener, label, **values):
        page.click(opener)
        for name, value in {"reason": MARKUP, **values}.items():
            dialog.locator(f"[name={name}]").fill(value)
        dialog.get_by_role("button", name=label).click()

    fill("#plan-maintenance", "Plan it", nodes=sandbox.nodes[0], at=in_hours(3)[:16], duration="2h")
    expect(dialog).to_contain_text(student.name)
    assert admin.api.get("admin/maintenance").json() == []
    dialog.get_by_role("button", name="Plan it anyway").click()
    expect(page.locator("#maintenance")).to_contain_text(MARKUP)

    fill("#reserve", "Reserve", group="clas", gpu="h100:2", at=in_hours(10)[:16], duration="2h")
    expect(dialog).to_contain_text("The hub has no group 'clas'")
    dialog.locator("[name=group]").fill(f"{sandbox.github.organization}:class")
    dialog.get_by_role("button", name="Reserve").click()
    expect(page.locator("#reservations")).to_contain_text("2 × h100")
    expect(page.locator("#timeline :is(.admin-maintenance-bar, .admin-reservation-bar)")).to_have_count(2)

    fill("#maintenance button", "Remove")
    expect(page.locator("#maintenance")).to_have_text("None is planned.")
    page.close()
