"""Being told by e-mail and in a chat, by a hub that crashes at the worst times."""

import json
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from sandbox.ports import LOOPBACK
from tests.support import wait_until
from tests.support.mail import smtp_server
from tests.support.own_hub import extended_resource, own_hub
from tests.support.webhook import SECRET, webhook_server


@pytest.fixture(scope="module")
def hub(sandbox):
    with ExitStack() as stack:
        resource = stack.enter_context(extended_resource(sandbox, {sandbox.nodes[0]: 1}))
        hub = stack.enter_context(own_hub(sandbox))
        with sandbox.network():
            hub.mailbox, hub.chat = stack.enter_context(smtp_server()), stack.enter_context(webhook_server())
        hub.hooks = f"http://{LOOPBACK}:{hub.chat.server_port}/hooks/"
        settings = {
            "notify": hub.mailbox.settings | {"servers": {hub.hooks: "mattermost"}},
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}},
            "volumes": dict.fromkeys(("workspace", "data", "cache", "outputs"), False),
        }
        hub.start(f"c.DevPod.update({settings})\nc.JupyterHub.public_url = {hub.url!r}")
        yield hub


def mails_to(hub, user):
    return [mail for mail in hub.mailbox.mails if mail.recipients == [f"{user.name}@example.org"]]


def test_a_user_adds_addresses_and_hears_of_a_failed_job(hub, browser):
    user = hub.user()
    assert "E-mail: NAME@example.org" in user.ctl("notify").stderr
    user.ctl("notify", "add", f"{user.name}@example.org")
    user.ctl("notify", "add", "--when", "never", input=f"\ufeff{hub.hooks}{SECRET}\r\n")
    asked = ("--detach", "--json", "--no-snapshot", "--name", "train", "--notify", "fail")
    job = json.loads(user.ctl("run", *asked, "--", "sh", "-c", "exit 3").stdout)["id"]

    [mail] = wait_until(lambda: mails_to(hub, user), 240, "the mail")
    assert mail["Subject"] == f"Job train ({job}) failed"
    assert f"{hub.url}/hub/devpod/jobs/{job}" in mail.get_content()
    wait_until(lambda: mail["Subject"] in map(str.strip, hub.chat.lines), what="the post")

    with hub.open_page(browser, user.name) as page:
        page.goto(f"{hub.url}/hub/devpod/notify")
        page.fill("#address", "ada@other.test")
        page.click("#add button")
        expect(page.locator("#refusal")).to_contain_text("may not send to that address")
        with page.expect_response("**/notify/targets/mattermost"):
            page.get_by_label("A job fails: mattermost").check()
        page.get_by_label("Send a test: email").click()
        expect(page.locator("#outcome")).to_have_text("Sent a test to email.")
        assert mails_to(hub, user)[-1]["Subject"] == "A test from JupyterHub"
        shown = page.content()

    hub.chat.next_statuses = [404]
    tested = user.ctl("notify", "test", check=False)
    assert (tested.returncode, tested.stdout, "status 404" in tested.stderr) == (1, "Sent to email.\n", True)
    user.ctl("notify", "rm", f"{user.name}@example.org")
    listed = user.ctl("notify", "ls", "--json").stdout
    assert [(each["name"], each["when"]) for each in json.loads(listed)] == [("mattermost", ["fail"])]
    assert SECRET not in shown + listed + tested.stderr + hub.log.read_text()


@pytest.mark.slow
def test_a_waiting_pods_start_is_told_though_the_hub_crashes_during_it(hub):
    user = hub.user()
    user.ctl("notify", "add", f"{user.name}@example.org")
    user.up("h100", name="first")
    assert user.api.post("pods", json={"gpu": "h100", "name": "second"}).json()["state"] == "queued"
    hub.mailbox.is_down = True  # so that nothing gets through before the crash, however late that is
    user.api.delete("pods/first").raise_for_status()
    wait_until(lambda: "--second" in hub.kubectl("get", "pods", "--output=name"), 240, "the second pod")
    hub.crash()
    hub.mailbox.is_down = False
    hub.start()

    [mail] = wait_until(lambda: mails_to(hub, user), 240, "the mail")
    assert (mail["Subject"], user.pod("second")["state"]) == ("Pod second is running", "running")
