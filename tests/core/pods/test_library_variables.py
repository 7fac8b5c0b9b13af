"""Threads, compilers' caches and vendors' settings, in dev pods and jobs."""

import json

import pytest

from devpod_spawner.core.hardware.catalog import build_catalog, choose_gpu
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from devpod_spawner.core.manifests.library_variables import keep_compiler_caches_local
from devpod_spawner.core.manifests.workload import Workload
from tests.core.jobs.values import launch
from tests.core.pods.test_dev_pod_manifest import base, build, env, main
from tests.core.values import ADA, node, settings

COMPILERS = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "VLLM_CACHE_ROOT")


def seen(pod):
    """By a program, where the image and the user set nothing."""
    variables = env(main(pod))
    return json.loads(variables["DEVPOD_DEFAULTS"]) | variables


def rank(**asked):
    return job_manifest(launch(**asked))["spec"]["template"]


def pod_on(present, given=None):
    catalog = build_catalog(settings(), [present], [])
    workload = Workload(settings(), ADA, choose_gpu(next(iter(catalog)), catalog, ()), "torch:1", [])
    return dev_pod_manifest(given or base(), workload, server="", ticket_key="", expires_at=None)


@pytest.mark.parametrize("gpu", ["h100", "h100:8"])
def test_a_process_gets_the_threads_of_one_gpus_share(gpu):
    assert seen(build(gpu))["OMP_NUM_THREADS"] == seen(rank(gpu=gpu))["OMP_NUM_THREADS"] == "10"


def test_work_without_gpus_gets_the_threads_of_its_limit_or_else_its_request():
    limited = base({"resources": {"requests": {"cpu": "50m"}, "limits": {"cpu": "4"}}})
    pods = (build(given=limited), rank(cpu_limit="6"), rank(cpu="3"), build())
    assert [seen(pod)["OMP_NUM_THREADS"] for pod in pods] == ["4", "6", "3", "1"]


def test_a_users_secret_can_still_set_a_pods_threads():
    assert "OMP_NUM_THREADS" not in env(main(build("h100")))


@pytest.mark.parametrize(("cache", "folder"), [(True, "/cache/"), (False, "/workspace/.cache/")])
def test_compiled_code_is_kept_apart_by_image(cache, folder):
    one, other = (seen(build(image=image, volumes={"cache": cache})) for image in ("a:1", "a:2"))
    for name in ("TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "VLLM_CACHE_ROOT"):
        assert one[name].startswith(folder)
        assert one[name] != other[name]


@pytest.mark.parametrize(
    ("asked", "folder"), [({}, "/cache/"), ({"nodes": 2}, "/tmp/"), ({"sweep": {"lr": ["1", "2"]}}, "/tmp/")]
)
def test_compiled_code_stays_on_the_node_where_several_would_write_it(asked, folder):
    variables = seen(rank(gpu="h100", command=["train", *["{{ lr }}"] * ("sweep" in asked)], **asked))
    assert all(variables[name].startswith(folder) for name in COMPILERS)
    assert variables["HF_HOME"] == "/cache/huggingface"


def test_a_cache_that_the_operator_chose_stays():
    pod = build(given=base({"env": [{"name": "TRITON_CACHE_DIR", "value": "/nvme"}]}))
    keep_compiler_caches_local(main(pod))
    assert seen(pod)["TRITON_CACHE_DIR"] == "/nvme"


def test_a_dev_pod_gets_amds_settings_as_a_job_does():
    pod = pod_on(node(gpus=0, labels={"amd.com/gpu.device-id": "74a1"}, allocatable={"amd.com/gpu": 8}))
    assert (seen(pod)["HSA_NO_SCRATCH_RECLAIM"], seen(pod)["MIOPEN_USER_DB_PATH"]) == ("1", "/tmp/miopen")


@pytest.mark.parametrize(("strategy", "mounts"), [("mps", 0), ("time-slicing", 1)])
@pytest.mark.parametrize("operators", [[], [{"name": "shm", "mountPath": "/dev/shm"}]])
def test_nothing_covers_the_shared_memory_of_mps(strategy, mounts, operators):
    labels = {"nvidia.com/gpu.product": "Tesla-T4-SHARED", "nvidia.com/gpu.sharing-strategy": strategy}
    pod = pod_on(node(labels=labels), base({"volumeMounts": operators}))
    assert [each["mountPath"] for each in main(pod)["volumeMounts"]].count("/dev/shm") == mounts
