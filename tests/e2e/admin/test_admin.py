import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.support import unique, wait_until
from tests.support.jobs import finished

SLEEP = {"gpu": "h100", "command": ["sleep", "600"]}


def confirm(page, label, **fields):
    dialog = page.get_by_role("dialog")
    for name, value in fields.items():
        dialog.get_by_label(name).fill(value)
    dialog.get_by_role("button", name=label).click()
    expect(dialog).to_be_hidden()


def test_others_get_403(lab, lab_user, lab_page):
    user = lab_user()
    assert lab_page(user.name).goto(f"{lab.url}/hub/devpod/admin").status == 403
    assert user.api.get("admin/overview").status_code == 403


def test_an_admin_sees_and_stops_pods_and_jobs(lab_user, lab_page):
    user = lab_user(unique("<img src=x onerror=alert(1)>"))
    job = user.api.post("jobs", json=SLEEP).json()
    pod = user.up("h100:2")
    page = lab_page("admin")
    page.get_by_role("link", name="GPU admin").click()
    rows = page.locator("#work tbody tr").filter(has_text=user.name)
    pod_row, job_row = rows.filter(has_text="pod default"), rows.filter(has_text=job["id"])
    expect(pod_row).to_contain_text(re.compile(f"pod default on {pod['node']}2 × h100.*(8h|7h5.m)"))
    expect(job_row).to_contain_text(re.compile(f"job {job['id']} on .*1 × h100"), timeout=180_000)
    expect(page.locator("#summary")).to_contain_text("3 GPUs held")

    # As the queue's Stop sends it, when the job has started while the dialog was open.
    late = lab_user("admin").api.post(
        f"admin/jobs/{job['id']}/stop", json={"reason": "It waits", "if_waiting": True}
    )
    assert late.json()["reason"] == "already_started"

    job_row.get_by_role("button", name="Stop").click()
    confirm(page, "Stop", Reason="It is stuck")
    expect(job_row).to_have_count(0)  # so that the other row no longer moves
    pod_row.get_by_role("button", name="Stop").click()
    confirm(page, "Stop", Reason="The node needs a new disk")
    expect(rows).to_have_count(0)
    # A row goes when its GPUs are free, which can be before the end is recorded.
    wait_until(lambda: user.pod()["state"] == "stopped", what="the pod to stop")
    assert user.pod()["message"] == "admin stopped it: The node needs a new disk"
    assert finished(user, job["id"])["message"] == "admin cancelled it: It is stuck"

    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    booked = user.api.post("jobs", json=SLEEP | {"at": tomorrow}).raise_for_status().json()["id"]
    page.locator("#queue tbody tr").filter(has_text=booked).get_by_role("button", name="Stop").click()
    confirm(page, "Stop", Reason="It waits")
    assert finished(user, booked)["state"] == "cancelled"


def test_deleting_a_user_ends_all_but_their_disks_which_an_admin_removes(sandbox, lab, lab_user, lab_page):
    admin, user = lab_user("admin"), lab_user()
    user.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", user.home / "key")
    user.api.post("keys", json={"key": (user.home / "key.pub").read_text()}).raise_for_status()
    user.api.post("jobs", json=SLEEP).raise_for_status()
    lab.run_in(user.up("h100", name="named"), "echo kept > /workspace/note")
    workspace = user.api.get("disks").json()[0]["claim"]
    assert admin.api.delete(f"admin/disks/{workspace}").json()["reason"] == "no_such_disk"

    assert lab.hub_api(admin, "DELETE", f"users/{user.name}").status_code == 204
    assert user.api.post("pods/named/ticket").json()["reason"] == "not_signed_in"
    wait_until(lambda: admin.api.get("gpus").json()[0]["free"] == 6, what="the pod and the job to end")
    assert (sandbox.claim_path(workspace, lab.namespace) / "note").read_text() == "kept\n"
    assert admin.api.delete("admin/disks/results").json()["reason"] == "no_such_disk"

    page = lab_page("admin")
    page.goto(f"{lab.url}/hub/devpod/admin")
    rows = page.locator("#disks tbody tr").filter(has_text=user.name).filter(has_text="deleted")
    expect(rows).to_have_count(2)
    cache = rows.filter(has_text="cache")
    cache.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_label("Claim").fill(workspace)
    page.get_by_role("dialog").get_by_label("Reason").fill("They have left")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("To delete this disk, type")
    confirm(page, "Delete", Claim=cache.locator("code").inner_text())
    expect(rows).to_have_count(1)
    wait_until(lambda: [each["metadata"]["name"] for each in lab.objects_of(user, "pvc")] == [workspace])
    assert lab.kubectl("get", "pvc", "datasets", "results", "--output=jsonpath={..deletionTimestamp}") == ""

    # The same GitHub account, let in again, has its files back, and the keys that it added.
    back = lab_user(user.name)
    assert back.api.get("disks").json()[0]["claim"] == workspace
    assert {key["source"] for key in back.api.get("keys").json()} == {"added", "github"}
    expect(rows).to_have_count(0)
