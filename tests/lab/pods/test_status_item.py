"""JupyterLab's status item in Chromium, with the image's own Jupyter and with the supplied one."""

import json
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.gpu_load import load_script
from tests.support.jobs import finished, log_of
from tests.support.own_hub import extended_resource, own_hub

A_START_MS = 180_000
NOTEBOOK = {
    "cells": [
        {
            "cell_type": "code",
            "id": f"c{n}",
            "metadata": {},
            "source": source,
            "outputs": [],
            "execution_count": None,
        }
        for n, source in enumerate(["answer = 6 * 7; print('set')", "print('answer', answer)"])
    ],
    "metadata": {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}},
    "nbformat": 4,
    "nbformat_minor": 5,
}


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 2}) as resource, own_hub(sandbox) as hub:
        h100 = {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "1Gi"}
        settings = {
            "gpu_types": {"h100": h100},
            "images": {"own": sandbox.images.user, "supplied": sandbox.images.base},
            "volumes": {"data": False, "cache": False},
            "idle": {"sample_every": "1s"},
            "leases": {"default": "2h", "max": "4h", "job_default": "1h"},
        }
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.cmd = ['jupyterhub-singleuser']")
        yield hub


class Lab:
    """A tab with a notebook open, in a pod with one GPU."""

    def __init__(self, hub, user, browser, image):
        self.url = hub.url + user.up("h100", image=image)["url"].removeprefix(hub.url)
        user.ssh(
            "cat > 'my work.ipynb'; echo 'import sys; print(sys.argv[1:])' > train.py",
            input=json.dumps(NOTEBOOK),
        )
        self.page = hub.open_page(browser, user.name)
        self.item, self.dialog = (
            self.page.locator(".devpod-status button"),
            self.page.locator(".devpod-dialog"),
        )
        self.cells, self.close = self.page.locator(".jp-Notebook .jp-Cell"), self.page.close
        self.page.goto(f"{self.url}lab/tree/my%20work.ipynb")
        expect(self.page.locator("#jp-main-statusbar")).to_contain_text("Idle", timeout=A_START_MS)

    def choose(self, entry):
        self.item.click()
        self.page.locator(".devpod-menu").get_by_text(entry).click()

    def press(self, verb):
        self.dialog.get_by_role("button", name=verb, exact=True).click()

    def run_cell(self, number):
        self.cells.nth(number).locator(".jp-InputArea-editor").click()
        self.page.keyboard.press("Control+Enter")
        return self.cells.nth(number).locator(".jp-OutputArea")

    def submitted_job(self):
        self.press("Run")
        job = self.dialog.get_by_role("link").inner_text().removeprefix("job ")
        self.press("Close")
        return job


@pytest.mark.slow
def test_a_notebook_carries_on_after_a_resize(hub, hub_user, browser):
    with closing(Lab(hub, user := hub_user(), browser, "own")) as lab:
        user.ssh(load_script(87))
        expect(lab.item).to_have_text(re.compile(r"1 × H100 · 87% · (2h|1h\d\dm) left"), timeout=A_START_MS)
        user.ssh(load_script(0))
        expect(lab.run_cell(0)).to_contain_text("set")
        lab.choose("Extend the Lease")
        lab.dialog.get_by_label("By how long").fill("3h")
        lab.press("Add time")
        expect(lab.dialog.get_by_role("alert")).to_contain_text("4h")
        lab.dialog.get_by_label("By how long").fill("90m")
        lab.press("Add time")
        expect(lab.item).to_contain_text(re.compile(r"3h\d+m left"))

        lab.choose("Resize the Pod")
        lab.dialog.get_by_label("GPUs").first.select_option("h100:2")
        lab.press("Next")
        expect(lab.dialog).to_contain_text("my work.ipynb")
        lab.press("Resize")
        expect(lab.page.locator("#devpod-notices")).to_contain_text("restarts in 10s", timeout=A_START_MS)
        expect(lab.item).to_have_text(re.compile(r"2 × H100 · .*3h\d+m left$"), timeout=A_START_MS)
        expect(lab.page.locator(".jp-Dialog")).to_have_count(0)
        expect(lab.page.locator("#jp-main-statusbar")).to_contain_text("Idle", timeout=A_START_MS)
        output = lab.run_cell(1)
        expect(output).to_contain_text("answer 42", timeout=90_000)
        expect(output).to_contain_text("Restored 1 variable")


@pytest.mark.slow
def test_a_notebook_and_a_script_run_as_jobs(hub, hub_user, browser):
    with closing(Lab(hub, user := hub_user(), browser, "supplied")) as lab:
        user.ssh("sed 's/6 \\* 7/1 \\/ 0/' my*.ipynb > bad.ipynb")
        sent = user.ssh("devpodctl run --json --detach -- devpod-notebook bad.ipynb")
        failing = json.loads(sent.stdout)["id"]
        lab.choose("Run my work.ipynb as a Job")
        job = lab.submitted_job()
        assert finished(user, job)["state"] == "succeeded"
        assert log_of(user, job).splitlines()[1:3] == ["set", "answer 42"]
        kept = json.loads(user.ssh(f"cat '/outputs/{job}/my work.ipynb'").stdout)
        assert kept["cells"][1]["outputs"][0]["text"] == ["answer 42\n"]

        lab.page.locator(".jp-DirListing-item", has_text="train.py").dblclick()
        expect(lab.page.locator(".jp-FileEditor")).to_be_visible()
        lab.choose("Run train.py as a Job")
        lab.dialog.get_by_label("Arguments").fill("--name 'a b' $HOME")
        job = lab.submitted_job()
        assert finished(user, job)["state"] == "succeeded"
        assert log_of(user, job) == "['--name', 'a b', '$HOME']\n"
        assert finished(user, failing)["state"] == "failed"
        assert "Cell 1 raised ZeroDivisionError" in log_of(user, failing)
        assert "ZeroDivisionError" in user.ssh(f"cat /outputs/{failing}/bad.ipynb").stdout

        with lab.page.context.expect_page() as opened:
            lab.choose("Open the Dashboard")
        expect(opened.value.get_by_label("Resize: default")).to_be_visible()
