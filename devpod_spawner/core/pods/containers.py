"""A pod's own container among those that hooks and admission webhooks add, before it or after."""

from devpod_spawner.core import names
from devpod_spawner.core.objects import Obj, annotations_of, container_status, has_ended, labels_of

# Marks a pod that the hub ended because only added containers still ran in it.
OUTLIVED = "devpod-spawner.io/outlived"

NOTEBOOK = "notebook"


def main_container(pod: Obj) -> Obj:
    """The user's container, or the one that does a helper pod's work. Takes a Job's template too."""
    kind = labels_of(pod).get(names.KIND, "pod") if "metadata" in pod else "pod"
    name = NOTEBOOK if kind == "pod" else kind
    containers: list[Obj] = pod["spec"]["containers"]
    return next((each for each in containers if each.get("name") == name), containers[0])


def put_main_first(pod: Obj) -> None:
    """Where the builders of manifests expect it, whatever the operator's hooks have put before it."""
    main = main_container(pod)
    pod["spec"]["containers"].sort(key=lambda each: each is not main)


def is_outlived(pod: Obj) -> bool:
    """Whether its main container has ended for good, and only added ones keep the pod and its GPUs."""
    if len(pod["spec"]["containers"]) == 1 or has_ended(pod) or (code := _exit_code(pod)) is None:
        return False
    policy = pod["spec"].get("restartPolicy")
    return bool(policy == "Never" or (policy == "OnFailure" and code == 0))


def ignore_outliving(pod: Obj) -> None:
    """Remove the traces of the deadline that ended the added containers, so that the main one's end counts."""
    if OUTLIVED not in annotations_of(pod):
        return
    pod["spec"].pop("activeDeadlineSeconds", None)
    if has_ended(pod) and (code := _exit_code(pod)) is not None:
        status = {key: value for key, value in pod["status"].items() if key not in ("reason", "message")}
        pod["status"] = status | {"phase": "Failed" if code else "Succeeded"}


def _exit_code(pod: Obj) -> int | None:
    state = container_status(pod, main_container(pod)["name"]).get("state", {})
    code: int | None = state.get("terminated", {}).get("exitCode")
    return code
