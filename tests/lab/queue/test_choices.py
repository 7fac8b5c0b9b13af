"""Work that takes whichever GPU type comes first, or a shorter gap, on a real hub."""

import json
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from devpod_spawner.core.containers import main_container
from tests.support import wait_until
from tests.support.jobs import finished, log_of, read_job, submit
from tests.support.own_hub import extended_resource, own_hub

HOUR = 3600
SAYS = 'echo "gpus $DEVPOD_GPUS, limit $DEVPOD_TIME_LIMIT"'


@pytest.fixture(scope="module")
def hub(sandbox):
    """One `slow` GPU and two `fast` ones, which differ in all that follows from a type."""
    with (
        extended_resource(sandbox, {sandbox.nodes[0]: 1}) as slow,
        extended_resource(sandbox, {sandbox.nodes[1]: 2}) as fast,
        own_hub(sandbox) as hub,
    ):
        hub.fast = fast
        settings = {
            "gpu_types": {
                "slow": {"resource": slow, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"},
                "fast": {"resource": fast, "cpu_per_gpu": "20m", "memory_per_gpu": "320Mi"},
            },
            "volumes": dict.fromkeys(("data", "cache"), False),
            "leases": {"types": {"fast": {"default": "2h", "job_default": "12h", "job_max": "20h"}}},
            "usage": {"prices": {"slow": 1, "fast": 3}},
            "idle": {"mode": "off"},
        }
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.delete_grace_period = 1")
        yield hub


def book(user, gpu, hours_ahead, duration):
    at = datetime.now(UTC) + timedelta(hours=hours_ahead)
    return submit(user, "true", gpu=gpu, at=at.isoformat(), duration=duration)


def test_a_job_takes_a_gap_on_the_type_that_has_one(sandbox, hub_user):
    ada, bob = hub_user(), hub_user()
    book(bob, "slow", 1, "8h")
    book(bob, "fast:2", 5, "8h")
    refused = ada.api.post("jobs", json={"command": ["true"], "gpu": "slow,fast", "duration": "22h"}).json()
    assert refused["message"].startswith("On fast: This job may run for 20h at most")

    ran = ada.ctl(
        "run", "--no-snapshot", "--gpu", "slow:1,fast:2", "--min-time", "2h", "--", "sh", "-c", SAYS
    )
    [job] = ada.api.get("jobs").json()
    assert (job["gpu_type"], job["gpus"], job["node"]) == ("fast", 2, sandbox.nodes[1])
    assert f"Job {job['id']} got fast:2." in ran.stderr
    assert 4 * HOUR < job["time_limit_seconds"] < 5 * HOUR
    assert f"gpus 2, limit {job['time_limit_seconds']}" in ran.stdout
    assert "of the 12h asked for" in ada.ctl("jobs", job["id"]).stdout
    [run] = wait_until(lambda: ada.api.get("history").json(), what="its run in the ledger")
    assert (run["gpu_type"], run["gpus"]) == ("fast", 2)
    asked = ada.api.get(f"jobs/{job['id']}/request").json()
    assert (asked["gpu"], asked["min_time"], asked.get("duration")) == ("slow:1,fast:2", "2h", None)


@pytest.mark.slow
def test_each_trial_chooses_for_itself(hub_user):
    ada, bob = hub_user(), hub_user()
    in_the_way = book(bob, "slow", 1, "8h")
    sweep = submit(ada, "sleep 600 # {{ n }}", gpu="slow,fast", sweep={"n": "1-3"}, grace="1s")
    wait_until(lambda: read_job(ada, f"{sweep}-2")["state"] != "queued", what="two trials to start")
    assert read_job(ada, f"{sweep}-3")["gpu_choices"] == ["slow:1", "fast:1"]
    bob.api.post(f"jobs/{in_the_way}/cancel").raise_for_status()
    wait_until(lambda: read_job(ada, f"{sweep}-3")["state"] != "queued", what="the third trial to start")
    trials = [read_job(ada, f"{sweep}-{n}") for n in (1, 2, 3)]
    got = [(each["gpu_type"], each["time_limit_seconds"] / HOUR) for each in trials]
    assert got == [("fast", 12), ("fast", 12), ("slow", 24)]
    assert re.search(rf"{sweep}-3 +\w+ +slow:1", ada.ctl("jobs", sweep).stdout)


@pytest.mark.slow
def test_a_retry_keeps_its_type(hub_user):
    ada, bob = hub_user(), hub_user()
    in_the_way = book(bob, "slow", 1, "8h")
    script = f'{SAYS}; while [ "$DEVPOD_ATTEMPT" = 1 ]; do [ -e /tmp/fail ] && exit 1; sleep 0.2; done'
    job = submit(ada, script, gpu="slow:1,fast:2", retries=1)
    wait_until(lambda: read_job(ada, job)["state"] == "running", 180, "the first attempt")
    bob.api.post(f"jobs/{in_the_way}/cancel").raise_for_status()
    ada.ctl("ssh", job, "--", "touch", "/tmp/fail", check=False)
    ended = finished(ada, job)
    assert (ended["state"], ended["attempt"], ended["gpu_type"]) == ("succeeded", 2, "fast")
    assert log_of(ada, job).count("gpus 2") == 2


@pytest.mark.slow
def test_a_waiting_pod_starts_on_the_type_that_comes_free_and_so_does_a_shell(hub, hub_user):
    ada, bob = hub_user(), hub_user()
    book(bob, "slow", 0.5, "1h")
    in_the_way = book(bob, "fast:2", 1, "8h")
    waiting = ada.api.post("pods", json={"gpu": "slow,fast"}).json()
    assert "It takes slow or fast, and slow is expected first." in waiting["message"]
    assert not ada.api.get("queue/forecast", params={"gpu": "slow,fast"}).json()["starts_now"]
    bob.api.post(f"jobs/{in_the_way}/cancel").raise_for_status()
    pod = json.loads(ada.ctl("--json", "up", "--gpu", "slow,fast").stdout)
    assert (pod["state"], pod["gpu_type"]) == ("running", "fast")
    assert datetime.fromisoformat(pod["expires_at"]) < datetime.now(UTC) + timedelta(hours=2, minutes=1)
    [made] = hub.objects_of(ada, "pods")
    requests = main_container(made)["resources"]["requests"]
    assert (requests[hub.fast], requests["memory"]) == ("1", "320Mi")
    assert "has fast:1 until you exit" in ada.ctl("shell", "--gpu", "slow,fast", "--", "true").stderr


@pytest.mark.slow
def test_the_form_sends_both_and_the_page_shows_them(hub, hub_user, browser):
    ada, bob = hub_user(), hub_user()
    book(bob, "slow", 1, "8h")
    book(bob, "fast:2", 1, "4h")
    with closing(hub.open_page(browser, ada.name)) as page:
        page.goto(f"{hub.url}/hub/devpod/jobs/new")
        page.get_by_label("Command").fill("true")
        page.get_by_label("GPUs on each node").select_option("slow:1")
        page.get_by_label("Or, if they come first").select_option("fast:2")
        page.get_by_label("Least time").fill("2h")
        page.get_by_role("button", name="Submit").click()
        expect(page.get_by_text("1 × slow or 2 × fast")).to_be_visible()
        expect(page.get_by_text("1d, or down to 2h")).to_be_visible()
        page.goto(f"{hub.url}/hub/devpod/jobs/new?from={ada.api.get('jobs').json()[0]['id']}")
        expect(page.get_by_label("Or, if they come first")).to_have_value("fast:2")
        expect(page.get_by_label("Least time")).to_have_value("2h")
        sweep = submit(ada, "true {{ n }}", gpu="fast,slow", sweep={"n": "1-2"})
        page.goto(f"{hub.url}/hub/devpod/jobs/{sweep}")
        expect(page.get_by_role("cell", name="1 × fast or 1 × slow")).to_have_count(2)
