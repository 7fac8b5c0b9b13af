"""/shared and a group's volume in real pods, and disks as devpodctl and the Disks page show them."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import unique, wait_until
from tests.support.jobs import finished, log_of, submit
from tests.support.own_hub import own_hub
from tests.support.storage import fill, own_class

ADA, BOB, CY = unique("ada"), unique("bob"), unique("cy")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def hub(sandbox):
    with own_class(sandbox, sized=True, grows=True, snapshots=True) as sized, own_hub(sandbox) as hub:
        team = f"{sandbox.github.organization}:vision"
        settings = {
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False)
            | {"workspace": {"storage_class": sized, "size": "20Mi"}},
            "shared": {"enabled": True, "size": "2Gi", "sub_path": "lab"},
            "group_volumes": {"vision": {"groups": [team], "size": "20Mi", "sub_path": "a/b"}},
            "accounts": {"users": {CY: {"uid": 2001, "gid": 2001}}},
            "idle": {"sample_every": "1s"},
        }
        # As an earlier start of the hub would have left it, when the size was 1Gi.
        sandbox.create_claim("devpod-shared", namespace=hub.namespace)
        hub.kubectl("label", "pvc", "devpod-shared", "devpod-spawner.io/shared-volume=shared")
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.delete_grace_period = 1")
        yield hub


@pytest.fixture(scope="module")
def ada(sandbox, hub):
    """In the group, with a running pod and a note in each volume."""
    sandbox.github.set_teams(ADA, ["vision"])
    user = hub.user(ADA)
    hub.run_in(user.up(), f"echo hers >/shared/{ADA}/note; echo ours >/groups/vision/note")
    return user


def run_job(user, script):
    job = finished(user, submit(user, f"exec 2>&1; {script}; true", gpu="cpu"))
    assert job["state"] == "succeeded", job
    return log_of(user, job["id"]).splitlines()


def test_with_one_uid_for_all_a_colleague_reads_a_folder_and_cannot_change_it(hub, ada):
    bob = hub.user(BOB)
    changes = [
        f"touch /shared/{ADA}/new",
        f"rm /shared/{ADA}/note",
        f"chmod 0 /shared/{ADA}/note",
        f"touch /shared/{BOB}/../new",
        "mkdir /shared/new",
        f"ln -sfn {ADA} /shared/{BOB}",
        f"mv $(realpath /shared/{BOB}) /shared/.owners/moved",
        f"ln -s ../../{ADA} /shared/{BOB}/hers && touch /shared/{BOB}/hers/new",
    ]
    script = f"id -u; cat /shared/{ADA}/note; echo his >/shared/{BOB}/note; ls /groups; " + "; ".join(changes)
    uid, note, groups, *refusals = run_job(bob, script)
    assert (uid, note) == ("1000", "hers")
    assert "No such file" in groups
    assert [line.rpartition(": ")[2] for line in refusals] == ["Read-only file system"] * len(changes)
    seen = hub.run_in(ada.pod(), f"id -u; cat /shared/{BOB}/note /shared/{ADA}/note")
    assert seen.split() == ["1000", "his", "hers"]


@pytest.mark.slow
def test_a_renamed_user_with_a_uid_of_their_own_keeps_the_folder_and_the_old_name_has_nothing(
    sandbox, hub, ada
):
    sandbox.github.set_teams(CY, ["vision"])
    cy, renamed = hub.user(CY), f"{CY}2"
    script = f"id -u; echo mine >/shared/{CY}/note; cp /groups/vision/note /groups/vision/copy"
    assert run_job(cy, f"{script}; cat /groups/vision/copy") == ["2001", "ours"]

    sandbox.github.rename(CY, renamed)
    hub.hub_api(hub.user("admin"), "PATCH", f"users/{CY}", json={"name": renamed}).raise_for_status()
    # The map is by name, so the rename changes their uid too.
    script = f"id -u; touch /shared/{renamed}/new; cat /shared/{renamed}/note; ls /shared | grep {CY}"
    warning, *said = run_job(cy, script)
    assert "belongs to uid 2001, and you are uid 1000" in warning
    assert said == ["1000", "mine", renamed]
    heir = hub.user(CY)
    assert heir.name == CY
    left, refusal = run_job(heir, f"ls -A /shared/{CY}/ | wc -l; touch /shared/{renamed}/note")
    assert (left, refusal.rpartition(": ")[2]) == ("0", "Read-only file system")


def test_the_claim_follows_its_size_setting(ada):
    wait_until(lambda: ada.api.get("shared-volumes").json()[0]["size_bytes"] == 2 * 2**30)


@pytest.mark.slow
def test_a_folder_that_cannot_be_made_fails_the_start_with_the_path_and_the_uid(sandbox, hub, ada):
    user, owners = hub.user(), sandbox.claim_path("devpod-shared", hub.namespace) / "lab/.owners"
    owners.chmod(0o555)
    try:
        user.api.post("pods", json={"gpu": "cpu"}).raise_for_status()
        wait_until(lambda: user.pod()["state"] == "failed", 120)
    finally:
        owners.chmod(0o777)
    assert "Your folder in /shared cannot be set up by uid 1000: Permission denied" in user.pod()["message"]


def test_devpodctl_takes_a_disk_through_its_life(sandbox, hub):
    ada = hub.user()
    ada.up()

    def disk(*arguments, **options):
        return json.loads(ada.ctl("disk", *arguments, "--json", **options).stdout)

    def note(of):
        return sandbox.claim_path(of["claim"], hub.namespace) / "note"

    made = disk("create", "thesis", "--size", "20Mi")
    note(made).write_text("monday")
    assert disk("snapshot", "thesis", "monday")["state"] == "ready"
    note(made).write_text("tuesday")
    assert note(disk("clone", "thesis", "second")).read_text() == "tuesday"

    kept = re.search(r"is in the snapshot (\S+)\.", ada.ctl("disk", "restore", "monday").stdout)[1]
    grown = disk("resize", "thesis", "30Mi")
    assert (note(grown).read_text(), grown["size_bytes"]) == ("monday", 30 * 2**20)
    assert [each["name"] for each in disk("snapshots", "thesis")] == [kept, "monday"]

    assert disk("rm", "workspace", "--yes", check=False)["reason"] == "disk_in_use"
    disk("rm", "second", input="second\n")
    disk("rm", "--snapshot", kept, "--confirm", kept)
    listed = ada.ctl("disk", "ls")
    assert [line.split()[0] for line in listed.stdout.splitlines()] == ["NAME", "workspace", "thesis"]
    assert f"/shared: all can read it; you write to /shared/{ada.name}." in listed.stderr


@pytest.mark.slow
def test_the_page_warns_of_a_full_disk_and_does_all_that_devpodctl_does(sandbox, hub, ada, browser):
    def files(name):
        return sandbox.claim_path(ada.api.get(f"disks/{name}").json()["claim"], hub.namespace)

    def answer(opener, button, **fields):
        if opener:
            page.get_by_label(opener, exact=True).click()
        for name, text in fields.items():
            dialog.locator(f"[name={name}]").fill(text)
        dialog.get_by_role("button", name=button).click()

    def card(name):
        return page.get_by_label(f"Disk {name}", exact=True)

    fill(files("workspace"), 95)
    faults = []
    with hub.open_page(browser, ADA, viewport={"width": 375, "height": 700}) as page:
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.get_by_role("link", name="Manage disks").click()
        dialog = page.get_by_role("dialog")
        expect(page.locator("#shared")).to_contain_text(re.compile(f"/shared/{ADA}.*/groups/vision"))
        expect(card("workspace")).to_contain_text("19 MiB of 20 MiB (95%)", timeout=60_000)
        expect(card("workspace").get_by_role("status")).to_contain_text("95% full")

        answer("Resize: workspace", "Resize", size="10Mi")
        expect(dialog.get_by_role("alert")).to_contain_text(re.compile("shrink|only grow"))
        answer(None, "Resize", size="40Mi")
        expect(card("workspace")).to_contain_text("of 40 MiB")
        expect(card("workspace").get_by_role("status")).to_be_hidden(timeout=60_000)

        answer("New disk: an empty workspace", "Create", name=MARKUP)
        expect(dialog.get_by_role("alert")).to_contain_text(MARKUP)
        answer(None, "Create", name="draft")
        expect(card("draft")).to_contain_text("ready")
        (files("draft") / "note").write_text("first")
        answer("Snapshot: draft", "Take snapshot", name="first")
        page.get_by_label("Restore: first").click()
        expect(dialog.get_by_role("textbox")).to_have_count(0)  # so no slip can make a disk
        dialog.get_by_label("To the disk").select_option(label="A new disk…")
        answer(None, "Restore", to="draft")
        expect(dialog.get_by_role("alert")).to_contain_text("You already have a disk draft")
        answer(None, "Restore", to="restored")
        expect(card("restored")).to_contain_text("ready")
        answer("Clone: restored", "Clone", name="cloned")
        expect(card("cloned")).to_contain_text("ready")
        assert (files("cloned") / "note").read_text() == "first"
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        page.get_by_label("Remove: the disk draft").click()
        dialog.locator("[name=confirm]").fill("draf")
        expect(dialog.get_by_role("button", name="Remove for good")).to_be_disabled()
        answer(None, "Remove for good", confirm="draft")
        expect(card("draft")).to_be_hidden()
        answer("Remove: the snapshot first", "Remove for good", confirm="first")
        wait_until(lambda: ada.api.get("disk-snapshots/first").status_code == 404)
    assert faults == []
