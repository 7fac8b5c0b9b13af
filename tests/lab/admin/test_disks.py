"""An admin lists everyone's disks, and gives one to another user."""

import json

import pytest
from playwright.sync_api import expect

from tests.support import wait_until
from tests.support.jobs import finished, log_of, submit
from tests.support.own_hub import own_hub

pytestmark = pytest.mark.slow
WHY = ("--yes", "--reason", "She has left")


@pytest.fixture(scope="module")
def hub(sandbox):
    with own_hub(sandbox) as hub:
        hub.start('c.DevPod.volumes = dict.fromkeys(("data", "cache", "outputs"), False)')
        yield hub


def disks_of(user):
    return {disk["name"]: disk["claim"] for disk in user.api.get("disks").json() if disk["name"] != "other"}


def test_a_disk_changes_hands_once_nothing_waits_for_it(hub, browser):
    admin, ada, grace = hub.user("admin"), hub.user(), hub.user()
    jobs = {user: submit(user, f"echo {user.name} > /workspace/note") for user in (ada, grace)}
    assert [finished(user, job)["state"] for user, job in jobs.items()] == ["succeeded"] * 2
    adas, graces = disks_of(ada)["workspace"], disks_of(grace)["workspace"]
    listed = json.loads(admin.ctl("admin", "disks", "--search", ada.name, "--json").stdout)
    assert [(each["claim"], each["owner"], each["owner_is_deleted"]) for each in listed] == [
        (adas, ada.name, False)
    ]
    assert admin.api.get("admin/disks").json() == []  # which programs take for deleted users'

    def give(**more):
        return admin.api.post(f"admin/disks/{adas}/give", json={"user": grace.name, "reason": "Why", **more})

    assert give().json()["reason"] == "disk_exists"
    # The job that comes after is in no queue, but would mount the disk.
    ada.api.post("disks", json={"name": "other", "size": "1Gi"}).raise_for_status()
    first = submit(ada, "sleep 600", disk="other", grace="1s")
    later = submit(ada, "true", after=[first])
    assert f"the waiting job {later}" in give(set_aside=True).json()["message"]
    assert disks_of(grace) == {"workspace": graces}
    ada.api.post(f"jobs/{first}/cancel").raise_for_status()
    finished(ada, later)

    said = admin.ctl("admin", "give-disk", adas, grace.name, "--set-aside", *WHY).stdout
    assert "now workspace-old" in said
    assert disks_of(grace) == {"workspace": adas, "workspace-old": graces}
    jobs = {user: submit(user, "cat /workspace/note || echo empty") for user in (ada, grace)}
    for user, seen in ((ada, "empty"), (grace, ada.name)):
        finished(user, jobs[user])
        assert log_of(user, jobs[user]).splitlines()[-1] == seen
        assert "She has left" in user.api.get("notices").text
        assert admin.api.get("admin/audit", params={"user": user.name}).json()[0]["action"] == "give_disk"
    assert disks_of(ada) == {"workspace": f"{adas}.2"}

    assert hub.hub_api(admin, "DELETE", f"users/{grace.name}").status_code == 204
    page = hub.open_page(browser, "admin")
    page.goto(f"{hub.url}/hub/devpod/admin?disk_search={adas}")
    page.get_by_role("button", name=f"Give: {adas}", exact=True).click()
    dialog = page.get_by_role("dialog")
    for label, value in {"To": ada.name, "Reason": "It was hers"}.items():
        dialog.get_by_label(label, exact=True).fill(value)
    dialog.get_by_role("button", name="Give").click()
    expect(page.locator("#done")).to_contain_text("is now workspace-old", timeout=60_000)
    expect(page.locator("#last-backup")).to_contain_text("No backup is on record")
    admin.ctl("admin", "backup", str(admin.home), "--namespace", hub.namespace)
    expect(page.locator("#last-backup")).to_contain_text("The last backup was taken", timeout=60_000)
    page.close()
    wait_until(lambda: disks_of(ada) == {"workspace": adas, "workspace-old": f"{adas}.2"})
