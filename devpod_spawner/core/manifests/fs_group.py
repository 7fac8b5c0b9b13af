"""Keeps the kubelet from rewriting the group and modes of files on volumes that are not ours.

A pod's `fsGroup` applies to every volume that is not read-only at its source. So a pod that writes to someone
else's volume goes without one, and a small pod beside it has the kubelet apply it to our new claims alone.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

from devpod_spawner.core import names
from devpod_spawner.core.manifests.parts import (
    RUN_ONCE,
    agent_container,
    helper_pod,
    owner_reference,
    set_env,
)
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import (
    Obj,
    annotations_of,
    container_named,
    container_status,
    labels_of,
    name_of,
    termination_of,
)

# A label by which an operator allows fsGroup on a claim of theirs.
ALLOWED = "devpod-spawner.io/allow-fs-group"
# An annotation on a claim of ours: the group that was seen to be able to write to it.
WRITABLE_BY = "devpod-spawner.io/writable-by"
HELPER_KIND = "fs-group"
WAITER = "devpod-writable"

_GROUP_VARIABLE = "DEVPOD_FS_GROUP"
_WRITABLE = "writable"
# It gives up after two minutes and lets the pod go on, since its init then names the path and the uid.
_WAIT = f"""\
tries=240
for folder; do
  until [ -w "$folder" ]; do [ $((tries -= 1)) -gt 0 ] || exit 0; sleep 0.5; done
done
printf {_WRITABLE} >/dev/termination-log
"""
# The sources that lead to lasting files and that fsGroup can apply to. It never does to `nfs` or `hostPath`.
_LASTING = (
    *("persistentVolumeClaim", "csi", "flexVolume", "iscsi", "fc", "rbd", "cinder", "portworxVolume"),
    *("awsElasticBlockStore", "azureDisk", "gcePersistentDisk"),
)


def claims_allowing_fs_group(wanted: Iterable[str], claims: Mapping[str, Obj]) -> dict[str, Obj]:
    found = (claims[name] for name in wanted if name in claims)
    return {name_of(claim): claim for claim in found if labels_of(claim).get(ALLOWED) == "true"}


def limit_fs_group(spec: Obj, base_spec: Obj, workload: Workload) -> None:
    """Drop fsGroup from a finished spec if it would reach others' files. `base_spec` is the operator's own."""
    ours = _own_claims(workload, adopted="fsGroup" in base_spec.get("securityContext", {}))
    needs_write = _volumes_to_write(spec, workload)
    is_at_risk = False
    for volume in spec["volumes"]:
        if source := next((volume[key] for key in _LASTING if key in volume), None):
            if volume["name"] not in needs_write:
                source["readOnly"] = True
            is_at_risk |= not source.get("readOnly") and source.get("claimName") not in ours
    context = spec["securityContext"]
    if not is_at_risk or "fsGroup" not in context:
        return
    group = context.pop("fsGroup")
    context["supplementalGroups"] = list(dict.fromkeys([group, *context.get("supplementalGroups", ())]))
    _open_secrets(spec)
    unproven = {
        name
        for name, claim in ours.items()
        if not claim or annotations_of(claim).get(WRITABLE_BY) != str(group)
    }
    if volumes := list(_writable_among(spec, unproven)):
        waiter = agent_container(WAITER, spec["containers"][0], workload.settings)
        waiter["command"] = ["sh", "-c", _WAIT, "devpod", *(f"/mnt/{name}" for name in volumes)]
        waiter["volumeMounts"] = [{"name": name, "mountPath": f"/mnt/{name}"} for name in volumes]
        set_env(waiter, {_GROUP_VARIABLE: str(group)})
        spec["initContainers"].insert(0, waiter)


def restore_fs_group(spec: Obj) -> None:
    """Undo `limit_fs_group`, for a pod that takes this one's ids and writes only to a claim of ours."""
    context = spec.get("securityContext", {})
    if "fsGroupChangePolicy" in context and context.get("supplementalGroups"):
        context.setdefault("fsGroup", context["supplementalGroups"][0])


def _own_claims(workload: Workload, *, adopted: bool) -> dict[str, Obj | None]:
    """The claims that fsGroup may change. With `adopted`, old homes too, which had the operator's at every start."""
    disks = {
        disk.claim: disk.existing
        for disk in workload.disks
        if disk.is_personal and (adopted or _is_named_by_us(disk.claim, workload.person.owner))
    }
    shared = {each.claim: each.existing for each in workload.shared.volumes if not each.settings.claim}
    return {**workload.allowing_fs_group, **disks, **shared}


def _is_named_by_us(claim: str, owner: str) -> bool:
    return claim.startswith("devpod-") and f"-{owner}" in claim


def _volumes_to_write(spec: Obj, workload: Workload) -> set[str]:
    """The volumes that must be writable. A user's folder may be missing, and cannot be made on a read-only one."""
    containers = spec["containers"] + spec["initContainers"]
    own = (workload.person.name, workload.person.owner)
    return {device["name"] for each in containers for device in each.get("volumeDevices", ())} | {
        mount["name"]
        for each in containers
        for mount in each.get("volumeMounts", ())
        if not mount.get("readOnly") or any(word in mount.get("subPath", "") for word in own)
    }


def _open_secrets(spec: Obj) -> None:
    """Make mounted Secrets readable without fsGroup. Their files are root's, and no other pod sees them."""
    for volume in spec["volumes"]:
        source = volume.get("secret") or volume.get("configMap") or volume.get("projected") or {}
        for holder, key in ((source, "defaultMode"), *((item, "mode") for item in source.get("items", ()))):
            if key in holder:
                holder[key] |= 0o044


def _writable_among(spec: Obj, claims: Collection[str]) -> Iterator[str]:
    """The names of the volumes with these claims, and of those whose claim is made for this pod."""
    for volume in spec["volumes"]:
        source = volume.get("persistentVolumeClaim", {})
        if "ephemeral" in volume or (source.get("claimName") in claims and not source.get("readOnly")):
            yield volume["name"]


def _awaited(pod: Obj) -> tuple[str, list[str]]:
    """The gid, and the claims that it must be able to write to."""
    waiter = container_named(pod["spec"], WAITER)
    mounted = {mount["name"] for mount in waiter["volumeMounts"]}
    claims = [
        volume.get("persistentVolumeClaim", {}).get("claimName", f"{name_of(pod)}-{volume['name']}")
        for volume in pod["spec"]["volumes"]
        if volume["name"] in mounted and volume.keys() & {"persistentVolumeClaim", "ephemeral"}
    ]
    return next(each["value"] for each in waiter["env"] if each["name"] == _GROUP_VARIABLE), claims


def awaits_fs_group(pod: Obj) -> bool:
    return "running" in container_status(pod, WAITER).get("state", {})


def newly_writable(pod: Obj, claims: Mapping[str, Obj]) -> dict[str, Obj]:
    """Patches for the claims that this pod has found writable, so that later pods need not look."""
    if termination_of(container_status(pod, WAITER)).get("message") != _WRITABLE:
        return {}
    group, awaited = _awaited(pod)
    return {
        name: {"metadata": {"annotations": {WRITABLE_BY: group}}}
        for name in awaited
        # An older pod's word on another group must not replace a newer one's.
        if name in claims and WRITABLE_BY not in annotations_of(claims[name])
    }


def helper_name(pod: Obj) -> str:
    return f"devpod-fs-group-{names.digest(pod['metadata']['uid'])}"


def helper_manifest(pod: Obj) -> Obj:
    """A pod that only mounts the claims that `pod` waits for, on its node, and goes when that one does."""
    spec, (group, claims) = pod["spec"], _awaited(pod)
    volumes = {f"disk-{number}": claim for number, claim in enumerate(claims)}
    waiter = container_named(spec, WAITER)
    container = {key: waiter[key] for key in ("name", "image", "env", "resources", "securityContext")}
    container["command"] = ["sh", "-c", ":"]
    container["volumeMounts"] = [{"name": name, "mountPath": f"/mnt/{name}"} for name in volumes]
    inherited = ("imagePullSecrets", "nodeName", "priorityClassName", "tolerations")
    own = {
        "securityContext": spec["securityContext"] | {"fsGroup": int(group)},
        "containers": [container],
        "volumes": [
            {"name": name, "persistentVolumeClaim": {"claimName": claim}} for name, claim in volumes.items()
        ],
        **RUN_ONCE,
        "terminationGracePeriodSeconds": 1,
    }
    metadata = {"name": helper_name(pod), **owner_reference("Pod", pod)}
    return helper_pod(
        HELPER_KIND, metadata, {field: spec[field] for field in inherited if field in spec} | own
    )
