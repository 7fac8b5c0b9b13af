"""Culling from a preview, and offboarding, with real probes, sessions and jobs."""

import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from sandbox.accounts import sign_in
from tests.support import wait_until
from tests.support.gpu_load import set_load
from tests.support.own_hub import extended_resource, own_hub

CONFIG = """
c.DevPod.idle = {"mode": "report", "sample_every": "1s"}
c.DevPod.volumes = dict.fromkeys(("data", "cache", "outputs"), False)
"""
STUBBORN = "trap '' TERM HUP; echo ready; while :; do sleep 1; done"


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {sandbox.nodes[0]: 4}) as resource, own_hub(sandbox) as hub:
        h100 = {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}
        hub.start(f"{CONFIG}c.DevPod.gpu_types = { ({'h100': h100}) }")
        yield hub


@pytest.fixture(scope="module")
def admin(hub):
    return hub.user("admin")


@pytest.fixture
def with_idle_pods(hub):
    """Gives a function that signs in that many users, each with a running pod."""

    def start(count):
        users = [sign_in_user() for _ in range(count)]
        for user in users:
            post(user, "pods", gpu="h100")
        for user in users:
            wait_until(lambda user=user: user.pod()["state"] == "running", 240, "a pod to start")
            set_load(hub, user.pod(), 0)
        return users

    with hub.users() as sign_in_user:
        yield start


def post(user, path, **body):
    answer = user.api.post(path, json=body)
    assert answer.is_success, answer.text
    return answer.json()


def test_offboarding_ends_every_way_in_and_all_work_and_keeps_the_disks(hub, admin, with_idle_pods):
    (user,) = with_idle_pods(1)
    job = post(user, "jobs", command=["sh", "-c", STUBBORN], grace="10m")
    post(user, "pods", name="later", gpu="h100", at=(datetime.now(UTC) + timedelta(days=30)).isoformat())
    claims = {claim["metadata"]["uid"] for claim in hub.objects_of(user, "pvc")}
    ssh = ("ssh", "-F", user.ssh_config, "-o", "BatchMode=yes", "devpod", STUBBORN)
    with (
        closing(sign_in(hub.url, user.name)) as browser,
        subprocess.Popen(ssh, env=user.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as session,
    ):
        try:
            assert session.stdout.readline() == b"ready\n"
            wait_until(lambda: "ready" in user.api.get(f"jobs/{job['id']}/logs").text, 120, "the job")
            assert browser.get("api/devpod/v1/me").is_success

            done = post(admin, f"admin/users/{user.name}/offboard", reason="Left the lab.")

            assert [done[count] for count in ("tokens", "keys", "pods", "jobs")] == [2, 1, 2, 1]
            assert user.api.get("me").json()["reason"] == "not_signed_in"
            assert browser.get("api/devpod/v1/me").json()["reason"] == "not_signed_in"
            wait_until(
                lambda: not hub.objects_of(user, "pods"), 120, "the pods to go, well within their grace"
            )
            assert session.wait(60) == 255
        finally:
            session.kill()

    assert admin.api.get("admin/queue").json() == []
    assert claims
    assert {claim["metadata"]["uid"] for claim in hub.objects_of(user, "pvc")} == claims
    again = post(admin, f"admin/users/{user.name}/offboard", reason="To be sure.")
    assert (again["tokens"], again["keys"]) == (0, 0)

    admin.api.post(f"admin/users/{user.name}/unblock", json={"reason": "Back."}).raise_for_status()
    back = hub.user(user.name)
    ended = wait_until(lambda: (seen := back.api.get(f"jobs/{job['id']}").json())["finished_at"] and seen)
    assert (ended["state"], ended["message"]) == ("cancelled", "admin offboarded you: Left the lab.")
    entries = admin.api.get("admin/audit", params={"user": user.name}).json()
    assert [entry["reason"] for entry in entries] == ["Back.", "To be sure.", "Left the lab."]


def test_a_cull_stops_those_of_its_preview_that_have_not_woken(hub, admin, with_idle_pods):
    asleep, waking = with_idle_pods(2)
    ids = sorted(f"{user.name}/default" for user in (asleep, waking))

    def preview_of_both():
        preview = post(admin, "admin/cull", idle_for="5s", dry_run=True)
        return [pod["id"] for pod in preview["pods"]] == ids and preview

    assert wait_until(preview_of_both, 120, "both pods to idle")["gpus"] == {"h100": 2}
    set_load(hub, waking.pod(), 90)
    wait_until(lambda: waking.pod()["activity"]["state"] == "active", what="the pod to wake")

    culled = post(admin, "admin/cull", idle_for="5s", only=ids, reason="A deadline is near.")

    assert [pod["owner"] for pod in culled["pods"]] == [asleep.name]
    assert (culled["gpus"], culled["spared"]) == ({"h100": 1}, [f"{waking.name}/default"])
    stopped = wait_until(lambda: (pod := asleep.pod())["state"] == "stopped" and pod)
    assert (
        stopped["message"]
        == "admin stopped the pod default, as it was idle for 5s or more: A deadline is near."
    )
    assert asleep.api.get("notices").json()[0]["message"] == stopped["message"]
    assert waking.pod()["state"] == "running"
    newest = admin.api.get("admin/audit").json()[0]
    assert (newest["action"], newest["user"]) == ("cull", asleep.name)
