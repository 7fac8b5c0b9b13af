"""A pod's own container among those that hooks and admission webhooks add, before it or after."""

from devpod_spawner.core import names
from devpod_spawner.core.objects import (
    Obj,
    annotations_of,
    container_status,
    has_ended,
    labels_of,
    termination_of,
)

# Marks a pod that the hub ended because only added containers still ran in it.
OUTLIVED = "devpod-spawner.io/outlived"

NOTEBOOK = "notebook"
SIDECAR = "sshd"


def main_container(pod: Obj) -> Obj:
    """The user's container, or the one that does a helper pod's work. Takes a Job's template too."""
    kind = labels_of(pod).get(names.KIND, "pod") if "metadata" in pod else "pod"
    name = NOTEBOOK if kind == "pod" else kind
    containers: list[Obj] = [each for each in pod["spec"]["containers"] if each.get("name") != SIDECAR]
    return next((each for each in containers if each.get("name") == name), containers[0])


def put_main_first(pod: Obj) -> None:
    """Move the main container to the front, where the builders of manifests expect it."""
    main = main_container(pod)
    pod["spec"]["containers"].sort(key=lambda each: each is not main)


def with_sidecar_first(pod: Obj) -> Obj:
    """A finished dev pod, with its containers in the order in which the kubelet should start them.

    The user's waits for the sidecar's files, and a postStart hook in it would keep back any container after it.
    """
    containers = sorted(pod["spec"]["containers"], key=lambda each: each["name"] != SIDECAR)
    return pod | {"spec": pod["spec"] | {"containers": containers}}


def is_outlived(pod: Obj) -> bool:
    """Whether its main container has ended for good, and only added ones keep the pod and its GPUs."""
    if len(pod["spec"]["containers"]) == 1 or has_ended(pod) or not (ended := main_termination(pod)):
        return False
    policy = pod["spec"].get("restartPolicy")
    return bool(policy == "Never" or (policy == "OnFailure" and ended["exitCode"] == 0))


def ignore_outliving(pod: Obj) -> None:
    """Remove the traces of the deadline that ended the added containers, so that the main one's end counts."""
    if OUTLIVED not in annotations_of(pod):
        return
    pod["spec"].pop("activeDeadlineSeconds", None)
    if has_ended(pod) and (ended := main_termination(pod)):
        status = {key: value for key, value in pod["status"].items() if key not in ("reason", "message")}
        pod["status"] = status | {"phase": "Failed" if ended["exitCode"] else "Succeeded"}


def main_termination(pod: Obj) -> Obj:
    """How the main container ended. Empty if it has not."""
    return termination_of(container_status(pod, main_container(pod)["name"]))
