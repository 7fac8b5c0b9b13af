"""The picker, the progress page and the dashboard, in Chromium."""

import io
import json
import re
import zipfile

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import unique
from tests.support.pages import failures_shown

A_START = 180_000
MARKUP = "<img src=x onerror=alert(1)>"


def brightness(element, of):
    colour = element.evaluate(f"element => getComputedStyle(element).{of}")
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_the_picker_is_live_works_by_keyboard_and_remembers(sandbox, lab, lab_user, lab_page):
    user, rival = lab_user(), lab_user()
    page = lab_page(user.name)
    page.goto(f"{lab.url}/hub/spawn")
    card = page.locator("[data-gpu=h100]")
    expect(card).to_contain_text(re.compile(r"H100\s+80 GB\s+6 of 6 free"))
    expect(card.locator("label").nth(1)).to_contain_text(re.compile(r"2 × H100\s+0.02 CPU · 512 MiB"))
    expect(page.locator("[data-gpu=b200]")).to_contain_text("more on demand")
    expect(page.locator("[data-gpu=staff]")).to_have_count(0)

    rival.api.post("pods", json={"gpu": "h100:4"}).raise_for_status()
    expect(card.locator(".devpod-waits")).to_have_text(["", "", "will wait"])
    expect(card.get_by_label("4 × H100")).to_be_enabled()
    expect(card).to_contain_text("not free on one node; the most is 2")
    listed = json.loads(user.ctl("gpus", "--json").stdout)[0]
    expect(card.locator(".devpod-free")).to_have_text(f"{listed['free']} of {listed['total']} free")
    assert listed["free"] == 2

    expect(page.get_by_label("No GPU")).to_be_focused()
    for key in ("ArrowDown", "ArrowDown", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    for _ in range(10):
        if not page.locator("#devpod-duration:focus").count():
            page.keyboard.press("Tab")
    expect(page.get_by_label("Stop after")).to_be_focused()
    page.keyboard.type("2h")
    expect(page.get_by_label("Image", exact=True).locator(":checked")).to_contain_text(
        "Bare <script>alert(1)</script>"
    )
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("/user/"), timeout=A_START)
    pod = user.pod()
    assert (pod["gpu_type"], pod["gpus"], pod["image"]) == ("h100", 2, sandbox.images.base)
    assert pod["expires_at"]

    user.down()
    page = lab_page(user.name, color_scheme="dark", viewport={"width": 375, "height": 700})
    page.goto(f"{lab.url}/hub/spawn")
    expect(page.get_by_label("2 × H100")).to_be_checked()
    expect(page.get_by_label("Image", exact=True)).to_have_value("bare")
    card = page.locator("[data-gpu=h100]")
    assert brightness(card, "backgroundColor") < 64 < 192 < brightness(card.locator("h2"), "color")
    assert not scrolls_sideways(page)


@pytest.mark.slow
def test_a_pod_that_waits_is_no_failure_on_the_progress_page_and_keeps_where_it_was_heading(
    lab, lab_user, lab_page
):
    user, rival = lab_user(), lab_user()
    rival.api.post("pods", json={"gpu": "h100:4"}).raise_for_status()
    page = lab_page(user.name)
    failures = failures_shown(page)
    page.goto(f"{lab.url}/hub/spawn/{user.name}/big?next=/hub/token")
    page.get_by_label("4 × H100").check()
    page.get_by_role("button", name="Start when free").click()
    expect(page.locator("[data-pod=big]")).to_contain_text("Number 1 in the queue.")
    page.reload()
    expect(page.get_by_role("heading", name="Your pod waits for its turn")).to_be_visible()
    expect(page).to_have_url(f"{lab.url}/hub/devpod/pods/big?next=%2Fhub%2Ftoken")

    page.goto(f"{lab.url}/hub/spawn/{user.name}/big")
    page.get_by_role("link", name="See or cancel it").click()
    page.get_by_role("button", name="Cancel: big").click()
    expect(page.locator("[data-pod=big]")).to_contain_text("You cancelled it.")
    assert failures == []

    page.goto(f"{lab.url}/hub/devpod/")
    page.get_by_role("button", name="Remove: big").click()
    expect(page.locator("[data-pod=big]")).to_have_count(0)
    assert "big" not in [pod["name"] for pod in user.api.get("pods").json()]


@pytest.mark.slow
def test_the_progress_page_shows_the_stage_and_then_why_it_failed(lab, lab_user, lab_page):
    user = lab_user()
    page = lab_page(user.name)
    page.goto(f"{lab.url}/hub/spawn")
    page.get_by_label("1 × B200").check()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#progress-message")).to_contain_text("Waiting for the cluster to add a node")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("[data-pod=default]")).to_contain_text("You stopped it.")

    page.get_by_role("link", name="Pick GPUs and start").click()
    page.get_by_label("No GPU").check()
    page.get_by_label("Image", exact=True).select_option("missing")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#progress-message")).to_contain_text(
        "was not found, or cannot be pulled", timeout=A_START
    )
    page.get_by_role("link", name="Choose again").click()

    page.get_by_label("Image", exact=True).select_option("torch")
    page.get_by_label("Stop after").fill("8")
    assert not page.get_by_label("Stop after").evaluate("field => field.checkValidity()")
    page.get_by_label("Stop after").fill("9999d")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("body")).to_contain_text("A duration must be between")


def test_the_dashboard_follows_a_pod_and_shows_names_as_text(lab, lab_user, lab_page):
    user = lab_user(unique(MARKUP))
    page = lab_page(user.name, viewport={"width": 375, "height": 700})
    card = page.locator("[data-pod=default]")
    expect(card).to_contain_text("stopped")
    expect(page.locator("#disks")).to_contain_text(re.compile(r"/data.*shared, read-only"))
    expect(page.get_by_role("link", name="GPU admin", include_hidden=True)).to_have_count(0)

    user.api.post("pods", json={"gpu": "h100:2", "duration": "2h"}).raise_for_status()
    user.api.post("jobs", json={"name": MARKUP, "command": ["true", MARKUP]}).raise_for_status()
    expect(card).to_contain_text(re.compile(r"running.*2 × h100.*(2h|1h5\dm) left"), timeout=A_START)
    expect(card.get_by_role("link", name="JupyterLab")).to_have_attribute("href", user.pod()["url"])
    expect(card.get_by_role("link", name="VS Code:")).to_have_attribute(
        "href", "vscode://vscode-remote/ssh-remote+devpod/workspace"
    )
    expect(page.locator("#jobs")).to_contain_text(MARKUP)
    assert not scrolls_sideways(page)
    card.get_by_role("button", name="Stop").click()
    expect(card).to_contain_text("You stopped it.")

    page.get_by_label("Name of a new pod").fill("second")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("/hub/spawn/.*/second$"))
    expect(page.get_by_label("2 × H100")).to_be_checked()


def test_the_dashboards_install_command_names_a_wheel_that_anyone_can_fetch(lab_user, lab_page):
    steps = lab_page(lab_user().name).locator("#cli-steps")
    expect(steps).to_contain_text("devpodctl login")
    address = steps.inner_text().splitlines()[0].removeprefix("pip install ")
    wheel = zipfile.ZipFile(io.BytesIO(httpx.get(address, trust_env=False, timeout=60).content))
    assert "devpodctl.pth" in wheel.namelist()


def test_keys_are_added_and_removed_and_a_private_one_is_never_sent(lab_user, lab_page, tmp_path):
    user = lab_user()
    page = lab_page(user.name)
    sent = []
    page.on("request", lambda request: sent.append(request.post_data or ""))
    user.run("ssh-keygen", "-t", "ed25519", "-N", "", "-C", MARKUP, "-f", tmp_path / "key")
    public, private = ((tmp_path / name).read_text() for name in ("key.pub", "key"))

    def paste(text):
        page.get_by_label("A public key").fill(text)
        page.get_by_role("button", name="Add key").click()

    paste(private)
    expect(page.locator("#key-problem")).to_contain_text("That is a private key")
    paste(f'command="true" {public}')
    expect(page.locator("#key-problem")).to_contain_text("Options before a key are not accepted")
    paste(public)
    expect(page.locator("#keys tbody tr")).to_contain_text([MARKUP, "From GitHub"])
    assert "PRIVATE" not in "".join(sent)
    page.locator("#keys").get_by_role("button", name="Remove").click()
    expect(page.locator("#keys tbody tr")).to_have_count(1)
    assert [key["source"] for key in user.api.get("keys").json()] == ["github"]
