"""Pods under LimitRanges, as the API server stores those. tests/lab/pods/test_namespace_limits.py has it judge."""

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.doctor.pod_security import judge_bounds
from devpod_spawner.core.hardware.catalog import build_catalog, choose_gpu
from devpod_spawner.core.jobs.overrides import apply_overrides
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.parts import hide_unrequested_gpus
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.pods.limit_ranges import Bounds, fit_pod, limited_by_quota
from tests.core.pods.test_dev_pod_manifest import base, env, main, mounted
from tests.core.values import ADA, GPU, node, settings

CATALOG = build_catalog(settings(), [node()], [])


def bounds(kind="Container", **rule):
    defaulted = {"default": rule["max"]} if kind == "Container" and "max" in rule else {}
    return Bounds.read([{"spec": {"limits": [{"type": kind, **defaulted, **rule}]}}])


def pod_under(given, gpu="h100:2"):
    workload = Workload(settings(), ADA, choose_gpu(gpu, CATALOG, ()), "torch:1", [], bounds=given)
    return dev_pod_manifest(base(), workload, server="", ticket_key="", expires_at=None)


def sizes(pod, resource):
    """The request and the limit of the user's container, then of the sidecar."""
    containers = (main(pod), pod["spec"]["containers"][-1])
    return [each["resources"][part].get(resource) for each in containers for part in ("requests", "limits")]


@pytest.mark.parametrize(
    ("given", "resource", "expected"),
    [
        (Bounds(), "cpu", ["21", None, "10m", None]),
        (Bounds.read([], ["cpu"]), "cpu", ["21", "21", "10m", "500m"]),
        (bounds(default={"cpu": "1"}), "cpu", ["21", "21", "10m", "500m"]),
        (bounds(max={"cpu": "64"}), "cpu", ["21", "64", "10m", "500m"]),
        (bounds(max={"cpu": "8"}), "cpu", ["8", "8", "10m", "500m"]),
        (bounds("Pod", max={"cpu": "8"}), "cpu", ["7500m", "7500m", "10m", "500m"]),
        (bounds(min={"memory": "256Mi"}), "memory", ["224Gi", "224Gi", "256Mi", "256Mi"]),
        (bounds(max={"cpu": "64"}, maxLimitRequestRatio={"cpu": "2"}), "cpu", ["21", "42", "250m", "500m"]),
        (bounds(max={"ephemeral-storage": "20Gi"}), "ephemeral-storage", ["0", "20Gi", "0", "1Gi"]),
        (bounds(max={GPU: "4"}), GPU, ["2", "2", "0", "0"]),
        (bounds("PersistentVolumeClaim", max={"storage": "1Ti"}), "storage", [None] * 4),
    ],
)
def test_each_container_gets_what_the_namespace_demands(given, resource, expected):
    pod = pod_under(given)
    assert sizes(pod, resource) == expected
    fit_pod(pod["spec"], given, "sshd:1")
    assert sizes(pod, resource) == expected


@pytest.mark.parametrize(("default", "limit"), [("100m", "1"), ("600m", "600m")])
def test_a_default_below_the_request_leaves_a_small_pod_one_core(default, limit):
    assert sizes(pod_under(bounds(default={"cpu": default}), "cpu"), "cpu")[:2] == ["500m", limit]


def test_the_strictest_of_several_holds():
    rules = [{"type": "Container", "min": {"cpu": n}, "max": {"cpu": n * 10}} for n in (2, 1, 3)]
    found = Bounds.read([{"spec": {"limits": rules}}])
    assert (found.least, found.most) == ({"cpu": 3000}, {"cpu": 10_000})


def test_a_quota_with_a_scope_counts_too():
    quota = {"spec": {"scopes": ["Terminating"], "hard": {"limits.cpu": "9", "requests.memory": "1Gi"}}}
    assert limited_by_quota(quota) == {"cpu"}


def test_a_share_that_is_cut_is_told_to_its_user_and_the_operator():
    given = bounds(max={"memory": "200Gi"})
    pod = pod_under(given)
    assert "holds this to 200 GiB of memory" in pod["metadata"]["annotations"][names.NOTICES]
    assert mounted(pod, "/dev/shm")["emptyDir"]["sizeLimit"] == "100Gi"
    assert names.NOTICES not in pod_under(given, "h100")["metadata"]["annotations"]
    (finding,) = judge_bounds(CATALOG, given)
    assert "h100:2" in finding.message
    assert "h100:1" not in finding.message


def test_what_a_job_asks_for_is_never_cut():
    given = bounds(max={"cpu": "8", "memory": "8Gi"})
    pod = pod_under(given)
    apply_overrides(pod["spec"], SubmitJob(command=["true"], cpu="9", memory="9Gi"), settings().jobs)
    fit_pod(pod["spec"], given, "sshd:1")
    assert (sizes(pod, "cpu")[:2], sizes(pod, "memory")[:2]) == (["9", "9"], ["9Gi", "9Gi"])


def test_a_count_of_no_gpus_still_hides_them():
    pod = pod_under(bounds(max={GPU: "4"}), "cpu")
    hide_unrequested_gpus(pod["spec"])
    assert env(main(pod))["NVIDIA_VISIBLE_DEVICES"] == "void"
