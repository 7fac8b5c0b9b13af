"""The queue, leases, bookings, quotas and preemption on a real hub, with short settings."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, timezone

import pytest

from devpod_spawner.core.containers import main_container
from tests.support import unique, wait_until
from tests.support.jobs import finished, has_said, job_when, log_of, read_job, submit
from tests.support.own_hub import extended_resource, own_hub

SMALL = {"cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}
TRAINS = "trap 'echo saved; exit 0' TERM; echo training; sleep 600 & wait"


@pytest.fixture(scope="module")
def hub(sandbox):
    """Four GPUs on one node."""
    with extended_resource(sandbox, {sandbox.nodes[1]: 4}) as resource, own_hub(sandbox) as hub:
        hub.resource = resource
        settings = {
            "gpu_types": {
                "toy": {"resource": resource, **SMALL},
                "sliced": {"resource": resource, "shared": True, **SMALL},
            },
            "images": {"small": sandbox.images.base, "missing": sandbox.images.missing},
            "volumes": dict.fromkeys(("data", "cache"), False),
            "leases": {"leeway": "1s"},
            "queue": {"hold_after": "3s", "classes": {"urgent": {"priority": 1, "on_request": True}}},
            "quotas": {
                "users": {"capped": {"gpus": 2, "pod_gpus": 1, "waiting": 1, "weekly_gpu_hours": 100}}
            },
            "idle": {"mode": "off"},
        }
        hub.start(
            f"c.DevPod.update({settings})\n"
            "c.Spawner.consecutive_failure_limit = 5\n"
            "c.JupyterHub.tornado_settings = {'slow_spawn_timeout': 0}\n"
        )
        yield hub


@pytest.fixture(scope="module")
def everyone(hub):
    return [hub.user(name) for name in ("ada", "bob", "cy", "capped")]


@pytest.fixture
def users(everyone):
    yield everyone
    for user in reversed(everyone):
        user.clean_up()


def ask(user, gpu, name="default", **body):
    return user.api.post("pods", json={"gpu": gpu, "name": name, **body}).json()


def when(user, state, name="default"):
    return wait_until(lambda: (pod := user.pod(name))["state"] == state and pod, 120, f"{name} to be {state}")


def moment(text):
    return datetime.fromisoformat(text)


def notices(user):
    return [notice["kind"] for notice in user.api.get("notices").json()]


@contextmanager
def foreign_pod(sandbox, hub, gpus):
    container = {"name": "c", "image": sandbox.images.pause, "resources": {"limits": {hub.resource: gpus}}}
    metadata = {"name": unique("foreign"), "namespace": "default"}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    sandbox.kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    try:
        yield
    finally:
        sandbox.kubectl("delete", "pod", metadata["name"], "--namespace=default", "--wait=false")


@pytest.mark.slow
def test_foreign_pods_count_fifty_at_once_admit_one_and_waiting_never_stops_the_hub(sandbox, hub, users):
    ada, bob, cy, _ = users
    with foreign_pod(sandbox, hub, 3):
        wait_until(lambda: ada.api.get("gpus").json()[0]["free"] == 1, what="the foreign pod to count")
        sizes = ada.api.get("gpus").json()[0]["sizes"]
        assert [(size["fits"], size["can_wait"]) for size in sizes] == [(True, False), *[(False, True)] * 2]
        tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
        assert "No free slot is in sight" in ask(cy, "toy:2", at=tomorrow)["message"]

        def request(number):
            user = (ada, bob)[number % 2]
            if number % 3:
                return ask(user, "toy", f"p{number}")["state"]
            return user.api.post("jobs", json={"gpu": "toy", "command": ["sleep", "600"]}).json()["state"]

        with ThreadPoolExecutor(50) as pool:
            states = list(pool.map(request, range(50)))
        assert states.count("queued") == 49
        wait_until(lambda: hub.objects_of(ada, "pods") + hub.objects_of(bob, "pods"), what="the one pod")
        assert len(hub.objects_of(ada, "pods") + hub.objects_of(bob, "pods")) == 1
        positions = [each["position"] for user in (ada, bob) for each in user.api.get("queue").json()]
        assert sorted(positions) == list(range(1, 50))

        large = ask(cy, "toy:2")
        assert (large["state"], large["queue"]["estimated_start"]) == ("queued", None)
        assert "not ours" in large["message"]
        cancelled = cy.api.delete("pods/default").json()
        assert (cancelled["state"], cancelled["reason"], cy.api.get("queue").json()) == (
            "stopped",
            "cancelled",
            [],
        )
        for user in (ada, bob):
            for each in user.api.get("queue").json():
                route = (
                    ("DELETE", f"pods/{each['name']}")
                    if each["kind"] == "pod"
                    else ("POST", f"jobs/{each['id']}/cancel")
                )
                user.api.request(*route).raise_for_status()


def test_a_waiting_pod_keeps_its_held_start_through_a_crash_and_starts_by_itself(hub, users):
    ada, bob, cy, _ = users
    running = submit(ada, TRAINS, gpu="toy:2", duration="1h")
    its_pods = ("get", "pods", f"--selector=devpod-spawner.io/job={running}", "--output=name")
    wait_until(lambda: hub.kubectl(*its_pods), what="a pod to extend")
    limit = moment(ada.api.post(f"jobs/{running}/extend", json={"by": "1h"}).json()["expires_at"])
    assert read_job(ada, running)["time_limit_seconds"] == 7200

    forecast = bob.api.get("queue/forecast", params={"gpu": "toy:4"}).json()
    waiting = ask(bob, "toy:4", duration="3h")
    assert (waiting["state"], waiting["reason"], waiting["queue"]["position"]) == (
        "queued",
        "no_free_gpus",
        1,
    )
    assert forecast["estimated_start"] == waiting["queue"]["estimated_start"]
    assert timedelta() <= moment(forecast["estimated_start"]) - limit <= timedelta(minutes=5)
    assert ask(bob, "toy:1")["reason"] == "pod_exists"
    wait_until(lambda: bob.pod()["queue"]["held"], what="the start to be held")
    assert ada.api.post(f"jobs/{running}/extend", json={"by": "1m"}).json()["reason"] == "would_delay"

    # Two GPUs are free, but not for this long, by whichever way it is asked for.
    hub.hub_api(cy, "POST", "users/cy/server", json={"gpu": "toy:1", "priority": "urgent"})
    when(cy, "queued")
    jumper = wait_until(lambda: (pod := cy.pod())["queue"]["position"] and pod, what="its place")
    assert (jumper["reason"], jumper["queue"]["position"]) == ("waiting_in_line", 2)
    assert finished(cy, submit(cy, "true", gpu="toy:1", duration="10m"))["state"] == "succeeded"

    hub.start()
    wait_until(lambda: bob.pod()["queue"]["held"], what="the first plan")
    place = bob.pod()["queue"]
    # The likely start is counted from the present, so it moves with the clock.
    likely = {key: place[key] for key in ("likely_start", "likely_from", "likely_until")}
    assert place == waiting["queue"] | {"held": True} | likely
    assert moment(place["likely_from"]) <= moment(place["likely_until"]) <= moment(place["latest_start"])
    freed_at = datetime.now(UTC).replace(microsecond=0)
    ada.api.post(f"jobs/{running}/cancel")
    started = when(bob, "running")
    assert freed_at <= moment(started["expires_at"]) - timedelta(hours=3) <= moment(started["started_at"])
    wait_until(lambda: "started" in notices(bob), what="the notice")

    bob.api.delete("pods/default").raise_for_status()
    when(bob, "stopped")
    started = when(cy, "running")

    # As after a reboot of its node. Its kubelet still counts its GPU, and would reject a pod that waited for that.
    failed = {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no devices"}}
    patch = ("--subresource=status", "--type=merge", f"--patch={json.dumps(failed)}")

    def has_ended():
        # Its kubelet knows nothing of this, and writes the true status back whenever it has news.
        hub.kubectl("patch", "pod", started["kubernetes_name"], *patch, check=False)
        return cy.pod()["state"] != "running"

    wait_until(has_ended, 120, "the hub to see the failure")
    assert "UnexpectedAdmissionError" in when(cy, "stopped")["message"]
    wait_until(lambda: not hub.objects_of(cy, "pods"), what="the failed pod to be cleared away")
    assert cy.up("toy:4")["gpus"] == 4


def test_the_list_the_forecast_a_dry_run_and_a_start_agree_on_booked_gpus(users):
    ada, bob, *_ = users
    wait_until(lambda: bob.api.get("gpus").json()[0]["sizes"][-1]["fits"], what="all the GPUs")
    soon = (datetime.now(UTC) + timedelta(hours=2)).isoformat()
    assert ask(ada, "toy:4", at=soon)["reason"] == "booked"
    offer = bob.api.get("gpus").json()[0]
    assert (offer["free"], {(size["fits"], size["can_wait"]) for size in offer["sizes"]}) == (
        4,
        {(False, True)},
    )
    why = offer["sizes"][0]["why_not"]
    assert bob.api.get("queue/forecast", params={"gpu": "toy:1"}).json()["message"] == why
    assert bob.api.get("queue/forecast", params={"gpu": "toy:1", "duration": "1h"}).json()["starts_now"]
    job = {"gpu": "toy:1", "command": ["true"], "dry_run": True}
    assert why in bob.api.post("jobs", json=job).json()["warnings"]
    assert ask(bob, "toy:1")["message"] == why


def test_a_booking_lends_its_gpus_and_a_preemptible_job_makes_way(users):
    ada, bob, cy, capped = users
    zone = timezone(timedelta(hours=5, minutes=30))
    spare = submit(capped, TRAINS, gpu="toy:4", preemptible=True, grace="5s")
    has_said(capped, spare, "training")

    # Far ahead, since a booking that begins between two of these requests can move the free slot.
    later = datetime.now(zone).replace(microsecond=0) + timedelta(hours=3)
    assert ask(ada, "toy:4", "later", at=later.isoformat(), duration="1h")["reason"] == "booked"
    clash = ask(bob, "toy:1", at=(later + timedelta(minutes=30)).isoformat())
    free = moment(clash["message"].removesuffix(".").rpartition("slot is ")[2])
    assert (clash["reason"], free.utcoffset()) == ("cannot_book", timedelta(0))
    assert ask(bob, "toy:1", at=free.isoformat())["reason"] == "booked"

    at = datetime.now(zone).replace(microsecond=0) + timedelta(seconds=8)
    booked = ask(ada, "toy:4", at=at.isoformat(), duration="1h")
    assert (booked["reason"], moment(booked["queue"]["booked_for"])) == ("booked", at)
    too_long = submit(cy, "true", gpu="toy:1", duration="10m")
    assert read_job(cy, too_long)["state"] == "queued"

    started = when(ada, "running")
    assert moment(started["started_at"]) >= at
    again = job_when(capped, spare, lambda job: job["state"] == "queued", "waiting again")
    assert ([each["reason"] for each in again["attempts"]], log_of(capped, spare)) == (
        ["preempted"],
        "training\nsaved\n",
    )
    wait_until(lambda: "preempted" in notices(capped), what="the notice")
    ada.down()
    has_said(capped, spare, "training", 2)


def test_quotas_refuse_or_delay_and_say_why(users):
    *_, capped = users
    never = ask(capped, "toy:2")
    assert (never["reason"], never["message"][:46]) == (
        "over_quota",
        "Your quota allows 1 GPU at once in dev pods, w",
    )
    costly = capped.api.post("jobs", json={"gpu": "toy:2", "duration": "3d", "command": ["true"]}).json()
    assert "allows 100 GPU-hours a week" in costly["message"]
    running = submit(capped, TRAINS, gpu="toy:2", duration="2h")
    waiting = ask(capped, "toy:1", image="missing")
    assert waiting["reason"] == "user_quota"
    assert waiting["message"].startswith("Your quota allows 2 GPUs at once, with 2 in use, and this needs 1.")
    assert ask(capped, "toy:1", "second")["reason"] == "too_many_waiting"
    used = {each["limit"]: each["used"] for each in capped.api.get("limits").json()["quotas"]}
    assert (used["gpus"], used["pod_gpus"], used["waiting"]) == (2, 0, 1)

    capped.api.post(f"jobs/{running}/cancel")
    assert when(capped, "failed")["reason"] == "image_not_found"
    wait_until(lambda: "start_failed" in notices(capped), what="the notice")


def test_two_of_a_shared_gpu_are_refused_by_every_way_in(hub, users):
    ada = users[0]
    answers = (
        ask(ada, "sliced:2"),
        ask(ada, "sliced:2", at=(datetime.now(UTC) + timedelta(days=1)).isoformat()),
        ada.api.post("jobs", json={"gpu": "sliced:2", "command": ["true"]}).json(),
        ada.api.get("queue/forecast", params={"gpu": "sliced:2"}).json(),
    )
    assert {answer["reason"] for answer in answers} == {"shared_gpu_count"}
    hub.hub_api(ada, "POST", "users/ada/server", json={"gpu": "sliced:2"})
    wait_until(lambda: ada.pod()["reason"] == "shared_gpu_count", what="the hub's own API to be refused")
    pod = ask(ada, "sliced:1", dry_run=True)["manifests"][-1]
    assert main_container(pod)["resources"]["limits"][hub.resource] == "1"


@pytest.mark.slow
def test_with_the_hub_down_pods_and_jobs_still_end_and_say_why(hub, users):
    ada = users[0]
    job = submit(ada, TRAINS, gpu="toy:1", duration="15s")
    pod = ada.up("toy:1", duration="15s")
    has_said(ada, job, "training")
    hub.crash()

    def phases():
        return {each["status"]["phase"] for each in hub.objects_of(ada, "pods")}

    try:
        assert moment(pod["expires_at"]) > datetime.now(UTC)
        wait_until(lambda: "Running" not in phases(), what="them to end themselves")
        assert moment(pod["expires_at"]) <= datetime.now(UTC)
    finally:
        hub.start()
    assert when(ada, "stopped")["reason"] == "expired"
    assert finished(ada, job)["reason"] == "time_limit"
    assert log_of(ada, job).startswith("training\nsaved\n")
