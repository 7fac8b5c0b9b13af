"""Jobs, pods and clusters as plain values."""

import json
from datetime import UTC, datetime, timedelta

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import choose_gpu
from devpod_spawner.core.launchers import BUILT_IN
from devpod_spawner.core.manifests.jobs.launch import JobLaunch
from devpod_spawner.core.manifests.jobs.template import job_template
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Node
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.disks import claim_manifest, plan_disks
from devpod_spawner.core.users.people import Person

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
ADA = Person("gh1", "ada", frozenset({"lab:vision"}))
GPU = "nvidia.com/gpu"
SERVER = {
    "metadata": {
        "name": "jupyter-ada",
        "labels": {
            "component": "singleuser-server",
            "hub.jupyter.org/network-access-hub": "true",
            "cost": "lab",
        },
    },
    "spec": {
        "containers": [
            {
                "name": "notebook",
                "image": "lab/torch:1",
                "ports": [{"containerPort": 8888}],
                "env": [
                    {"name": "JUPYTERHUB_API_TOKEN", "value": "hub-token"},
                    {"name": "LAB", "value": "vision"},
                ],
            },
            {"name": "never-ends", "image": "lab/agent:1"},
        ]
    },
}


def settings(**given):
    return Settings.model_validate({"ssh": {"image": "sshd:1"}, **given})


def gpu_node(name, gpus=8, *, resource=GPU, in_service=True, down_since=None):
    labels = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "amd.com/gpu.device-id": "74a1"}
    allocatable = {"cpu": 96_000, "memory": 2**40, "pods": 110, resource: gpus}
    return Node(name, labels, (), allocatable, in_service, None, down_since)


def launch(hub=None, *, claims=(), launcher=BUILT_IN["plain"], run=None, **asked):
    hub, request = hub or settings(), SubmitJob.model_validate({"command": ["python", "train.py"], **asked})
    nodes = [gpu_node("a"), gpu_node("b"), gpu_node("c", resource="amd.com/gpu")]
    gpu = choose_gpu(request.gpu, Capacity(hub, nodes, []).catalog, ADA.groups)
    disks = plan_disks(hub, ADA, "", {}, ())
    existing = {disk.claim: claim_manifest(disk, ADA) for disk in disks} | dict(claims)
    template = job_template(
        SERVER, Workload(hub, ADA, gpu, "lab/torch:1", disks), request, claims=existing, ticket_key="K"
    )
    return JobLaunch("bcdfghjkm", request, template, launcher, timedelta(minutes=20), **(run or {}))


def rank_pod(
    *, node="a", code=None, report=None, killed_for=None, status=None, spec=None, deleted=False, started=True
):
    """A rank's pod: running, or ended with `code` and the wrapper's `report`."""
    state = (
        {"running": {"startedAt": NOON.isoformat()}}
        if started
        else {"waiting": {"reason": "PodInitializing"}}
    )
    if code is not None:
        ended = {
            "exitCode": code,
            "startedAt": NOON.isoformat(),
            "finishedAt": NOON.isoformat(),
            "reason": killed_for,
        }
        state = {"terminated": ended | {"message": report if isinstance(report, str) else json.dumps(report)}}
    phase = "Running" if code is None else "Failed" if code else "Succeeded"
    return {
        "metadata": {"name": "pod", **({"deletionTimestamp": NOON.isoformat()} if deleted else {})},
        "spec": {
            "nodeName": node,
            "containers": [{"name": "job", "resources": {"limits": {"memory": "2Gi"}}}],
            **(spec or {}),
        },
        "status": {"phase": phase, "containerStatuses": [{"name": "job", "state": state}], **(status or {})},
    }
