"""The hub's pod as a backup has it, and the pod like it that writes the databases."""

from pathlib import PurePosixPath

from ...core.api.results.backup import Contents
from .kubectl import Obj

LOADER = "devpod-restore"
_INHERITED = ("affinity", "imagePullSecrets", "nodeSelector", "priorityClassName", "tolerations")
_LONGEST_LIFE_SECONDS = 6 * 3600


def workload_of(backup: Contents) -> str | None:
    """What ran the hub, as KIND/NAME."""
    for owner in backup.hub_pod["metadata"].get("ownerReferences", ()) if backup.hub_pod else ():
        if owner["kind"] == "ReplicaSet":
            return f"deployment/{owner['name'].rpartition('-')[0]}"
        if owner["kind"] == "StatefulSet":
            return f"statefulset/{owner['name']}"
    return None


def database_volumes(pod: Obj, paths: list[str]) -> list[Obj]:
    """The pod's volumes that hold these files."""
    holding = {
        mount["name"]
        for mount in pod["spec"]["containers"][0].get("volumeMounts", ())
        if any(PurePosixPath(path).is_relative_to(mount["mountPath"]) for path in paths)
    }
    return [volume for volume in pod["spec"].get("volumes", ()) if volume["name"] in holding]


def claims_among(volumes: list[Obj]) -> set[str]:
    return {each["persistentVolumeClaim"]["claimName"] for each in volumes if "persistentVolumeClaim" in each}


def loader_manifest(pod: Obj, volumes: list[Obj]) -> Obj:
    """A pod that waits, with the hub's image, user and `volumes`. Its labels let it through the hub's policies."""
    spec, hub = pod["spec"], pod["spec"]["containers"][0]
    mounted = {volume["name"] for volume in volumes}
    container = {key: hub[key] for key in ("image", "imagePullPolicy", "resources") if key in hub} | {
        "name": LOADER,
        "command": ["sleep", str(_LONGEST_LIFE_SECONDS)],
        "volumeMounts": [mount for mount in hub.get("volumeMounts", ()) if mount["name"] in mounted],
        "securityContext": hub.get("securityContext", {}),
    }
    labels = {
        key: text for key, text in pod["metadata"].get("labels", {}).items() if not key.endswith("-hash")
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": LOADER, "labels": labels},
        "spec": {key: spec[key] for key in (*_INHERITED, "securityContext") if key in spec}
        | {
            "containers": [container],
            "volumes": volumes,
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1,
        },
    }
