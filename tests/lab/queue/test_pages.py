"""Waiting, booking, leases and idle warnings as a researcher meets them, in Chromium."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.support.jobs import read_job, submit
from tests.support.own_hub import extended_resource, own_hub
from tests.support.pages import failures_shown

A_START = 180_000
MARKUP = "<img src=x onerror=alert(1)>"
ZONE = ZoneInfo("Asia/Kathmandu")
A_PHONE = {"timezone_id": ZONE.key, "locale": "en-GB", "viewport": {"width": 375, "height": 700}}


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 2}) as resource, own_hub(sandbox) as hub:
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}},
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False),
            "leases": {"types": {"h100": {"default": "90m", "max": "3h", "job_default": "5h"}}},
            "queue": {"classes": {"deadline": {"priority": 10, "on_request": True}}},
            "quotas": {"default": {"gpus": 2}},
            # Warned after 4 s, and culled only when the tests are long over.
            "idle": {"after": "1h4s", "warning": "1h", "sample_every": "1s", "cpu_cores": 4},
        }
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.delete_grace_period = 1")
        yield hub


@pytest.fixture
def holder(hub_user):
    """Has both GPUs, with so little time left that the lease warning is due, and a pod that idles."""
    user = hub_user()
    user.api.post("pods", json={"gpu": "h100:2", "duration": "20m"}).raise_for_status()
    user.api.post("pods", json={"gpu": "cpu", "name": "notes"}).raise_for_status()
    return user


@pytest.fixture
def visit(hub, browser):
    """Signs in on a narrow screen. A script's error or an injected alert fails the test."""
    pages, faults = [], []

    def open_as(user):
        pages.append(page := hub.open_page(browser, user.name, **A_PHONE))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda box: box.accept() if box.type == "confirm" else faults.append(box.dismiss()))
        return page

    yield open_as
    for page in pages:
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.close()
    assert faults == []


def clock(time):
    return f"at {datetime.fromisoformat(time).astimezone(ZONE):%H:%M}"


def typed(time):
    return f"{time.astimezone(ZONE):%Y-%m-%dT%H:%M}"


def test_a_booking_is_made_in_the_browsers_zone_and_a_refusal_keeps_the_form(hub, hub_user, holder, visit):
    user, now = hub_user(), datetime.now(UTC).replace(second=0, microsecond=0)
    page = visit(user)
    page.goto(f"{hub.url}/hub/spawn")
    page.get_by_label("2 × H100").check()
    page.get_by_label("Stop after").fill("2h")
    forecast, booking = page.locator("#devpod-forecast"), page.get_by_label("Book for a later time")
    expect(page.get_by_role("heading", name="Start the pod default")).to_be_visible()
    booking.fill(typed(now - timedelta(days=1)))
    expect(forecast).to_contain_text("That time has passed")
    booking.fill(typed(now + timedelta(minutes=10)))
    slot = re.compile(r"The next free slot is to(day|morrow) at \d\d:\d\d\.")
    expect(forecast).to_contain_text(slot)
    page.get_by_role("button", name="Start", exact=True).click()
    expect(page.locator(".spawn-error-msg, #progress-message, [data-pod]").first).to_contain_text(slot)
    if not page.locator("#devpod-picker").count():  # the hub's form waits only a second for a verdict
        page.get_by_role("link", name=re.compile("Choose again|Pick GPUs")).click()
    expect(page.get_by_label("Stop after")).to_have_value("2h")
    expect(page.get_by_label("2 × H100")).to_be_checked()
    page.get_by_role("button", name="Use that time").click()
    expect(forecast).to_contain_text("It can be booked")

    later = now + timedelta(days=3)
    page.get_by_label("Book for a later time").fill(typed(later))
    page.get_by_role("button", name="Book this start").click()
    expect(page.get_by_role("heading", name="Your pod is booked")).to_be_visible()
    expect(page.locator(".devpod-queue-place")).to_contain_text(
        re.compile(f"Booked for .* {clock(later.isoformat())}")
    )
    assert datetime.fromisoformat(user.pod()["queue"]["booked_for"]) == later

    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("heading", name="Your pod is not running")).to_be_visible()
    assert user.api.get("queue").json() == []


def test_a_time_takes_the_offset_of_its_own_day_and_one_that_the_clocks_skip_is_refused(hub, browser):
    with browser.new_context(timezone_id="America/St_Johns") as profile:
        page = profile.new_page()
        page.goto(f"{hub.url}/hub/login")
        winter, summer, skipped = page.evaluate(
            """async (times) => {
                const { withOffset } = await import("./devpod/static/lib/times.js");
                return times.map((time) => {
                    try { return withOffset(time); } catch (error) { return error.message; }
                });
            }""",
            ["2027-01-12T09:00", "2027-07-12T09:00", "2027-03-14T02:30"],
        )
    assert (winter, summer) == ("2027-01-12T09:00-03:30", "2027-07-12T09:00-02:30")
    assert "skip that time" in skipped


def test_a_job_from_the_form_shows_its_turn_and_a_running_one_is_extended(hub, hub_user, holder, visit):
    user = hub_user()
    running = submit(user, "exec sleep 600", duration="10m", grace="1s")
    page = visit(user)
    page.goto(f"{hub.url}/hub/devpod/jobs/new")
    page.get_by_label("Command").fill("true")
    page.get_by_label("GPUs on each node").select_option(label="1 × H100 (will wait)")
    expect(page.get_by_label("Time limit")).to_have_attribute("placeholder", "5h")
    page.get_by_label("Priority").select_option("deadline")
    page.get_by_label("Preemptible").check()
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("#turn")).to_contain_text("Number 1 in the queue.")
    job_id = page.url.rpartition("/")[2]
    (waiting,) = user.api.get("queue").json()
    assert (waiting["id"], waiting["priority"], waiting["preemptible"]) == (job_id, "deadline", True)
    expect(page.locator("#facts")).to_contain_text(
        re.compile("Time limit5h.*Prioritydeadline.*PreemptibleYes")
    )
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#state")).to_have_text("cancelled")

    page.goto(f"{hub.url}/hub/devpod/jobs/{running}")
    expect(page.locator("#turn")).to_contain_text("It reaches its time limit", timeout=A_START)
    page.get_by_role("button", name="Extend").click()
    page.get_by_label("By how long").press("Enter")
    expect(page.locator("#turn")).to_be_empty()
    job = read_job(user, running)
    assert job["time_limit_seconds"] == 70 * 60
    expect(page.locator("#facts")).to_contain_text(clock(job["expires_at"]))


def test_gpus_pass_from_a_warned_pod_to_one_that_waited(hub, hub_user, holder, visit):
    dashboard = visit(holder)
    card = dashboard.locator("[data-pod=default]")
    expect(card).to_contain_text("Its lease ends")
    expect(card.locator(".badge").first).to_have_text("running", timeout=A_START)
    expect(dashboard.locator("#quotas")).to_contain_text("2 of 2")
    before = datetime.fromisoformat(holder.pod()["expires_at"])
    card.get_by_role("button", name="Extend").click()
    expect(dashboard.get_by_role("dialog")).to_contain_text("Up to 2h40m more.")
    dashboard.keyboard.type("5h\n")
    expect(dashboard.get_by_role("dialog").get_by_role("alert")).to_contain_text("3h")
    dashboard.get_by_label("By how long").fill("1h")
    dashboard.keyboard.press("Enter")
    expect(card).not_to_contain_text("Its lease ends")
    end = holder.pod()["expires_at"]
    assert datetime.fromisoformat(end) == before + timedelta(hours=1)
    expect(card).to_contain_text(clock(end))

    waiter = hub_user()
    page = visit(waiter)
    failures = failures_shown(page)
    page.goto(f"{hub.url}/hub/spawn")
    page.get_by_label(re.compile(r"2 × H100\s+will wait")).check()
    expect(page.get_by_label("Stop after")).to_have_attribute("placeholder", "1h30m")
    expect(page.locator("#devpod-forecast")).to_contain_text(
        "It would be number 1 in the queue. Starts likely"
    )
    page.get_by_role("button", name="Start when free").click()
    expect(page.locator(".devpod-queue-place")).to_contain_text("Number 1 in the queue.")
    expect(page.locator(".devpod-queue-place")).to_contain_text(
        f"by {clock(waiter.pod()['queue']['latest_start']).removeprefix('at ')} at the latest"
    )

    # No driver reports on these GPUs.
    expect(card.locator(".devpod-activity")).to_contain_text("activity unknown")
    idler = dashboard.locator("[data-pod=notes]")
    expect(idler).to_contain_text(
        re.compile("idle for .*This pod is idle, and will be stopped"), timeout=A_START
    )
    with dashboard.expect_response("**/pods/notes/keep") as kept:
        idler.get_by_role("button", name="Keep it").click()
    assert kept.value.json()["activity"]["stops_at"] is None

    stop = hub.user("admin").api.post(f"admin/users/{holder.name}/pods/default/stop", json={"reason": MARKUP})
    stop.raise_for_status()
    expect(dashboard.locator("#from-admins")).to_contain_text(MARKUP)
    dashboard.get_by_role("button", name="Dismiss").click()
    expect(dashboard.locator("#from-admins")).to_be_empty()
    expect(dashboard.locator("#notices")).to_contain_text(MARKUP)
    expect(card.get_by_role("button", name="Restart")).to_be_visible()

    # Where a JupyterLab tab that was left open ends up.
    dashboard.goto(f"{hub.url}/hub/user/{holder.name}/lab")
    expect(card).to_contain_text(MARKUP)
    card.get_by_role("button", name="Restart").click()
    expect(card).to_contain_text(re.compile(r"queued.*2 × h100.*Number 1 in the queue"))

    page.wait_for_url(f"{hub.url}/user/{waiter.name}/**", timeout=A_START)
    assert failures == []
