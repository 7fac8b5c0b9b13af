"""Waiting, booking, limits and usage, as a user sees them."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from devpod_spawner.client import Client, DevPodError
from tests.client.scripted import (
    DEVPODCTL,
    NOON,
    ctl,
    gpu,
    in_turn,
    job,
    place,
    pod,
    queued_pod,
    refusal,
    waiting,
)
from tests.client.terminal import on_terminal

TOKYO = {"TZ": "Asia/Tokyo"}
BOOKED = place(position=None, booked_for=NOON)


def from_now(**span):
    return datetime.now(UTC) + timedelta(**span)


def test_a_likely_start_is_shown_with_the_latest(signed_in):
    times = {"likely_from": "05:10", "likely_until": "06:30", "latest_start": "16:00"}
    likely = place(**{name: f"2030-01-01T{time}:00Z" for name, time in times.items()})
    signed_in.routes["POST pods"] = queued_pod(queue=likely)
    signed_in.routes["GET pods/default"] = pod()
    said = "Starts likely 2030-01-01 14:10 to 15:30, by 2030-01-02 01:00 JST at the latest."
    assert said in ctl("up", env=TOKYO).stderr


def test_up_tells_each_new_place_once(signed_in):
    first = place(position=1, estimated_start=None)
    signed_in.routes["POST pods"] = queued_pod()
    signed_in.routes["GET pods/default"] = in_turn(
        queued_pod(message="One frees in 9s."), queued_pod(queue=first), pod(state="starting"), pod()
    )
    assert ctl("up", env=TOKYO).stderr.splitlines() == [
        "Waiting. Position 2 in the queue. Estimated start: 2030-01-01 21:00 JST. No h100 is free.",
        "Waiting. Position 1 in the queue. Estimated start: unknown. No h100 is free.",
        "Starting",
    ]


def test_ctrl_c_leaves_a_pod_waiting_and_says_how_to_cancel(signed_in):
    signed_in.routes["POST pods"] = queued_pod(name="train")
    signed_in.routes["GET pods/train"] = lambda request: process.send_signal(2) or b""
    process = subprocess.Popen(
        ["env", "--default-signal=INT", DEVPODCTL, "up", "train"], stderr=subprocess.PIPE, text=True
    )
    error = process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert "Pod train is still waiting" in error
    assert "To cancel it:    devpodctl down train" in error
    assert not signed_in.seen("DELETE pods/train")


def test_a_booking_is_sent_with_its_offset_and_returns_at_once(signed_in):
    signed_in.routes["POST pods"] = queued_pod(queue=BOOKED, reason="booked")
    shown = ctl("up", "--at", "2030-01-01 21:00", "--priority", "class", env=TOKYO).stdout
    assert "Booked for 2030-01-01 21:00 JST" in shown
    assert [request.body for request in signed_in.requests] == [
        {"name": "default", "at": "2030-01-01T21:00:00+09:00", "priority": "class"}
    ]


def test_a_booking_may_be_repeated_but_not_changed(signed_in):
    signed_in.routes |= {
        "POST pods": refusal(409, "pod_exists"),
        "GET pods/default": queued_pod(queue=BOOKED),
    }
    assert Client().up(at="2030-01-01 13:00+01:00").state == "queued"
    with pytest.raises(DevPodError, match=r"already waiting, for h100:2\. Booked for"):
        Client().up(at="2030-01-01 13:00Z")


def test_a_job_files_start_is_read_in_the_users_zone_and_flags_win(signed_in):
    signed_in.routes["POST jobs"] = job(state="queued", queue=BOOKED)
    file = "command: a\npreemptible: yes\nat: 2030-01-01 21:00:00\n"
    assert "Booked for" in ctl("run", "-f", "-", "--detach", "--no-preemptible", input=file, env=TOKYO).stderr
    body = signed_in.requests[-1].body
    assert (body["at"], body["preemptible"]) == ("2030-01-01T21:00:00+09:00", False)
    assert (
        "stdin, line 2: at: '1/2/30'" in ctl("run", "-f", "-", input="command: a\nat: 1/2/30", code=1).stderr
    )


@pytest.mark.parametrize("command", [["ssh"], ["cp", "a", ":"], ["open", "jupyter"], ["proxy", "devpod"]])
def test_connecting_to_a_waiting_pod_says_so(signed_in, command):
    signed_in.routes |= {"POST pods/default/ticket": refusal(409, "queued"), "GET pods/default": queued_pod()}
    error = ctl(*command, code=1).stderr
    assert "Pod default is waiting, and has not started. Position 2" in error
    assert "devpodctl down" in error


def test_connecting_to_a_culled_pod_says_why_it_stopped(signed_in):
    signed_in.routes["POST pods/default/ticket"] = refusal(409, "pod_stopped")
    signed_in.routes["GET pods/default"] = pod(state="stopped", reason="idle", message="It was idle for 1h.")
    assert "is stopped. It was idle for 1h. Start it" in ctl("proxy", "devpod", code=1).stderr


def test_extend_takes_a_job_where_no_pod_has_the_name(signed_in):
    signed_in.routes |= {
        "POST pods/j1/extend": refusal(404, "no_such_pod"),
        "GET jobs/j1": job(),
        "POST jobs/j1/extend": job(time_limit_seconds=9000),
        "POST pods/typo/extend": refusal(404, "no_such_pod", "You have no pod 'typo'."),
        "GET jobs/typo": refusal(404, "no_such_job"),
    }
    assert ctl("extend", "j1", "--by", "2h").stdout == "Extended job j1. Its limit is 2h30m.\n"
    assert signed_in.requests[-1].body == {"by": "2h"}
    assert "no pod 'typo'" in ctl("extend", "typo", "--by", "2h", code=1).stderr


@pytest.mark.parametrize("command", [["keep"], ["extend", "--by", "1h"]])
def test_in_a_pod_they_mean_that_pod(signed_in, command):
    signed_in.routes[f"POST pods/train/{command[0]}"] = pod(name="train")
    assert json.loads(ctl(*command, "--json", env={"DEVPOD_POD": "train"}).stdout)["name"] == "train"


def test_ls_on_a_small_terminal_shows_the_time_the_place_and_the_whole_reason(signed_in):
    idle = {
        "state": "idle",
        "detail": "",
        "idle_since": from_now(minutes=-52),
        "stops_at": from_now(minutes=8),
    }
    why = "It was stopped because no person and no compute had been seen in it for one whole hour."
    signed_in.routes["GET pods"] = [
        pod(activity=idle, expires_at=from_now(hours=3)),
        queued_pod(name="big", queue=place(held=True, estimated_start=None)),
        pod(name="blind", activity={"state": "unknown", "detail": "Its probe is silent."}),
        pod(name="old", state="stopped", message=why),
    ]
    _, shown = on_terminal([DEVPODCTL, "ls"], env=os.environ | {"NO_COLOR": "1"})
    words = " ".join(shown.split())
    assert "default running cpu 3h idle 52m, stops in 8m" in words
    assert "big queued h100:2 2, held unknown No h100 is free." in words
    assert why in words
    assert "blind running cpu unknown Its probe is silent." in words
    assert "devpodctl keep default" in words
    assert max(map(len, shown.splitlines())) <= 80


def test_jobs_and_queue_show_places_in_the_users_zone(signed_in):
    signed_in.routes["GET jobs"] = [
        job(expires_at=from_now(hours=3)),
        job(id="j2", state="queued", queue=place()),
    ]
    signed_in.routes["GET queue"] = [waiting(), waiting(kind="job", id="j3", name=None, nodes=2, **BOOKED)]
    jobs, queue = (" ".join(ctl(command, env=TOKYO).stdout.split()) for command in ("jobs", "queue"))
    assert "j1 running cpu 3h" in jobs
    assert "j2 queued cpu 2 2030-01-01 21:00 JST" in jobs
    assert "default pod h100:2 2 2030-01-01 21:00 JST 2h" in queue
    assert "j3 job 2 × h100:2 booked 2030-01-01 21:00 JST" in queue


def test_csv_is_the_hubs_own_except_on_a_terminal(signed_in):
    text = "name,reason\r\n\x1b[2Jzoë,'=1+1\r\n".encode()
    signed_in.routes["GET history"] = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(text), text)
    done = subprocess.run([DEVPODCTL, "history", "--csv", "--limit", "1"], capture_output=True, check=True)
    assert done.stdout == text
    assert b"There may be more" in done.stderr
    assert on_terminal([DEVPODCTL, "history", "--csv"])[1] == "name,reason\n\\x1b[2Jzoë,'=1+1\n"
    assert json.loads(ctl("history", "--csv", "--json", code=2).stdout)["reason"] == "bad_usage"


def test_a_hub_without_a_queue_still_serves_the_other_commands(signed_in):
    def without(answer, *names):
        return {name: value for name, value in answer.items() if name not in names}

    old_job = without(job(), "priority", "preemptible", "time_limit_seconds", "expires_at", "queue")
    signed_in.routes |= {
        "POST pods": without(pod(), "queue", "activity"),
        "POST jobs": old_job,
        "GET gpus": [gpu() | {"sizes": [without(gpu()["sizes"][0], "can_wait")]}],
        "GET queue": refusal(404, "not_found", "There is no such route. openapi.json lists them."),
    }
    client = Client()
    assert client.up().cells()["State"] == client.run(["true"]).cells()["State"] == "running"
    assert client.gpus()[0].sizes[0].can_wait is False
    assert [set(request.body) for request in signed_in.requests[:2]] == [
        {"name"},
        {"command", "idempotency_key"},
    ]
    with pytest.raises(DevPodError, match="older than this client"):
        client.queue()
