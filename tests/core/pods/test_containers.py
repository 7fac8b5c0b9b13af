"""Pods with containers that someone else added, as Istio puts its proxy first."""

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.containers import (
    OUTLIVED,
    ignore_outliving,
    is_outlived,
    main_container,
    put_main_first,
    with_sidecar_first,
)
from devpod_spawner.core.pods.view import pod_facts
from tests.core.pods.test_dev_pod_manifest import base, build

PROXY = {"name": "istio-proxy", "image": "proxyv2:1", "resources": {"limits": {"memory": "1Gi"}}}


def meshed(kind, name, state, policy="Never", phase="Running"):
    statuses = [{"name": "istio-proxy", "state": {"running": {}}}, {"name": name, "state": state}]
    return {
        "metadata": {"name": "pod", "labels": {names.KIND: kind}},
        "spec": {"containers": [PROXY, {"name": name}], "restartPolicy": policy},
        "status": {"phase": phase, "containerStatuses": statuses},
    }


def test_a_pod_shows_its_users_image_and_size():
    pod = build("h100")
    pod["metadata"] |= {"uid": "1", "creationTimestamp": "2026-03-01T12:00:00Z"}
    alone = pod_facts(pod)
    pod["spec"]["containers"].insert(0, PROXY)
    assert pod_facts(pod) == alone


def test_a_container_that_a_hook_puts_first_is_not_taken_for_the_users():
    given = base()
    given["spec"]["containers"].insert(0, {"name": "job", "image": "the-operators:1"})
    put_main_first(given)
    pod = build(given=given)
    assert [each["image"] for each in pod["spec"]["containers"]] == ["torch:1", "the-operators:1", "sshd:1"]
    started = with_sidecar_first(pod)
    assert [each["name"] for each in started["spec"]["containers"]] == ["sshd", "notebook", "job"]
    assert main_container(started)["image"] == "torch:1"
    assert main_container(pod)["name"] == "notebook"


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (meshed("job", "job", {"terminated": {"exitCode": 3}}), True),
        (meshed("job", "job", {"running": {}}), False),
        (meshed("job", "job", {"terminated": {"exitCode": 3}}, phase="Failed"), False),
        (meshed("pod", "notebook", {"terminated": {"exitCode": 0}}, "OnFailure"), True),
        (meshed("pod", "notebook", {"terminated": {"exitCode": 137}}, "OnFailure"), False),
    ],
)
def test_a_pod_is_outlived_once_its_main_container_will_not_run_again(pod, expected):
    assert is_outlived(pod) == expected


@pytest.mark.parametrize(("code", "phase"), [(0, "Succeeded"), (137, "Failed")])
def test_the_deadline_that_ends_the_others_is_no_time_limit(code, phase):
    pod = meshed("copy", "copy", {"terminated": {"exitCode": code}}, phase="Failed")
    pod["metadata"]["annotations"] = {OUTLIVED: "true"}
    pod["spec"]["activeDeadlineSeconds"] = 1
    pod["status"]["reason"] = "DeadlineExceeded"
    ignore_outliving(pod)
    assert (pod["status"]["phase"], pod["status"].get("reason")) == (phase, None)
    assert "activeDeadlineSeconds" not in pod["spec"]
