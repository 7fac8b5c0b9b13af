"""Naming, awaiting and cancelling jobs, and durations in Python."""

import json
from datetime import timedelta

import pytest

from devpod_spawner.client import Client, DevPodError
from tests.client.scripted import NOON, ctl, job


def test_wait_takes_several_or_the_newest_and_can_give_up(signed_in):
    signed_in.routes |= {
        "GET jobs/a": job(id="a", state="succeeded"),
        "GET jobs/b": job(id="b", state="failed", exit_code=3),
        "GET jobs/c": job(id="c"),
        "GET jobs": [job(id="c")],
    }
    assert [each["id"] for each in json.loads(ctl("wait", "a", "b", "--json", code=3).stdout)] == ["a", "b"]
    assert "Job c is still running" in ctl("wait", "--timeout", "0.2s", code=124).stderr


def test_cancel_looks_all_up_first_and_begins_with_the_later_job(signed_in):
    for name, submitted_at in (("a", NOON), ("b", "2999-01-01T00:00:00Z")):
        signed_in.routes[f"GET jobs/{name}"] = job(id=name, submitted_at=submitted_at)
        signed_in.routes[f"POST jobs/{name}/cancel"] = job(id=name, state="cancelled")
    signed_in.routes["GET jobs/slip"] = 404, {"message": "No such job.", "reason": "no_such_job"}
    ctl("cancel", "a", "slip", code=1)
    ctl("cancel", "a", "b")
    assert [each.path.split("/")[-2] for each in signed_in.requests if each.route.startswith("POST")] == [
        "b",
        "a",
    ]


def test_a_jobs_details_have_its_request_its_commands_lines_and_its_stop(signed_in):
    signed_in.routes |= {
        "GET jobs/j1": job(command=["sh", "-c", "one\ntwo"], stage="stopping"),
        "GET jobs/j1/request": {"env": {"A": "b c"}, "workdir": "/data", "memory": "4Gi"},
    }
    lines = {" ".join(line.split()) for line in ctl("jobs", "j1").stdout.splitlines()}
    assert {"State Stopping", "two'", "Variables A='b c'", "Folder /data", "Memory 4Gi"} < lines


def test_trials_sort_by_a_result_with_those_that_lack_it_last(signed_in):
    losses = [{"loss": "NaN"}, {"loss": 2}, {}, {"loss": 0.5}]
    signed_in.routes["GET jobs/s/trials"] = [job(id=str(n), results=each) for n, each in enumerate(losses)]
    orders = ["".join(trial.id for trial in Client().trials("s", sort=by)) for by in ("loss", "max:loss")]
    assert orders == ["3102", "1302"]
    with pytest.raises(DevPodError, match="They have: loss"):
        Client().trials("s", sort="los")


def test_a_duration_may_be_a_timedelta_or_seconds(signed_in):
    signed_in.routes |= {"POST jobs": job(), "POST jobs/j1/extend": job()}
    Client().run("x", workdir="/data", duration=timedelta(hours=36), grace=90.5)
    assert [signed_in.requests[-1].body[key] for key in ("duration", "grace")] == ["1d12h", "1m31s"]
    Client().extend_job("j1", by=timedelta(minutes=5))
    assert signed_in.requests[-1].body == {"by": "5m"}
    for bad in (-1, True, float("nan")):
        with pytest.raises(DevPodError, match="not a duration"):
            Client().extend_job("j1", by=bad)
