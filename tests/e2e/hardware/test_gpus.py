"""A start that cannot succeed says why and leaves nothing; a slow one says what it waits for."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from devpod_spawner.core.manifests.placement import timestamp
from tests.support import unique, wait_until
from tests.support.own_hub import advertise


def refusal(user, **body):
    answer = user.api.post("pods", json=body)
    assert answer.is_client_error, answer.text
    return "{reason}: {message}".format(**answer.json())


def failure(user, name="default"):
    wait_until(lambda: user.pod(name)["state"] != "starting", what="the start to fail")
    return "{state}, {reason}: {message}".format(**user.pod(name))


def gpu(user, name="h100"):
    return next(each for each in user.api.get("gpus").json() if each["name"] == name)


@contextmanager
def quota(lab, hard):
    name = unique("quota")
    lab.kubectl("create", "quota", name, f"--hard={hard}")
    try:
        wait_until(lambda: lab.kubectl("get", "quota", name, "--output=jsonpath={.status.used}"))
        yield name
    finally:
        lab.kubectl("delete", "quota", name)


def test_what_can_never_start_is_refused_and_leaves_nothing(lab, lab_user):
    user = lab_user()
    assert refusal(user, gpu="v100").endswith("The choices are: h100, b200, cpu.")
    assert "at most 4 × H100, so 8 cannot start" in refusal(user, gpu="h100:8")
    assert refusal(user, gpu="staff").startswith("gpu_type_not_allowed")
    assert lab.objects_of(user) == []


def test_an_image_that_is_not_there_fails_and_gives_its_gpus_back(sandbox, lab, lab_user):
    user = lab_user()
    assert user.api.post("pods", json={"gpu": "h100:4", "image": "missing"}).status_code == 202
    assert failure(user).startswith(
        f"failed, image_not_found: The image {sandbox.images.missing} was not found"
    )
    assert lab.objects_of(user, "pods") == []
    assert gpu(user)["free"] == 6


def test_a_quota_is_explained_whether_we_or_kubernetes_notice_it(lab, lab_user):
    user, resource = lab_user(), lab.resources["h100"]
    with quota(lab, f"requests.{resource}=1") as name:
        wait_until(lambda: gpu(user)["free"] == 1)
        said = refusal(user, gpu="h100:2")
        assert said.startswith(f"quota_exceeded: This needs 2 of {resource}, but the quota {name} allows 1 ")
    with quota(lab, "limits.memory=300Mi") as name:
        said = refusal(user, gpu="h100:1")
        assert said.startswith(
            f"quota_exceeded: This needs 384Mi of limits.memory, but the quota {name} allows 300Mi"
        )
    assert lab.objects_of(user) == []
    assert gpu(user)["free"] == 6


@pytest.mark.slow
def test_a_pod_waits_for_a_full_quota_that_only_kubernetes_can_judge(lab, lab_user):
    user = lab_user()
    with quota(lab, "limits.memory=500Mi"):
        assert user.api.post("pods", json={"gpu": "h100", "name": "first"}).json()["state"] == "starting"
        second = user.api.post("pods", json={"gpu": "h100"}).json()
        assert (second["state"], second["reason"]) == ("queued", "quota_exceeded")
    wait_until(lambda: user.pod()["state"] != "queued", what="the pod to start")
    assert user.pod()["state"] in ("starting", "running")


@pytest.mark.slow
def test_an_empty_pool_gets_a_pending_pod_and_the_autoscalers_answer(sandbox, lab, lab_user):
    user = lab_user()
    assert (gpu(user, "b200")["total"], gpu(user, "b200")["can_grow"]) == (0, True)
    for name in ("declined", "default"):
        assert user.api.post("pods", json={"gpu": "b200", "name": name}).status_code == 202
    assert user.api.post("pods", json={"gpu": "b200", "name": "third"}).json()["reason"] == "no_nodes"
    assert user.api.delete("pods/third").json()["state"] == "stopped"
    wait_until(lambda: "Waiting for the cluster to add a node" in user.pod()["message"])
    assert user.pod()["stage"] == "node"

    pod = json.loads(lab.kubectl("get", "pod", user.pod("declined")["kubernetes_name"], "--output=json"))
    identity = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": unique("declined")},
        "involvedObject": {"kind": "Pod", **identity},
        "reason": "NotTriggerScaleUp",
        "firstTimestamp": timestamp(datetime.now(UTC) - timedelta(minutes=1)),
        "message": "pod didn't trigger scale-up: 1 max node group size reached",
    }
    lab.kubectl("create", "--filename=-", "--validate=false", input=json.dumps(event))
    assert "cannot_grow: The cluster will not add a node: pod didn't trigger" in failure(user, "declined")

    advertise(sandbox, sandbox.nodes[0], lab.resources["b200"], 2)
    try:
        wait_until(lambda: user.pod()["state"] == "running", what="the pod to start on the new node")
    finally:
        advertise(sandbox, sandbox.nodes[0], lab.resources["b200"], None)


def test_a_pod_ends_on_time_unless_it_is_extended(lab, lab_user):
    user = lab_user()
    for name, choice in (("short", {"duration": "3s"}), ("extended", {}), ("endless", {"gpu": "cpu"})):
        assert user.api.post("pods", json={"gpu": "h100", "name": name} | choice).status_code == 202
    assert user.api.post("pods/endless/extend", json={"by": "1h"}).json()["reason"] == "no_time_limit"
    assert user.api.post("pods/extended/extend", json={"by": "soon"}).json()["reason"] == "bad_duration"
    wait_until(lambda: user.pod("extended")["state"] == "running")
    before = user.pod("extended")
    assert user.api.post("pods/extended/extend", json={"by": "41h"}).json()["reason"] == "lease_too_long"
    after = user.api.post("pods/extended/extend", json={"by": "40h"}).json()["expires_at"]
    assert (datetime.fromisoformat(after) - datetime.fromisoformat(before["expires_at"])) == timedelta(
        hours=40
    )
    wait_until(lambda: lab.run_in(before, "cat /etc/devpod/info/expires_at") == after, what="the pod to know")

    wait_until(lambda: user.pod("short")["state"] == "stopped")
    assert (user.pod("short")["reason"], user.pod("short")["message"]) == ("expired", "Its time was up.")
    assert user.api.post("pods/short/extend", json={"by": "1h"}).json()["reason"] == "pod_stopped"
    assert gpu(user)["free"] == 5
