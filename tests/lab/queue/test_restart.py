"""Starting the same again, and being told what a stop loses, on a real hub."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support import wait_until
from tests.support.jobs import read_job, submit
from tests.support.own_hub import extended_resource, own_hub

A_START = 180_000


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 4}) as resource, own_hub(sandbox) as hub:
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}},
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False),
            "images": {"good": sandbox.images.user, "missing": sandbox.images.missing},
        }
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.delete_grace_period = 1")
        yield hub


@pytest.fixture
def user(hub):
    user = hub.user()
    yield user
    user.clean_up()


@pytest.fixture
def page(hub, browser, user):
    """It agrees to questions only once `page.agrees` is set."""
    page, faults = hub.open_page(browser, user.name), []
    page.agrees = False
    page.on("pageerror", faults.append)
    page.on("dialog", lambda box: box.accept() if page.agrees else box.dismiss())
    yield page
    page.close()
    assert faults == []


def question_of(page, button):
    with page.expect_event("dialog") as asked:
        page.locator(button).click()
    return asked.value.message


def lease_minutes(pod):
    lease = datetime.fromisoformat(pod["expires_at"]) - datetime.fromisoformat(pod["started_at"])
    return round(lease / timedelta(minutes=1))


def test_a_scratch_pod_asked_for_twice_is_stopped_from_home_and_restarted_as_it_was(hub, user, page):
    up = ("up", "--gpu", "h100", "--for", "2h", "--no-persist")
    with ThreadPoolExecutor() as pool:
        assert all(
            "is running: 1 × h100" in done.stdout for done in pool.map(lambda _: user.ctl(*up), range(2))
        )
    user.ctl("extend", "--by", "30m")

    page.goto(f"{hub.url}/hub/home")
    page.wait_for_function("window._jupyterhub_page_loaded")
    assert "scratch workspace is lost" in question_of(page, "#stop")
    assert user.pod()["stage"] is None
    page.agrees = True
    question_of(page, "#stop")
    expect(page.locator("#stop")).to_be_hidden(timeout=A_START)
    wait_until(lambda: user.pod()["state"] == "stopped")

    # Where JupyterLab's own Restart leads.
    page.goto(f"{hub.url}/hub/spawn")
    expect(page.locator("#devpod-before")).to_contain_text(
        "1 × h100 · an empty scratch workspace · for 2h30m"
    )
    page.get_by_role("button", name="Restart").click()
    pod = wait_until(lambda: (seen := user.pod())["expires_at"] and seen)
    assert (pod["gpus"], pod["persist"], lease_minutes(pod)) == (1, False, 150)


def test_home_names_a_booking_before_deleting_it_and_a_cancelled_one_is_booked_again(hub, user, page):
    at = (datetime.now(UTC) + timedelta(days=2)).replace(microsecond=0)
    user.api.post("pods", json={"name": "class", "gpu": "h100:2", "at": at.isoformat()}).raise_for_status()
    page.goto(f"{hub.url}/hub/home")
    assert "It loses its booking for" in question_of(page, "#delete-class")
    assert "will lose its booking" in user.ctl("down", "class").stderr

    page.goto(f"{hub.url}/hub/devpod/")
    page.get_by_role("button", name="Book again").click()
    expect(page.locator("[data-pod=class]")).to_contain_text("Booked for")
    assert datetime.fromisoformat(user.pod("class")["queue"]["booked_for"]) == at


@pytest.mark.slow
def test_an_image_that_never_started_is_not_used_again_and_a_rerun_keeps_its_extension(user):
    assert user.ctl("up", "--image", "missing", check=False).returncode
    job = submit(user, "sleep 600", duration="1h", grace="1s")
    wait_until(lambda: read_job(user, job)["state"] == "running", 240)
    user.ctl("extend", job, "--by", "2h")
    assert user.api.post(f"jobs/{job}/rerun").json()["time_limit_seconds"] == 3 * 3600
    assert "The image missing did not start last time" in user.ctl("up").stderr
