"""A notebook that has a GPU only while it computes, in JupyterLab and through the hub's real queue."""

from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from tests.agent.remote import Jupyter
from tests.support import wait_until
from tests.support.own_hub import own_hub

LONG = 180_000
# A variable that cannot be saved keeps the kernel for as long as the test needs it.
FIRST_CELL = "import os; pin = (each for each in [1]); x = 41; print('in job', os.environ['DEVPOD_JOB_ID'])"


@pytest.fixture(scope="module")
def hub(sandbox):
    settings = {
        "images": {"own": sandbox.images.user, "supplied": sandbox.images.base},
        "kernels": {"release_after": "1s"},
        "idle": {"sample_every": "1s", "cpu_pods": False},
    }
    with own_hub(sandbox) as hub:
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.cmd = ['jupyterhub-singleuser']")
        yield hub


def run(lab, code):
    """Run a new last cell, and return it."""
    cells = lab.locator(".jp-Notebook .jp-CodeCell")
    cell = cells.nth(cells.count() - 1)
    cell.locator(".cm-content").fill(code)
    lab.keyboard.press("Shift+Enter")
    return cell


def kernel_jobs(user):
    return user.api.get("jobs", params={"interactive": "true"}).raise_for_status().json()


@contextmanager
def pinned_notebook(hub, browser, image):
    """A new user, and their JupyterLab once FIRST_CELL has run on a GPU kernel from the launcher."""
    with hub.users() as sign_in:
        pod = (ada := sign_in()).up(image=image)
        with closing(hub.open_page(browser, ada.name)) as lab:
            lab.goto(f"{Jupyter(hub, ada, pod).url}lab")
            card = lab.locator(".jp-LauncherCard[data-category=Notebook]", has_text="Python · 1 × H100")
            card.click(timeout=LONG)
            expect(lab.locator("#jp-main-statusbar")).to_contain_text("| Idle", timeout=LONG)
            assert not kernel_jobs(ada)
            expect(run(lab, FIRST_CELL).locator(".jp-OutputArea")).to_contain_text("in job", timeout=LONG)
            expect(lab.locator("#devpod-notices")).to_contain_text("cannot save pin", timeout=LONG)
            yield ada, lab


def test_a_notebook_has_a_gpu_only_while_it_computes(hub, browser):
    with pinned_notebook(hub, browser, "own") as (ada, lab):
        run(lab, "del pin")
        wait_until(lambda: [job["state"] for job in kernel_jobs(ada)] == ["succeeded"], 180)
        cell = run(lab, "print('then', x + 1)")
        expect(cell).to_contain_text("then 42", timeout=LONG)
        expect(cell).to_contain_text("[3]:", timeout=LONG)
        expect(cell).to_contain_text("Restored 2 variables")
        expect(cell).not_to_contain_text("Starting")


@pytest.mark.slow
def test_it_outlasts_the_hub_keeps_its_pod_awake_and_is_culled_when_idle(hub, browser):
    with pinned_notebook(hub, browser, "supplied") as (ada, lab):
        cell = run(lab, "import time; print('be' + 'gan'); time.sleep(1000)")
        expect(cell).to_contain_text("began", timeout=LONG)
        hub.start()
        wait_until(lambda: "GPU kernel" in (ada.pod()["activity"]["detail"] or ""), 120, "the pod's activity")
        lab.locator("[data-command='notebook:interrupt-kernel']").first.click()
        expect(cell).to_contain_text("KeyboardInterrupt", timeout=LONG)

        admin, cull = hub.user("admin"), {"idle_for": "2s", "reason": "Others are waiting."}
        wait_until(lambda: admin.api.post("admin/cull", json=cull).json()["gpus"], 120, "the cull")
        wait_until(lambda: kernel_jobs(ada)[0]["finished_at"], 120, "the kernel's end")
        cell = run(lab, "print('then', x + 1)")
        expect(cell).to_contain_text("then 42", timeout=LONG)
        expect(cell).to_contain_text("Its variables were saved, except pin")


@pytest.mark.slow
def test_a_kernel_that_keeps_its_gpu_is_in_a_resizes_way_until_the_idle_timer_ends_it(sandbox, browser):
    idle = {"sample_every": "1s", "cpu_pods": False, "after": "20s", "warning": "5s"}
    settings = {"images": {"own": sandbox.images.user}, "kernels": {"release_after": "1s"}, "idle": idle}
    with own_hub(sandbox) as hub:
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.cmd = ['jupyterhub-singleuser']")
        with pinned_notebook(hub, browser, "own") as (ada, lab):
            cell = run(lab, "import time; print('be' + 'gan'); time.sleep(1000)")
            expect(cell).to_contain_text("began", timeout=LONG)
            plan = ada.api.post("pods/default/resize", json={"gpu": "h100", "dry_run": True}).json()
            job = kernel_jobs(ada)[0]["id"]
            assert [each["busy"] for each in plan["programs"] if each["id"] == job] == [True]
            lab.locator("[data-command='notebook:interrupt-kernel']").first.click()
            expect(cell).to_contain_text("KeyboardInterrupt", timeout=LONG)

            # A thread has the relay look again and again, which must not pass for use.
            run(
                lab,
                "import threading; threading.Thread(target=lambda: time.sleep(1000), daemon=True).start()",
            )
            expect(lab.locator("#devpod-notices")).to_contain_text("is still running", timeout=LONG)
            wait_until(lambda: kernel_jobs(ada)[0]["finished_at"], 240, "the cull")
            cell = run(lab, "print('then', x + 1)")
            expect(cell).to_contain_text("then 42", timeout=LONG)
            expect(cell).to_contain_text("nobody using it")
            expect(cell).to_contain_text("Its variables were saved, except pin")
