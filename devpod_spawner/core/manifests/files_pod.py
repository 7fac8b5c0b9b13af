"""The files pod: a short-lived pod through which code snapshots go up and outputs come down, past the hub."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.fs_group import limit_fs_group
from devpod_spawner.core.manifests.parts import (
    RUN_ONCE,
    agent_container,
    from_field,
    helper_pod,
    hide_unrequested_gpus,
    set_env,
    tolerate,
)
from devpod_spawner.core.manifests.sidecar import AGENT_PORT
from devpod_spawner.core.manifests.workload import FOLDER_MAKER, Workload, workload_spec
from devpod_spawner.core.objects import Obj

IDLE_SECONDS = 120
# One variable holds 128 KiB at most.
_MOST_DIGESTS = 1900

# What a pod that only handles a user's files takes over from their other pods.
INHERITED_FIELDS = (
    "affinity",
    "imagePullSecrets",
    "nodeSelector",
    "priorityClassName",
    "schedulerName",
    "securityContext",
    "tolerations",
)


def files_pod_manifest(base: Obj, workload: Workload, ticket_key: str, tolerations: Iterable[Obj]) -> Obj:
    """A user's files pod. `tolerations` let it reach a disk that is in use on a GPU node."""
    disk = workload.transfer_disk
    if disk is None:
        raise Refusal(
            "no_disk", "This hub gives you no writable disk for code and outputs. Tell your administrator."
        )
    whole = workload_spec(base["spec"], replace(workload, gpu=None, architectures=(), disks=[disk]))
    main = whole["containers"][0]
    server = agent_container("files", main, workload.settings)
    server |= {
        "command": ["devpod-agent", "files"],
        "ports": [{"name": "files", "containerPort": AGENT_PORT}],
        "volumeMounts": [
            mount for mount in main["volumeMounts"] if mount["mountPath"] in (disk.path, "/tmp")
        ],
        "env": [from_field("DEVPOD_POD_UID", "metadata.uid")],
    }
    variables = {
        "DEVPOD_TICKET_KEY": ticket_key,
        "DEVPOD_OUTPUTS": workload.settings.volumes["outputs"].mount_path,
        "DEVPOD_SNAPSHOTS": workload.code_snapshots_folder or "",
        "DEVPOD_IDLE_SECONDS": str(IDLE_SECONDS),
    }
    set_env(server, variables)
    mounted = {mount["name"] for mount in server["volumeMounts"]}
    spec: Obj = {field: whole[field] for field in INHERITED_FIELDS if field in whole} | {
        "containers": [server],
        "initContainers": [each for each in whole["initContainers"] if each["name"] == FOLDER_MAKER],
        "volumes": [volume for volume in whole["volumes"] if volume["name"] in mounted],
        **RUN_ONCE,
        "terminationGracePeriodSeconds": 2,
    }
    limit_fs_group(spec, base["spec"], workload)
    tolerate(spec, tolerations)
    hide_unrequested_gpus(spec)
    owner = workload.person.owner
    marks = {
        "labels": {**names.MANAGED_BY, names.OWNER: owner},
        "annotations": {names.USER: workload.person.name},
    }
    return helper_pod("files", {"name": names.files_pod(owner), **marks}, spec)


def prune_code(files_pod: Obj, unused_since: datetime, in_use: Collection[str]) -> None:
    """Have the pod remove the code snapshots that were last sent or run before this time, but for those in use."""
    if len(in_use) <= _MOST_DIGESTS:
        variables = {
            "DEVPOD_CODE_UNUSED_SINCE": str(unused_since.timestamp()),
            "DEVPOD_CODE_IN_USE": " ".join(in_use),
        }
        set_env(files_pod["spec"]["containers"][0], variables)
