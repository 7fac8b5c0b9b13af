"""No autoscaler may evict a pod of ours."""

import pytest

from devpod_spawner.core.hardware.catalog import build_catalog
from devpod_spawner.core.manifests.disk_copy import copy_pod_manifest, runner_from_settings
from devpod_spawner.core.manifests.doctor import PodShape, ProbePair, gpu_probe_manifest
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from devpod_spawner.core.objects import annotations_of
from tests.core.jobs.values import launch
from tests.core.pods import test_multi_node
from tests.core.pods.test_dev_pod_manifest import base, build
from tests.core.storage import test_copies
from tests.core.values import ADA, node, settings
from tests.helm.workloads import files_pod


def job_of_an_earlier_release():
    waiting = launch()
    waiting.template.pod["metadata"]["annotations"] = {}
    return job_manifest(waiting)["spec"]["template"]


def copy_pod():
    state = test_copies.copy_state(runner=runner_from_settings(base(), settings(), ADA, []))
    return copy_pod_manifest(test_copies.disk("clone"), state, settings())


def gpu_probe():
    [gpu] = build_catalog(settings(), [node()], []).values()
    return gpu_probe_manifest({"metadata": {"name": "devpod-doctor", "uid": "1"}}, settings(), {}, gpu)


PODS = {
    "dev pod": build,
    "dev pod's other node": lambda: test_multi_node.running()[1],
    "job": lambda: job_manifest(launch())["spec"]["template"],
    "job that waited through an upgrade": job_of_an_earlier_release,
    "files pod": lambda: files_pod("ada"),
    "copy": copy_pod,
    "GPU probe": gpu_probe,
    "network probe": lambda: ProbePair("c0ffee", settings(), PodShape()).listener(),
}


@pytest.mark.parametrize("kind", PODS)
def test_each_autoscaler_finds_the_annotation_that_it_reads(kind):
    annotations = annotations_of(PODS[kind]())
    assert annotations["karpenter.sh/do-not-disrupt"] == "true"
    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert "descheduler.alpha.kubernetes.io/prefer-no-eviction" in annotations
