"""Kubernetes objects and settings, as small as each test can have them."""

from collections import Counter
from datetime import UTC, datetime

from devpod_spawner.core import names
from devpod_spawner.core.hardware.catalog import SIDECAR_REQUESTS, choose_gpu
from devpod_spawner.core.hardware.demand import Demand
from devpod_spawner.core.objects import Load, Node
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.users.people import Person

GPU = "nvidia.com/gpu"
B200 = {"nvidia.com/gpu.product": "NVIDIA-B200"}
H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
ZONE = "topology.kubernetes.io/zone"
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
ADA = Person("gh1", "ada")
POOL = {"max_nodes": 2, "gpus_per_node": 8, "cpu_per_gpu": 10, "memory_per_gpu": "100Gi"}


def settings(**given):
    return Settings.model_validate({"ssh": {"image": "sshd:1"}, **given})


def node(name="node", gpus=8, labels=H100, *, ready=True, allocatable=(), **spec):
    return Node.read(
        {
            "metadata": {"name": name, "labels": labels},
            "spec": spec,
            "status": {
                "allocatable": {
                    "cpu": "96",
                    "memory": "1000Gi",
                    "pods": "110",
                    GPU: gpus,
                    **dict(allocatable),
                },
                "conditions": [{"type": "Ready", "status": str(ready)}],
            },
        }
    )


def load(on, gpus=0, *, daemon=False, **requests):
    return Load(on, Counter({GPU: gpus, "pods": 1, **requests}), daemon)


def demand(gpu, capacity, **rest):
    choice = choose_gpu(gpu, capacity.catalog, ())
    requests = choice.type.requests(choice.count) if choice else Counter(cpu=500)
    return Demand(choice, requests + Counter(SIDECAR_REQUESTS) + Counter(pods=1), **rest)


def claim(name, *, labels=(), annotations=(), mode="ReadWriteMany", phase="Bound", **metadata):
    return {
        "metadata": {"name": name, "labels": dict(labels), "annotations": dict(annotations), **metadata},
        "spec": {
            "accessModes": [mode],
            "resources": {"requests": {"storage": "10Gi"}},
            "volumeName": f"pv-{name}",
        },
        "status": {"phase": phase},
    }


def z2jh_home(name, user, server=None, **rest):
    annotations = {names.HUB_USER: user, **({names.HUB_SERVER: server} if server else {})}
    return claim(name, annotations=annotations, **{"labels": {"component": "singleuser-storage"}, **rest})


def in_zone(zone):
    return [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]
