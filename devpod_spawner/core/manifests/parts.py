"""Small builders that the manifests share: variables, mounts, our own containers and helper pods."""

import re
from collections.abc import Iterable, Mapping

from devpod_spawner.core import names
from devpod_spawner.core.hardware.catalog import SIDECAR_REQUESTS
from devpod_spawner.core.objects import Obj, container_requests, name_of
from devpod_spawner.core.pods.limit_ranges import HELPER_LIMITS
from devpod_spawner.core.settings.devpod import AGENT_FOLDER, Settings
from devpod_spawner.core.units import quantities

RUN_ONCE = {"restartPolicy": "Never", "automountServiceAccountToken": False, "enableServiceLinks": False}
# For pods that may call nobody, so that a mesh's proxy would never get ready in them. It would also take
# every connection of a network probe, which then could not tell a closed port from an open one.
NO_MESH_LABELS = {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"}
NO_MESH_ANNOTATIONS = {"linkerd.io/inject": "disabled"}
_API_VERSIONS = {"Pod": "v1", "Service": "v1", "Job": "batch/v1", "NetworkPolicy": "networking.k8s.io/v1"}
# Each vendor's container runtime hands out every GPU when an image sets its variable to `all`.
_HIDE_GPUS = {"nvidia.com": ("NVIDIA_VISIBLE_DEVICES", "void"), "amd.com": ("AMD_VISIBLE_DEVICES", "none")}


def literal(text: str) -> str:
    """Escape a text for an argument or a variable, in which Kubernetes would expand $(NAME) and halve $$."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def set_env(container: Obj, variables: Mapping[str, str]) -> None:
    """Set variables in a container. They go first, so that the operator's variables can refer to them."""
    others = [each for each in container.get("env", []) if each["name"] not in variables]
    container["env"] = [{"name": name, "value": literal(value)} for name, value in variables.items()] + others


def tolerate(spec: Obj, tolerations: Iterable[Obj]) -> None:
    for toleration in tolerations:
        if toleration not in spec.setdefault("tolerations", []):
            spec["tolerations"].append(toleration)


def claim_volume(spec: Obj, claim: str, name: str) -> str:
    """The name of this claim's volume, which is added if need be. The kubelet hangs on a claim listed twice."""
    for volume in spec["volumes"]:
        if volume.get("persistentVolumeClaim", {}).get("claimName") == claim:
            return str(volume["name"])
    spec["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": claim}})
    return name


def confinement(uid: int, gid: int) -> Obj:
    """The securityContext of a container of our own image."""
    return {
        "runAsUser": uid,
        "runAsGroup": gid,
        "runAsNonRoot": uid != 0,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


def agent_container(name: str, main: Obj, settings: Settings) -> Obj:
    """A container of our own image, under the user's ids so that they can share files and sockets."""
    user = main["securityContext"]
    return {
        "name": name,
        "image": settings.ssh.image,
        "resources": {
            "requests": quantities(SIDECAR_REQUESTS),
            "limits": quantities({"memory": HELPER_LIMITS["memory"]}),
        },
        "securityContext": confinement(user["runAsUser"], user["runAsGroup"]),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "devpod", "mountPath": AGENT_FOLDER}],
    }


def hide_unrequested_gpus(spec: Obj) -> None:
    for container in spec["initContainers"] + spec["containers"]:
        vendors = {resource.partition("/")[0] for resource in +container_requests(container)}
        for vendor, (variable, nothing) in _HIDE_GPUS.items():
            # Where GPUs are requested the device plugin sets it, and the pod's value would win.
            container["env"] = [each for each in container.get("env", []) if each["name"] != variable]
            if vendor not in vendors:
                container["env"].append({"name": variable, "value": nothing})


def from_field(variable: str, path: str) -> Obj:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def owner_reference(kind: str, owner: Obj) -> Obj:
    """Metadata by which Kubernetes removes an object with this Pod or Job, also while the hub is down."""
    uid = owner["metadata"].get("uid")
    reference = {"apiVersion": _API_VERSIONS[kind], "kind": kind, "name": name_of(owner), "uid": uid}
    return {"ownerReferences": [reference]} if uid else {}  # a dry run's owner has no uid


def helper_pod(kind: str, metadata: Obj, spec: Obj) -> Obj:
    """A pod of ours that is no user's work, kept out of service meshes and safe from autoscalers."""
    marks = {
        "labels": metadata.get("labels", names.MANAGED_BY) | NO_MESH_LABELS | {names.KIND: kind},
        "annotations": metadata.get("annotations", {}) | NO_MESH_ANNOTATIONS | names.DO_NOT_EVICT,
    }
    return manifest("Pod", metadata | marks, spec)


def manifest(kind: str, metadata: Obj, spec: Obj) -> Obj:
    return {"apiVersion": _API_VERSIONS[kind], "kind": kind, "metadata": metadata, "spec": spec}


def network_policy(metadata: Obj, pods: Obj, peers: Obj, **ports: list[int]) -> Obj:
    """Let the pods with these labels talk with `peers`: on every port, or on the `ingress` and `egress` given."""
    spec: Obj = {"podSelector": {"matchLabels": pods}, "policyTypes": ["Ingress", "Egress"]}
    for way, side in (("ingress", "from"), ("egress", "to")):
        only = {"ports": [{"port": port} for port in ports[way]]} if ports else {}
        spec[way] = [{side: [{"podSelector": {"matchLabels": peers}}], **only}]
    return manifest("NetworkPolicy", metadata, spec)
