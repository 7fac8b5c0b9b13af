"""The manifest of a dev pod: JupyterLab under our init, with the SSH sidecar."""

import copy
import json
from collections.abc import Mapping, Sequence
from datetime import datetime

from devpod_spawner.core import names
from devpod_spawner.core.containers import NOTEBOOK
from devpod_spawner.core.jobs.overrides import apply_pod_size
from devpod_spawner.core.manifests.fs_group import limit_fs_group
from devpod_spawner.core.manifests.hardware import follow_profiling
from devpod_spawner.core.manifests.library_variables import add_defaults, process_defaults
from devpod_spawner.core.manifests.parts import hide_unrequested_gpus, manifest, owner_reference, set_env
from devpod_spawner.core.manifests.placement import set_lease
from devpod_spawner.core.manifests.privileges import grant_privileges
from devpod_spawner.core.manifests.shared_volumes import add_shared_volumes
from devpod_spawner.core.manifests.sidecar import (
    PLAIN_SSH_PORT,
    PROFILE_ANNOTATION,
    add_pod_sidecar,
    under_agent,
)
from devpod_spawner.core.manifests.workload import Workload, count_blocked_gpus, meet_bounds, workload_spec
from devpod_spawner.core.objects import Obj, labels_of
from devpod_spawner.core.storage.choice import workspace_annotation


def dev_pod_manifest(
    base: Obj,
    workload: Workload,
    *,
    server: str,
    ticket_key: str,
    expires_at: datetime | None,
    backstop: int | None = None,
    notices: Sequence[str] = (),
    variables: Mapping[str, str] = {},
) -> Obj:
    spec = workload_spec(base["spec"], workload)
    main = spec["containers"][0]
    apply_pod_size(main, workload.size, workload.settings)
    set_env(main, {"DEVPOD_POD": names.pod_of_server(server), "JUPYTER_RUNTIME_DIR": "/tmp/jupyter-runtime"})
    set_env(main, {"DEVPOD_GRACE": str(spec.get("terminationGracePeriodSeconds", 30))})
    if workspace := workspace_annotation(workload.settings, workload.disks):
        set_env(main, {"DEVPOD_WORKSPACE": workspace[names.WORKSPACE]})
    set_env(main, variables)
    main["args"] = under_agent("launch", main.get("args") or ["jupyterhub-singleuser"])
    add_shared_volumes(spec, workload)
    add_pod_sidecar(spec, workload, ticket_key)
    limit_fs_group(spec, base["spec"], workload)
    grant_privileges(spec, workload)
    hide_unrequested_gpus(spec)
    notices = [*notices, *meet_bounds(spec, workload)]
    add_defaults(main, process_defaults(main, workload.vendor, workload.gpu.count if workload.gpu else 1))

    metadata = copy.deepcopy(base["metadata"])
    own_labels = {names.KIND: "pod", names.POD: names.digest(workload.person.owner, server)}
    metadata["labels"] = workload.labels | labels_of(base) | own_labels
    annotations = metadata.setdefault("annotations", {})
    annotations[names.USER] = workload.person.name
    annotations |= PROFILE_ANNOTATION | names.DO_NOT_EVICT | workspace
    annotations["kubectl.kubernetes.io/default-container"] = NOTEBOOK
    if workload.settings.ssh.node_port:
        annotations[names.NODE_PORT] = "true"
    if any(workload.size.values()):
        notices += count_blocked_gpus(annotations, spec, workload.gpu)
    if notices:
        annotations[names.NOTICES] = json.dumps(list(notices))
    pod = manifest("Pod", metadata, spec)
    set_lease(pod, expires_at, backstop)
    follow_profiling(pod, workload)
    return pod


def node_port_manifest(pod: Obj) -> Obj:
    """The NodePort Service for plain SSH to this pod, which owns it."""
    name, labels = names.ssh_service(pod["metadata"]["uid"]), labels_of(pod)
    metadata = {"name": name, "labels": {**names.MANAGED_BY, names.OWNER: labels[names.OWNER]}}
    spec = {
        "type": "NodePort",
        "selector": {names.POD: labels[names.POD]},
        "publishNotReadyAddresses": True,
        "ports": [{"name": "ssh", "port": PLAIN_SSH_PORT}],
    }
    return manifest("Service", metadata | owner_reference("Pod", pod), spec)
