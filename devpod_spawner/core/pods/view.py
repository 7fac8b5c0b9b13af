"""What a dev pod's Kubernetes object tells its owner."""

import json
from typing import Any

from devpod_spawner.core import names
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.objects import Obj, amounts, annotations_of, is_terminating, labels_of, name_of
from devpod_spawner.core.pods.diagnosis import main_status, restart_notice
from devpod_spawner.core.queue.allocations import expiry_of
from devpod_spawner.core.queue.scheduling_gates import began_at
from devpod_spawner.core.storage.choice import workspace_facts, workspace_of_pod


def notices_of(pod: Obj) -> list[str]:
    return [*json.loads(annotations_of(pod).get(names.NOTICES, "[]")), *filter(None, [restart_notice(pod)])]


def takes_ssh(pod: Obj) -> bool:
    """Whether SSH works, as it does once the user's container runs. It never does in a plain KubeSpawner pod."""
    running = "running" in main_status(pod).get("state", {}) and "podIP" in pod["status"]
    return running and names.KIND in labels_of(pod) and not is_terminating(pod)


def size_facts(pod: Obj) -> dict[str, Any]:
    labels, main = labels_of(pod), main_container(pod)
    requests, limits = (amounts(main.get("resources", {}).get(part)) for part in ("requests", "limits"))
    return {
        "gpu_type": labels.get(names.GPU_TYPE),
        "gpus": int(labels.get(names.GPUS, 0)),
        "cpu": requests["cpu"] / 1000 or None,
        "memory_bytes": limits["memory"] or None,
    }


def pod_facts(pod: Obj) -> dict[str, Any]:
    """The fields of the API's pod that its Kubernetes object gives."""
    return {
        **size_facts(pod),
        "profiling": names.PROFILING in labels_of(pod),
        "image": main_container(pod)["image"],
        "node": pod["spec"].get("nodeName"),
        "kubernetes_name": name_of(pod),
        "started_at": began_at(pod),
        "expires_at": expiry_of(pod),
        "restarts": main_status(pod).get("restartCount", 0),
        "notices": notices_of(pod),
        "ssh_ready": takes_ssh(pod),
        **workspace_facts(workspace_of_pod(pod)),
    }
