"""The admin commands: what they ask first, which token they use, and other users' text."""

import json
import os
from urllib.parse import parse_qs

import pytest

from devpod_spawner.client import Client, DevPodError, formats
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests.admin import ListWork
from devpod_spawner.core.api.results import admin as admin_results
from devpod_spawner.core.api.results import usage as usage_results
from tests.client.scripted import DEVPODCTL, ME, NOON, ctl, in_turn, made, refusal, waiting
from tests.client.terminal import on_terminal

HOSTILE = "[red]x[/]\x1b]0;title\x07\x9b2J\u202e\r"
DONE = b"HTTP/1.1 204 No Content\r\nContent-Length: 0\r\n\r\n"


def work(owner="ada"):
    names = {"id": f"{owner}/default", "owner": owner, "name": "default", "nodes": [owner]}
    facts = {"kind": "pod", "state": "running", "gpu_type": "h100", "gpus": 2, "preemptible": False}
    return made(admin_results.Work, **names, **facts, started_at=NOON, may_manage=True)


def culled(*owners, dry_run=False, spared=()):
    pods = [work(owner) for owner in owners]
    return made(admin_results.Culled, pods=pods, gpus={"h100": 2 * len(pods)}, dry_run=dry_run, spared=spared)


def bar(**changes):
    return made(admin_results.Bar, **{"owner": "ada", "name": "n", "gpu_type": "h100", "gpus": 1} | changes)


def node(*seats, **changes):
    usual = {"name": "n1", "gpu_type": "h100", "gpus": 8, "in_service": True, "free": 1}
    return made(admin_results.NodeRow, **usual | changes, seats=seats)


@pytest.mark.parametrize(
    ("arguments", "route", "body"),
    [
        ("warn zoë/train", "users/zo%C3%AB/pods/train/warn", {}),
        ("stop j1", "jobs/j1/stop", {}),
        ("extend j1 --by 2h", "jobs/j1/extend", {"by": "2h"}),
        ("exempt ada/default --for 7d", "users/ada/pods/default/exempt", {"duration": "7d"}),
        ("exempt ada/default --end", "users/ada/pods/default/exempt", {"duration": None}),
        ("move ada/default front", "queue/w1/move", {"to": "front"}),
    ],
)
def test_each_action_carries_its_reason(signed_in, arguments, route, body):
    signed_in.routes |= {f"POST admin/{route}": DONE, "GET admin/queue": [waiting() | {"may_manage": True}]}
    done = ctl("admin", *arguments.split(), "--reason", "A deadline", "--json")
    assert signed_in.requests[-1].body == {"reason": "A deadline", **body}
    assert json.loads(done.stdout) == dict(zip(("action", "target"), arguments.split(), strict=False))


def test_a_bare_user_name_is_not_guessed_to_be_their_pod(signed_in):
    signed_in.routes["POST admin/jobs/ada/stop"] = refusal(404, "no_such_job")
    with pytest.raises(DevPodError, match="USER/POD"):
        Client().admin.stop("ada", reason="r")


def test_cull_previews_asks_and_stops_only_what_it_showed(signed_in):
    signed_in.routes["POST admin/cull"] = in_turn(
        culled("ada", "bob", dry_run=True), culled("ada", spared=["bob/default"])
    )
    code, shown = on_terminal([DEVPODCTL, "admin", "cull", "--idle-for", "20m"], typed="y\n \nA class\n")
    assert code == 0
    assert shown.index("bob/default") < shown.index("Stop 2 pods, freeing 4 × h100?")
    assert "Stopped 1 pod, freeing 2 × h100.\nSpared, as they woke or had gone: bob/default." in shown
    assert [request.body for request in signed_in.requests] == [
        {"idle_for": "20m", "dry_run": True},
        {"idle_for": "20m", "reason": "A class", "only": ["ada/default", "bob/default"]},
    ]


@pytest.mark.parametrize(
    ("arguments", "owners", "typed", "code"),
    [
        ("cull --reason r", ["ada"], "\n", 1),
        ("cull --reason r --yes --dry-run", ["ada"], "", 0),
        ("cull --reason r --yes", [], "", 0),
        ("cull --yes", ["ada"], "\x04", 130),
        ("offboard ada --reason r", [], "n\n", 1),
    ],
)
def test_nothing_is_stopped_without_a_yes(signed_in, arguments, owners, typed, code):
    signed_in.routes["POST admin/cull"] = culled(*owners, dry_run=True)
    assert on_terminal([DEVPODCTL, "admin", *arguments.split()], typed=typed)[0] == code
    assert [request.body for request in signed_in.requests if request.body != {"dry_run": True}] == []


def test_filters_reach_the_hub_and_a_short_list_says_so(signed_in):
    signed_in.routes["GET board/work"] = {"total": 5000, "items": [work()]}
    done = ctl(
        "board", "ls", "--sort", "left", "--gpu", "H100", "--kind", "pod", "--search", "a&b", "--limit", "1"
    )
    query = {name: values[0] for name, values in parse_qs(signed_in.requests[0].query).items()}
    assert ListWork(**query) == ListWork(
        sort="left", descending=False, gpu_type="h100", kind="pod", search="a&b", limit=1
    )
    assert "1 of 5,000" in done.stderr


def test_the_map_and_the_timeline_are_drawn_to_scale(signed_in):
    seats = [
        {"gpus": 2, "kind": "pod", "owner": "ada", "name": "default", "activity": "idle"},
        {"gpus": 3, "kind": "job", "owner": "bob", "name": "j1", "activity": "active"},
        {"gpus": 1, "kind": "foreign"},
    ]
    bars = [
        bar(kind="lease", start="2030-01-01T00:00Z", end="2030-01-01T15:00Z"),
        bar(kind="booking", start="2030-01-02T10:00Z", end="2030-01-09T00:00Z"),
        bar(kind="waiting"),
    ]
    signed_in.routes["GET admin/nodes"] = {"total": 1, "items": [node(*seats)]}
    signed_in.routes["GET admin/timeline"] = {"now": NOON, "total": 3, "bars": bars}
    assert "1/8   zz###x.-  ada/default (2), bob's j1 (3), not ours (1)" in ctl("admin", "nodes").stdout
    rows = ctl("admin", "timeline", "--hours", "24").stdout.splitlines()[1:]
    assert [row.split()[4] for row in rows] == ["###" + "." * 21, "." * 22 + "==", "?" * 24]


def test_a_sparkline_tells_unknown_from_idle():
    assert formats.sparkline([0, 0, None, None, None, 100, 20, 60], width=4) == "▁·█▄"
    assert formats.sparkline([]) == ""


@pytest.mark.parametrize(
    "command",
    [
        "notices",
        "admin ls",
        "admin nodes",
        "admin queue",
        "admin audit",
        "admin history",
        "admin cull --reason r",
    ],
)
def test_other_users_text_stays_text(signed_in, command):
    run = {"kind": "job", "name": "j", "gpus": 1, "preemptible": False, "started_at": NOON, "gpu_hours": 1}
    entry = {"id": 1, "at": NOON, "actor": HOSTILE, "action": "stop", "reason": HOSTILE * 9}
    signed_in.routes |= {
        "GET notices": [made(results.Notice, id=1, at=NOON, kind="admin", message=HOSTILE * 9)],
        "GET admin/work": {"total": 1, "items": [work(HOSTILE)]},
        "GET admin/nodes": {"total": 1, "items": [node({"gpus": 1, "kind": "pod", "owner": HOSTILE})]},
        "GET admin/queue": [waiting(kind="job", name=HOSTILE) | {"may_manage": True}],
        "GET admin/audit": [made(admin_results.AuditEntry, **entry)],
        "GET admin/history": [made(usage_results.Run, **run, charged_gpus=7, owner=HOSTILE)],
        "POST admin/cull": culled(HOSTILE, spared=[HOSTILE]),
    }
    environment = os.environ | {"NO_COLOR": "1"}
    code, shown = on_terminal([DEVPODCTL, *command.split()], columns=200, env=environment, typed="y\n")
    assert code == 0
    assert "[red]x[/]" in shown
    assert shown.replace("\n", "").isprintable()


def test_an_admin_login_is_kept_beside_the_usual_one_and_ends_with_it(hub):
    def token_of(route):
        return [request.headers["Authorization"].split()[1] for request in hub.seen(route)]

    code = {"device_code": "d", "user_code": "U", "verification_url": "/", "interval": 0, "expires_in": 60}
    hub.routes |= {
        "POST login": code,
        "POST login/token": in_turn(
            *({"state": "approved", "token": each} for each in ("usual", "old", "strong"))
        ),
        "GET me": ME,
        "GET pods": [],
        "GET admin/audit": in_turn([], refusal(403, "not_signed_in")),
        "DELETE token": DONE,
    }
    Client.login(hub.url)
    Client.login(hub.url, admin=True)
    client = Client.login(hub.url, admin=True)
    assert [request.body.get("admin") for request in hub.seen("POST login")] == [None, True, True]
    assert client.pods() == client.admin.audit() == []
    assert (token_of("GET pods"), token_of("GET admin/audit")) == (["usual"], ["strong"])
    with pytest.raises(DevPodError, match="login --admin"):
        client.admin.audit()
    with pytest.raises(DevPodError, match="did not accept"):
        Client(hub.url, "given").admin.audit()
    assert token_of("GET admin/audit")[-1] == "given"
    client.logout()
    assert token_of("DELETE token") == ["old", "strong", "usual"]

    hub.routes["POST login/token"] = in_turn(
        *({"state": "approved", "token": each} for each in ("dead", "new"))
    )
    Client.login(hub.url)
    hub.routes["GET me"] = in_turn(ME, refusal(403, "not_signed_in"))
    Client.login(hub.url, admin=True).pods()
    assert token_of("GET pods")[-1] == "new"
