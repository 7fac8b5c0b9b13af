"""The main job, as a researcher does it, in Chromium and OpenSSH."""

import json
import re

import pytest
from playwright.sync_api import expect

from devpod_spawner.core.containers import main_container
from sandbox.layout import REPO


@pytest.mark.timeout(600)
def test_sign_in_pick_gpus_train_stop_and_find_the_files(sandbox, user, sign_in):
    page = sign_in(user.name)
    expect(page).to_have_url(f"{sandbox.url}/hub/devpod/")
    expect(page.locator("#devpod-banner")).to_contain_text("simulated")
    page.get_by_role("link", name="Pick GPUs and start").click()
    card = page.locator("[data-gpu=h100]")
    expect(card).to_contain_text(re.compile(r"H100\s+80 GB\s+\d+ of 16 free"))
    card.get_by_label("2 × H100").check()
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".jp-Launcher")).to_be_visible(timeout=240_000)

    pod = user.pod()
    container = main_container(sandbox.kubectl.get("pod", pod["kubernetes_name"]))
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "2"
    script = (REPO / "examples/train_ddp.py").read_text()
    assert user.ssh("cat > train_ddp.py; echo $PWD $DEVPOD_GPUS", input=script).stdout == "/workspace 2\n"

    log = user.ssh("devpodctl run --gpu h100:2 -- python train_ddp.py --steps 50", timeout=280).stdout
    assert "training on 2 × cpu with gloo" in log
    first, last = map(float, re.findall(r"step \d+ loss (\S+)", log))
    assert last < first
    (job,) = json.loads(user.ctl("jobs", "--json").stdout)
    assert (job["state"], job["exit_code"], job["gpus"]) == ("succeeded", 0, 2)
    assert job["output_dir"].startswith("/outputs/")

    page.goto(f"{sandbox.url}/hub/devpod/")
    expect(page.locator("#jobs")).to_contain_text("succeeded")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Stop: default").click()
    page.get_by_role("link", name="Pick GPUs and start").click()
    expect(card.get_by_label("2 × H100")).to_be_checked()
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".jp-DirListing-content")).to_contain_text("train_ddp.py", timeout=240_000)
    assert user.ssh(f"test -s {job['output_dir']}/checkpoint.pt && cat train_ddp.py").stdout == script
