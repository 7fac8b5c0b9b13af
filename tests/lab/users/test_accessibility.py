"""axe-core on every page and its dialogs, with something in each list."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from devpod_spawner.hub.pages.handlers import HANDLERS, Dashboard, Page, PodPage
from tests.support import wait_until
from tests.support.axe import ALL_RULES, LAPTOP, WCAG, axe_source, faults_of
from tests.support.jobs import read_job, submit
from tests.support.own_hub import extended_resource, own_hub

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 4}) as resource, own_hub(sandbox) as hub:
        gpu = {"cpu_per_gpu": "10m", "memory_per_gpu": "256Mi", "resource": resource}
        # The second has no node, so a start there stays on the progress page.
        to_come = gpu | {"resource": f"{resource}-2", "max_nodes": 1, "gpus_per_node": 1}
        settings = {
            "gpu_types": {"h100": gpu, "b200": to_come},
            "volumes": dict.fromkeys(("data", "cache"), False),
            "queue": {"public": True, "gpu_share_percent": 40},
            "notify": {"servers": {"http://127.0.0.1:9/hooks/": "mattermost"}},  # nothing is sent
            "quotas": {"default": {"gpus": 3, "weekly_gpu_hours": 40}},
        }
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.delete_grace_period = 1")
        yield hub


def fill_the_lists(user):
    """Returns the ids of a job that has failed, a sweep and a pipeline."""

    def post(path, **body):
        return user.api.post(path, json=body).raise_for_status().json()

    failed = submit(user, 'echo 1 > "$DEVPOD_OUTPUT_DIR/loss.txt"; echo Out of memory; exit 3')
    post("pods", gpu="h100:2", duration="20m")
    post("pods", name="next", gpu="h100:2", duration="2h")
    post("disks", name="paper", size="1Gi")
    waits = {"command": ["echo", "{{ lr }}"], "gpu": "h100:2", "duration": "1h"}
    sweep = post("jobs", **waits, sweep={"lr": ["1", "2"]})
    steps = [waits | {"name": "train", "command": ["true"]}, {"name": "score", "command": ["true"]}]
    pipeline = post("pipelines", steps=steps)
    wait_until(lambda: read_job(user, failed)["state"] == "failed", 300, "the job to fail")
    wait_until(lambda: user.pod()["state"] == "running", 300, "the pod")
    post("disks/workspace/snapshots", name="monday")
    return failed, sweep["id"], pipeline["id"]


def test_no_page_has_a_fault_in_either_theme_on_a_phone_or_a_laptop(hub, hub_user, browser, tools):
    source, faults, seen = axe_source(tools), [], set()
    failed, sweep, pipeline = fill_the_lists(hub_user("admin"))

    def check(name, *texts, rules=ALL_RULES):
        for text in texts:
            expect(page.locator("body")).to_contain_text(text, use_inner_text=True, timeout=120_000)
        seen.add(urlsplit(page.url).path.removeprefix("/hub"))
        faults.extend(f"{name}, {fault}" for fault in faults_of(page, source, rules))

    def visit(path, *texts, **options):
        page.goto(f"{hub.url}/hub/{path}")
        check(path, *texts, **options)

    def open_dialog(button, text):
        page.get_by_role("button", name=button).first.click()
        expect(page.get_by_role("dialog")).to_contain_text(text)
        check(button)
        page.keyboard.press("Escape")

    with hub.open_page(browser, "admin", viewport=LAPTOP) as page:
        page.on("pageerror", lambda error: faults.append(f"{page.url}: {error}"))
        visit("devpod/", "Its lease ends", "in the queue", "set aside", failed, "/workspace", "SHA256")
        open_dialog("Extend: default", "Up to")
        open_dialog("Resize: default", "CPU cores")
        open_dialog("Share: a port or JupyterLab", "Share")
        visit("devpod/pods/next", "in the queue")
        visit("devpod/disks", "paper", "by you")
        open_dialog("Restore: monday", "To the disk")
        visit("devpod/usage", "Of which idle", "set aside", "pod default")
        visit("devpod/board", "GPUs held", "Waited", "Time left")
        visit("devpod/admin", "GPUs held", "Why it waits", "Time left")
        open_dialog("Stop: admin's pod default", "Reason")
        visit("devpod/jobs", failed)
        visit("devpod/jobs/new", "Command")
        visit(f"devpod/jobs/{failed}", "Out of memory")
        page.get_by_role("button", name="Browse").click()
        check("a job's outputs", "loss.txt")
        visit(f"devpod/jobs/new?from={failed}", failed)
        visit(f"devpod/jobs/{sweep}", f"{sweep}-")
        visit(f"devpod/jobs/{pipeline}", "score")
        visit("devpod/notify", "Add an address")
        visit("devpod/login", "Type the code")

        visit("spawn/admin/big", "Start the pod big", "over your quota", "set aside")
        page.evaluate("scrollTo(0, 0)")
        expect(page.get_by_role("button", name="Start")).to_be_in_viewport(ratio=1)
        page.get_by_label("2 × H100").check()
        check("a forecast", "It would")
        page.get_by_label("1 × B200").check()
        page.get_by_role("button", name="Start", exact=True).click()
        check("the progress page", "Waiting for the cluster to add a node")

        # JupyterHub's own, whose structure is not ours to mend.
        visit("home", "Named Servers", rules=WCAG)
        visit("token", "Request new API token", rules=WCAG)
        visit("logout", "Sign in", rules=WCAG)

    assert not faults, "\n".join(faults)
    pages = [route for route, handler, *_ in HANDLERS if issubclass(handler, Page | Dashboard | PodPage)]
    assert [route for route in pages if not any(re.fullmatch(route, path) for path in seen)] == []
