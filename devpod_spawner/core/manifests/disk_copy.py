"""Snapshots, the claims that copies fill, and the pod that fills them, so that no file crosses the hub."""

import copy
from collections.abc import Iterable

from devpod_spawner.core import names
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.hardware.architectures import hold_to
from devpod_spawner.core.manifests.files_pod import INHERITED_FIELDS
from devpod_spawner.core.manifests.fs_group import restore_fs_group
from devpod_spawner.core.manifests.hardware import hardware_selectors
from devpod_spawner.core.manifests.parts import (
    RUN_ONCE,
    agent_container,
    helper_pod,
    hide_unrequested_gpus,
    set_env,
    tolerate,
)
from devpod_spawner.core.manifests.privileges import reach_roots_files
from devpod_spawner.core.manifests.workload import Workload, workload_spec
from devpod_spawner.core.objects import Obj, annotations_of, labels_of, name_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.claims import shaped_claim
from devpod_spawner.core.storage.records import CopyState, SnapshotNote
from devpod_spawner.core.users.people import Person

SNAPSHOT_API = "snapshot.storage.k8s.io"

# rsync remembers every folder, and every file that has several names.
_MEMORY_LIMIT = "2Gi"


def runner_from_settings(base: Obj, settings: Settings, person: Person, tolerations: Iterable[Obj]) -> Obj:
    """A copy's runner from the hub's settings. `tolerations` let it reach a disk that is in use on a GPU node."""
    workload = Workload(settings, person, None, settings.ssh.image, [])
    return _runner(workload_spec(base["spec"], workload), workload, tolerations)


def runner_from_pod(
    pod: Obj, settings: Settings, person: Person, gpu_labels: Iterable[str], tolerations: Iterable[Obj]
) -> Obj:
    """A copy's runner with a dev pod's ids, but on any node: a copy must not keep a GPU node from being given back."""
    spec = copy.deepcopy(pod["spec"])
    spec.pop("affinity", None)
    restore_fs_group(spec)
    for label in (*gpu_labels, *hardware_selectors(pod)):
        spec.get("nodeSelector", {}).pop(label, None)
    hold_to(spec, settings.ssh.architectures)
    main = copy.deepcopy(main_container(pod))
    spec["containers"] = [main]
    for variable in main.get("env", []):
        if variable["name"] == "DEVPOD_UID" and variable.get("value", "").isdecimal():
            main["securityContext"]["runAsUser"] = int(variable["value"])
    return _runner(spec, Workload(settings, person, None, settings.ssh.image, []), tolerations)


def _runner(spec: Obj, workload: Workload, tolerations: Iterable[Obj]) -> Obj:
    """The part of a copy pod's spec that says who it runs as and where. It is stored in the `CopyState`."""
    container = agent_container("copy", spec["containers"][0], workload.settings)
    user = container["securityContext"]
    set_env(container, {"DEVPOD_COPY_USER": f"{user['runAsUser']}:{user['runAsGroup']}"})
    reach_roots_files(container, workload)
    if user["runAsUser"] == 0:
        # The last two are to become the user, where a file server takes root for nobody.
        user["capabilities"]["add"] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETGID", "SETUID"]
    runner = {field: spec[field] for field in INHERITED_FIELDS if field in spec}
    runner["containers"] = [{key: container[key] for key in ("name", "securityContext", "env", "resources")}]
    tolerate(runner, tolerations)
    return runner


def copy_pod_manifest(target: Obj, copy_state: CopyState, settings: Settings) -> Obj:
    """The pod for a copy's next attempt. With no claim to copy from, it waits for the storage to fill the target."""
    spec = copy.deepcopy(copy_state.runner)
    container = spec["containers"][0]
    claims = {"to": name_of(target)} | ({"from": copy_state.from_claim} if copy_state.from_claim else {})
    container |= {
        "image": settings.ssh.image,
        "command": ["devpod-agent", "copy"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            *({"name": side, "mountPath": f"/mnt/{side}", "readOnly": side == "from"} for side in claims),
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }
    container["resources"]["limits"]["memory"] = _MEMORY_LIMIT
    set_env(container, {f"DEVPOD_COPY_{side.upper()}": f"/mnt/{side}" for side in claims})
    spec |= {
        "initContainers": [],
        "volumes": [
            # Read-only at its source too, or the kubelet would apply fsGroup to the original.
            *(
                {"name": side, "persistentVolumeClaim": {"claimName": name, "readOnly": side == "from"}}
                for side, name in claims.items()
            ),
            {"name": "tmp", "emptyDir": {}},
        ],
        **RUN_ONCE,
        "terminationGracePeriodSeconds": 1,
        "activeDeadlineSeconds": int(settings.storage.copy_timeout.total_seconds()),
    }
    hide_unrequested_gpus(spec)
    uid = target["metadata"]["uid"]
    metadata = {
        "name": names.copy_pod(uid, copy_state.attempts + 1),
        "labels": {**names.MANAGED_BY, names.OWNER: labels_of(target)[names.OWNER]},
        "annotations": {names.USER: annotations_of(target).get(names.USER, ""), names.COPY_STATE: uid},
    }
    return helper_pod("copy", metadata, spec)


def with_copy_state(claim: Obj, copy_state: CopyState) -> Obj:
    claim = copy.deepcopy(claim)
    claim["metadata"]["annotations"][names.COPY_STATE] = copy_state.model_dump_json(exclude_defaults=True)
    if copy_state.from_volume_snapshot:
        source = {"apiGroup": SNAPSHOT_API, "kind": "VolumeSnapshot", "name": copy_state.from_volume_snapshot}
        claim["spec"]["dataSource"] = source
    return claim


def snapshot_marks(note: SnapshotNote, person: Person) -> Obj:
    """The labels and annotations that make a claim or a VolumeSnapshot one of our snapshots."""
    return {
        "labels": {**names.MANAGED_BY, names.OWNER: person.owner, names.KIND: "snapshot"},
        "annotations": {names.USER: person.name, names.SNAPSHOT: note.model_dump_json(exclude_defaults=True)},
    }


def snapshot_manifest(
    claim: str, note: SnapshotNote, person: Person, snapshot_class: str | None, runner: Obj
) -> Obj:
    """A VolumeSnapshot or, with no class for one, a claim to copy into."""
    metadata = {"name": names.disk_snapshot(person.owner, note.name), **snapshot_marks(note, person)}
    if snapshot_class is None:
        copy_state = CopyState(source=f"the disk {note.disk}", from_claim=claim, runner=runner)
        return with_copy_state(shaped_claim(metadata, note.shape), copy_state)
    spec = {"volumeSnapshotClassName": snapshot_class, "source": {"persistentVolumeClaimName": claim}}
    return {"apiVersion": f"{SNAPSHOT_API}/v1", "kind": "VolumeSnapshot", "metadata": metadata, "spec": spec}
