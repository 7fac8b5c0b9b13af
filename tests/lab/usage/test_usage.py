"""Usage on a real cluster, across a crash of the hub."""

import csv
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support import unique, wait_until
from tests.support.jobs import finished, job_when, submit
from tests.support.own_hub import extended_resource, own_hub

SECOND = timedelta(seconds=1)


def read(user, path, /, **query):
    return user.api.get(path, params=query).raise_for_status().json()


def span(run):
    return datetime.fromisoformat(run["started_at"]), datetime.fromisoformat(run["ended_at"])


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, dict.fromkeys(sandbox.nodes, 8)) as resource, own_hub(sandbox) as hub:
        hub.group, leads = (f"{sandbox.github.organization}:{team}" for team in ("vision", "leads"))
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "128Mi"}},
            "volumes": dict.fromkeys(("workspace", "data", "cache", "outputs"), False),
            # A cost is then a number of GPU-seconds.
            "usage": {"prices": {"h100": 3600}},
            "quotas": {"default": {"weekly_gpu_hours": 500}},
        }
        role = {"name": "lead", "groups": [leads], "scopes": ["admin-ui", f"read:servers!group={hub.group}"]}
        hub.start(
            f"c.DevPod.update({settings})\n"
            f"c.JupyterHub.load_roles = [{role}]\n"
            "c.JupyterHub.tornado_settings = {'slow_spawn_timeout': 0}\n"
        )
        yield hub


@pytest.fixture(scope="module")
def users(sandbox, hub):
    def user(name, *teams):
        sandbox.github.set_teams(login := unique(name), list(teams))
        return hub.user(login)

    return SimpleNamespace(
        stays=user("stays"),
        ends=user("ends", "vision"),
        goes=user("goes", "vision"),
        lead=user("lead", "leads"),
    )


@pytest.fixture(scope="module")
def outage(hub, users):
    """While the hub is down, one pod runs on, one ends, one is deleted, and a job on two nodes finishes."""
    began = datetime.now(UTC).replace(microsecond=0)
    with_pods = (users.stays, users.ends, users.goes)
    for user in with_pods:
        user.api.post("pods", json={"gpu": "h100:2"}).raise_for_status()
    job = submit(users.stays, "until [ -e /tmp/go ]; do sleep 0.1; done", gpu="h100:1", nodes=2)
    job_when(users.stays, job, lambda job: job["state"] == "running", "its start")
    wait_until(lambda: all(user.pod()["state"] == "running" for user in with_pods), 120, "the pods")
    ending, going = (user.pod()["kubernetes_name"] for user in (users.ends, users.goes))

    def pods(*selector):
        return hub.kubectl("get", "pods", *selector, "--output=name").split()

    hub.crash()
    crashed = datetime.now(UTC).replace(microsecond=0)
    hub.kubectl("patch", "pod", ending, '--patch={"spec": {"activeDeadlineSeconds": 1}}')
    for rank in pods(f"--selector=devpod-spawner.io/job={job}"):
        hub.kubectl("exec", rank, "--", "touch", "/tmp/go")
    hub.kubectl("delete", "pod", going, "--grace-period=1")
    wait_until(lambda: len(pods("--field-selector=status.phase=Running")) == 1, what="the others to end")
    all_ended = datetime.now(UTC)
    hub.start()
    finished(users.stays, job)
    return SimpleNamespace(began=began, crashed=crashed, all_ended=all_ended, job=job)


def test_what_ended_while_the_hub_was_down_counts_until_it_ended_and_once(users, outage):
    (ended,), (deleted,) = read(users.ends, "history"), read(users.goes, "history")
    job, running = sorted(read(users.stays, "history"), key=lambda run: run["kind"])
    assert [(run["reason"], run["gpus"]) for run in (ended, deleted, job, running)] == [
        ("time_limit", 2),
        ("deleted", 2),
        ("completed", 2),
        (None, 2),
    ]
    for start, end in map(span, (ended, deleted, job)):
        assert outage.began <= start < outage.crashed <= end <= outage.all_ended

    start, end = span(deleted)
    assert read(users.goes, "usage", since=outage.began.isoformat())["cost"] == 2 * (end - start) / SECOND
    down = {"since": outage.all_ended.isoformat(), "until": (outage.all_ended + SECOND / 2).isoformat()}
    assert read(users.stays, "usage", **down)["cost"] == pytest.approx(1)
    assert read(users.ends, "usage", **down)["rows"] == []


def test_a_lead_reads_only_their_group_and_an_admin_everyone(hub, users, outage):
    lead, admin, since = users.lead, hub.user("admin"), outage.began.isoformat()
    members = {users.ends.name, users.goes.name}
    by_user, by_group = (read(lead, "admin/usage", by=by, since=since) for by in ("user", "group"))
    assert {row["user"] for row in by_user["rows"]} == members
    assert [(row["group"], row["cost"]) for row in by_group["rows"]] == [(hub.group, by_user["cost"])]
    assert {run["owner"] for run in read(lead, "admin/history")} == members
    assert lead.api.get("admin/history", params={"user": users.stays.name}).status_code == 404
    assert len(read(admin, "admin/history")) == 4
    assert len(read(admin, "admin/history", user=users.stays.name)) == 2
    assert admin.api.get("usage", params={"since": "2999-01-01T00:00Z"}).json()["reason"] == "bad_period"


def test_the_page_shows_hours_in_the_readers_zone_and_gives_csv(hub, users, outage, browser):
    (run,) = read(users.goes, "history")
    with closing(hub.open_page(browser, users.lead.name, timezone_id="Asia/Tokyo", locale="en-GB")) as page:
        page.goto(f"{hub.url}/hub/devpod/usage?period=days&from=2020-01-01&to=2999-01-01")
        expect(page.locator("#own")).to_have_text("You held no GPUs in this period.")
        expect(page.locator("#quotas")).to_contain_text("0 of 500")
        expect(page.locator("#everyone tbody tr")).to_have_count(2)
        page.get_by_label("Sum by").select_option("group")
        expect(page.locator("#everyone tbody")).to_contain_text(hub.group)
        with page.expect_download() as download:
            page.click("#everyone-csv")
        (row,) = csv.DictReader(download.value.path().read_text().splitlines())
        assert (row["since"], row["group"], row["currency"]) == ("2019-12-31T15:00:00Z", hub.group, "USD")

        page.get_by_label("Whose runs").select_option("all")
        page.get_by_label("Only this user").fill(users.goes.name)
        page.keyboard.press("Enter")
        expect(page.locator("#history tbody tr")).to_have_count(1)
        expect(page.locator("#history time")).to_contain_text(f"{span(run)[0] + timedelta(hours=9):%H:%M}")
