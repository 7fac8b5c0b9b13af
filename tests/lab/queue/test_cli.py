"""A user and an admin share one GPU, with devpodctl alone."""

import csv
import json
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.client.background import Background, answer_in_browser, as_on_a_new_laptop
from tests.support import wait_until
from tests.support.own_hub import extended_resource, own_hub

CONFIG = """
c.DevPod.gpu_types = {{"toy": {{"resource": "{resource}", "counts": [1]}}}}
c.DevPod.volumes = dict.fromkeys(("data", "cache", "outputs"), False)
c.DevPod.queue = {{"public": True}}
c.DevPod.quotas = {{"default": {{"waiting": 5}}}}
c.DevPod.usage = {{"prices": {{"toy": 2}}}}
"""


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 1}) as resource, own_hub(sandbox) as hub:
        hub.start(CONFIG.format(resource=resource))
        yield hub


def as_json(user, *arguments):
    return json.loads(user.ctl("--json", *arguments).stdout)


def test_waiting_booking_and_an_admins_hand(hub):
    ada, bob, admin = hub.user("ada"), hub.user("bob"), hub.user("admin")
    bob.env["TZ"] = "Asia/Tokyo"
    ada.up("toy", duration="1h")
    end = datetime.fromisoformat(as_json(ada, "extend", "--by", "1h")["expires_at"])

    with Background("devpodctl", "up", "--gpu", "toy", env=bob.env) as up:
        up.wait_for("Position 1 in the queue")
        assert up.interrupt() == 130
        assert "is still waiting" in up.output
        shown = re.search(r"Starts likely .+ to .+, by .*(\d\d:\d\d) JST at the latest", up.output)[1]
    assert shown in {f"{end.astimezone(UTC) + timedelta(hours=9, minutes=n):%H:%M}" for n in range(-1, 10)}
    assert "is waiting, and has not started" in bob.ctl("ssh", check=False).stderr

    day = (datetime.now(UTC) + timedelta(days=9)).date()
    nine = datetime(day.year, day.month, day.day, 9, tzinfo=ZoneInfo("Asia/Tokyo"))
    booking = ("--gpu", "toy", "--for", "2h", "--at", f"{day} 09:00")
    assert datetime.fromisoformat(as_json(bob, "up", "class", *booking)["queue"]["booked_for"]) == nine
    assert re.search(rf"{day} 11:0\d JST", bob.ctl("up", "clash", *booking, check=False).stderr)
    assert re.findall(r"^bob/(\w+)", ada.ctl("board", "queue").stdout, re.MULTILINE) == ["class", "default"]
    assert "is cancelled" in bob.ctl("down", "class").stdout

    assert re.search(r"ada/default +ada +toy:1", admin.ctl("admin", "ls").stdout)
    admin.ctl("admin", "stop", "ada/default", "--reason", "Bob has a deadline")
    assert "is running: 1 × toy" in bob.ctl("up").stdout
    wait_until(lambda: ada.pod()["state"] == "stopped", 60, "ada's pod to stop")
    assert "Bob has a deadline" in ada.ctl("ls").stdout
    assert "Bob has a deadline" in ada.ctl("notices").stdout
    assert as_json(ada, "usage")["limits"]["quotas"][0]["allowed"] == 5
    runs = csv.DictReader(admin.ctl("admin", "history", "--user", "ada", "--csv").stdout.splitlines())
    assert [run["reason"] for run in runs] == ["stopped_by_admin"]


def test_admin_commands_need_a_login_of_their_own(hub, browser):
    admin = as_on_a_new_laptop(hub.user("admin"))
    with closing(hub.open_page(browser, "admin")) as page:
        with Background("devpodctl", "login", hub.url, env=admin.env) as login:
            assert answer_in_browser(login, page, "#approve") == 0, login.output
        assert "devpodctl login --admin" in admin.ctl("admin", check=False).stderr
        with Background("devpodctl", "login", "--admin", env=admin.env) as login:
            assert answer_in_browser(login, page, "#approve") == 0, login.output
            assert "with admin rights for 8h" in login.output
    assert as_json(admin, "admin")["covers_everyone"]
