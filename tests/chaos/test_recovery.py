"""Faults at the very moments that a run meets only by chance. Each pod waits at a gate until it is let go."""

import json
from contextlib import suppress
from random import Random

import httpx
import pytest

from bench.chaos.lab import open_lab
from bench.chaos.users import Habits, User
from tests.support import wait_until

pytestmark = pytest.mark.slow

GATE = """
def gate(spawner, pod):
    pod.spec.scheduling_gates = [{"name": "example.com/gate"}]
    return pod
c.KubeSpawner.modify_pod_hook = gate
"""


@pytest.fixture(scope="module")
def lab(sandbox):
    with open_lab(sandbox, more_config=GATE) as opened:
        yield opened


@pytest.fixture
def user(lab, request):
    """With a pod whose start is held at a scheduling gate."""
    name = request.node.name.replace("_", "-")[5:25].strip("-")
    starting = User(name, Habits(), lab, Random(0))
    starting.start()
    wait_until(lambda: starting.pod()["reason"] == "gated", what="the pod to be made")
    return starting


def let_go(lab, pod):
    lab.hub.kubectl(
        "patch", "pod", pod["kubernetes_name"], "--patch", json.dumps({"spec": {"schedulingGates": None}})
    )


def is_usable(user):
    with suppress(httpx.HTTPError):
        pod = user.pod()
        assert pod["state"] in ("queued", "starting", "running"), pod
        return pod["state"] == "running" and user.api.get(user.url_of(pod)).status_code == 204


def has_stopped(user):
    with suppress(httpx.HTTPError):
        return user.pod()["state"] == "stopped"


def test_a_restart_of_the_hub_or_the_proxy_costs_no_start(lab, user):
    lab.hub.start()
    wait_until(lambda: user.pod()["reason"] == "gated", what="the start to go on")
    let_go(lab, user.pod())
    wait_until(lambda: is_usable(user), 120, "the pod")
    lab.hub.restart_proxy()
    wait_until(lambda: is_usable(user), what="its route")


def test_the_loss_of_the_hubs_database_costs_no_start_and_no_resize(lab, user):
    resized = User("resized", Habits("named"), lab, Random(0))
    resized.start()
    wait_until(lambda: resized.pod()["reason"] == "gated", what="the other pod to be made")
    let_go(lab, resized.pod())
    wait_until(lambda: is_usable(resized), 120, "the other pod")
    resized.api.post("pods/named/resize", json={"memory": "300Mi"}).raise_for_status()
    lab.relay.status = 429  # so that the hub serves before it has read the cluster
    lab.hub.crash()
    lab.database.lose_the_hubs()
    lab.lost_databases += 1
    lab.hub.start()
    too_early = resized.api.get("pods")
    lab.relay.status = None
    assert (too_early.status_code, too_early.json()["reason"]) == (503, "cluster_unavailable")
    wait_until(lambda: user.api.get("pods").is_success, 120, "the hub to read the cluster")
    assert user.pod()["reason"] == "gated"
    let_go(lab, user.pod())
    wait_until(lambda: is_usable(user), 120, "the pod")
    wait_until(lambda: resized.pod().get("memory_bytes") == 300 * 2**20, 120, "the resize")


def test_a_full_database_only_delays_a_start_and_a_stop(lab, user):
    pod, is_put_off = user.pod(), lab.from_now_in_the_log("will be stored later")
    with lab.database.full():
        let_go(lab, pod)
        wait_until(is_put_off, 120, "the hub to store the start")
        refused = user.api.post("pods", json={"name": "second"})
    assert (refused.status_code, refused.json()["reason"]) == (503, "database_unavailable")
    wait_until(lambda: is_usable(user), what="the pod")

    has_failed = lab.from_now_in_the_log("Unhandled error in poll callback")
    with lab.database.full():
        lab.hub.kubectl("delete", "pod", pod["kubernetes_name"], "--grace-period=1")
        wait_until(has_failed, what="the hub to store the stop")
    wait_until(lambda: has_stopped(user), what="the stop")
