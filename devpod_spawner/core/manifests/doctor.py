"""The probe pods of `devpodctl doctor --deep`, and the small confined pod of its dry runs."""

import copy
from collections.abc import Iterable

from devpod_spawner.core import names
from devpod_spawner.core.hardware.architectures import hold_to
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.manifests.parts import (
    RUN_ONCE,
    helper_pod,
    hide_unrequested_gpus,
    owner_reference,
    tolerate,
)
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.devpod import Settings

KIND = "probe"
ANCHOR = "devpod-doctor"
CONTAINER = "probe"
LIFE_SECONDS = 240

_FROM_THE_OPERATOR = ("affinity", "imagePullSecrets", "nodeSelector", "schedulerName", "tolerations")


def anchor_manifest(settings: Settings) -> Obj:
    """A Job that runs no pod and owns the GPU probes. They go with it at its deadline, even if the hub is down."""
    spec = {
        "parallelism": 0,
        "activeDeadlineSeconds": LIFE_SECONDS,
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": probe_spec(settings, {}, ["true"])},
    }
    metadata = {"name": ANCHOR, "labels": {**names.MANAGED_BY, names.KIND: KIND}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def gpu_probe_manifest(anchor: Obj, settings: Settings, base_spec: Obj, gpu: GpuType) -> Obj:
    spec = probe_spec(settings, base_spec, ["devpod-agent", "doctor", "gpus"])
    for amounts in spec["containers"][0]["resources"].values():
        amounts[gpu.resource] = "1"
    _take_users_ids(spec, base_spec)
    tolerate(spec, gpu.tolerations)
    spec["nodeSelector"] = {**spec.get("nodeSelector", {}), **gpu.settings.node_selector}
    if gpu.runtime_class:
        spec["runtimeClassName"] = gpu.runtime_class
    hide_unrequested_gpus(spec)
    # With its kind, its GPU counts as taken before the scheduler has bound it.
    return helper_pod(KIND, {"name": _pod_name(anchor, gpu.name), **owner_reference("Job", anchor)}, spec)


def _take_users_ids(spec: Obj, base_spec: Obj) -> None:
    """Run the probe under users' ids, which decide who may open a GPU's device files."""
    main: Obj = next(iter(base_spec.get("containers", ())), {})
    users = base_spec.get("securityContext", {}) | main.get("securityContext", {})
    spec["securityContext"] |= {key: users[key] for key in ("fsGroup", "supplementalGroups") if key in users}
    probe = spec["containers"][0]["securityContext"]
    probe |= {key: users[key] for key in ("runAsUser", "runAsGroup") if key in users}
    probe["runAsNonRoot"] = probe["runAsUser"] != 0


def pod_names(anchor: Obj, gpu_types: Iterable[str]) -> list[str]:
    return [_pod_name(anchor, gpu_type) for gpu_type in gpu_types]


def _pod_name(anchor: Obj, gpu_type: str) -> str:
    return f"{ANCHOR}-{names.digest(anchor['metadata']['uid'])[:6]}-gpu-{names.digest(gpu_type)[:8]}"


def probe_spec(settings: Settings, base_spec: Obj, command: list[str]) -> Obj:
    """A confined pod that may go where the operator lets dev pods go."""
    spec = confined_spec(settings.ssh.image, command) | {
        field: copy.deepcopy(base_spec[field]) for field in _FROM_THE_OPERATOR if base_spec.get(field)
    }
    hold_to(spec, settings.ssh.architectures)
    return spec


def confined_spec(image: str, command: list[str]) -> Obj:
    """A small pod that meets Pod Security `restricted`."""
    container = {
        "name": CONTAINER,
        "image": image,
        "command": command,
        # A ResourceQuota on limits refuses a pod that has none.
        "resources": {
            "requests": {"cpu": "10m", "memory": "48Mi"},
            "limits": {"cpu": "1", "memory": "256Mi"},
        },
        "securityContext": {
            "runAsUser": 1000,
            "runAsGroup": 100,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "containers": [container],
        "initContainers": [],
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        **RUN_ONCE,
        "terminationGracePeriodSeconds": 1,
    }
