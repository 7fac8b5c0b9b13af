"""Changing a running pod's size on a real hub: its turn, its programs, a restart of the hub and a failed start."""

import pytest
from playwright.sync_api import expect

from tests.agent.remote import Terminal
from tests.support import wait_until
from tests.support.jobs import read_job, submit
from tests.support.own_hub import extended_resource, own_hub

A_START = 180
NO_START = """
def break_one_size(spawner, pod):
    if spawner.user_options.get("memory") == "333Mi":
        pod.spec.containers[0].env.append({"name": "X", "valueFrom": {"secretKeyRef": {"name": "no", "key": "no"}}})
    return pod
c.KubeSpawner.modify_pod_hook = break_one_size
c.KubeSpawner.delete_grace_period = 1
"""
SPIN = "nohup sh -c 'while [ ! -e /tmp/done ]; do sleep 0.2; done' '<b>loop</b>' >/dev/null 2>&1 &"


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 2}) as resource, own_hub(sandbox) as hub:
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}},
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False),
            "quotas": {"default": {"gpus": 2, "pods": 1}},
            "leases": {"default": "1h", "max": "1h", "job_default": "1h"},
            "pods": {"max_memory": "1Gi"},
        }
        config = f"c.DevPod.update({settings})\n{NO_START}"
        hub.start(config)
        yield hub


def resize(user, **body):
    answer = user.api.post("pods/default/resize", json=body)
    assert answer.is_success, answer.text
    return answer.json()


def once(user, state):
    """The pod, once its resize is in this state and it runs."""
    seen = {}

    def has_come():
        seen.update(user.pod())
        return seen["state"] == "running" and (seen["resize"] or {}).get("state") == state

    try:
        wait_until(has_come, A_START)
    except AssertionError:
        raise AssertionError(f"The resize is not {state}: {seen}") from None
    return seen


@pytest.mark.slow
def test_it_waits_its_turn_through_a_restart_and_nobody_slips_in(hub, hub_user):
    user, other = hub_user(), hub_user()
    before = user.up("h100")
    user.ssh("echo kept > file")
    holder = submit(other, "sleep 600", gpu="h100")
    wait_until(lambda: read_job(other, holder)["state"] != "queued")

    assert resize(user, gpu="h100:2")["queue"]["position"] == 1
    assert user.api.delete("pods/default/resize").json()["resize"] is None
    assert resize(user, gpu="h100:2")["state"] == "waiting"
    hub.start()
    assert once(user, "waiting")["started_at"] == before["started_at"]

    other.api.post(f"jobs/{holder}/cancel")
    wait_until(lambda: user.pod()["resize"]["state"] != "waiting", A_START)
    wait_until(lambda: user.pod()["resize"]["state"] != "blocked", A_START)
    rival = submit(other, "true", gpu="h100", duration="1m")
    after = once(user, "done")
    assert read_job(other, rival)["state"] == "queued"
    assert (after["gpus"], after["url"], after["expires_at"]) == (2, before["url"], before["expires_at"])
    assert user.ssh("cat file; echo $DEVPOD_GPUS").stdout == "kept\n2\n"
    assert user.api.post("pods/default/extend", json={"by": "10s"}).json()["reason"] == "lease_too_long"

    resize(user, memory="333Mi")
    back = once(user, "failed")
    assert (back["gpus"], back["memory_bytes"], back["expires_at"]) == (2, 2**29, before["expires_at"])
    assert read_job(other, rival)["state"] == "queued"
    assert "so it goes back to 2 × h100" in user.api.get("notices").text


@pytest.mark.slow
def test_ssh_waits_through_a_resize_and_a_crash_of_the_hub(hub, hub_user):
    user = hub_user()
    size = ("--gpu", "h100", "--cpu", "20m", "--memory", "300Mi")
    assert "would start now" in user.ctl("queue", *size).stdout
    user.ctl("up", *size)
    with Terminal(user) as terminal:
        terminal.expect("Time left")
        user.ctl("resize", "--gpu", "cpu", "--force", "--no-wait")
        terminal.expect("restarts in 10s with no GPU")
        terminal.expect("is being resized, and comes back by itself")
    hub.start()
    assert user.ssh("echo ${DEVPOD_GPUS:-0}").stdout == "0\n"
    assert user.pod()["expires_at"] is None


def test_the_dashboard_names_a_busy_program_and_ends_it_only_when_told(hub, hub_user, browser):
    user = hub_user()
    page, faults = hub.open_page(browser, user.name), []
    page.on("pageerror", faults.append)
    page.goto(f"{hub.url}/hub/spawn")
    page.get_by_label("No GPU").check()
    page.get_by_label("CPU cores").fill("50m")
    page.get_by_label("Memory").fill("2Gi")
    expect(page.locator("#devpod-forecast")).to_contain_text("up to 1Gi")
    page.get_by_label("Memory").fill("300Mi")
    expect(page.locator("#devpod-forecast")).to_be_empty()
    page.locator("form [type=submit]").click()
    wait_until(lambda: user.pod()["state"] == "running", A_START)
    before = user.pod()
    assert (before["cpu"], before["memory_bytes"]) == (0.05, 300 * 2**20)
    user.ssh(SPIN)
    page.on("dialog", lambda box: box.accept())
    page.goto(f"{hub.url}/hub/devpod/")

    page.get_by_label("Resize: default").click()
    dialog = page.locator("dialog")
    dialog.get_by_label("GPUs").select_option("h100:2")
    dialog.get_by_label("Memory").fill("2Gi")
    dialog.get_by_role("button", name="Next").click()
    expect(dialog.get_by_role("alert")).to_contain_text("up to 1Gi", timeout=60_000)
    dialog.get_by_label("Memory").fill("")
    dialog.get_by_role("button", name="Next").click()
    expect(page.get_by_text("<b>loop</b>")).to_be_visible(timeout=60_000)
    dialog.get_by_role("button", name="Resize").click()

    assert once(user, "blocked")["started_at"] == before["started_at"]
    expect(page.get_by_label("End busy programs: default")).to_be_visible()
    page.get_by_label("End busy programs: default").click()
    assert "is running: 2 × h100" in user.ctl("resize").stdout
    assert user.pod()["expires_at"]
    page.close()
    assert faults == []
