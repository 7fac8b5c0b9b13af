"""A job's template: all that its launches, and a sweep's trials, have in common. It is fixed at the submit."""

import math
import re
from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.api.results import Purpose
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.jobs.command import check_command, command_notices
from devpod_spawner.core.jobs.interactive import Holder, Interactive
from devpod_spawner.core.jobs.overrides import apply_overrides, read_amount
from devpod_spawner.core.manifests.files_pod import files_pod_manifest
from devpod_spawner.core.manifests.fs_group import limit_fs_group
from devpod_spawner.core.manifests.hardware import check_selector, follow_profiling, join_fabric
from devpod_spawner.core.manifests.jobs.data import add_data
from devpod_spawner.core.manifests.jobs.slurm import check_batch_script
from devpod_spawner.core.manifests.library_variables import keep_compiler_caches_local
from devpod_spawner.core.manifests.parts import RUN_ONCE, hide_unrequested_gpus, set_env
from devpod_spawner.core.manifests.privileges import grant_privileges
from devpod_spawner.core.manifests.shared_volumes import add_shared_volumes
from devpod_spawner.core.manifests.sidecar import PROFILE_ANNOTATION, add_sidecar
from devpod_spawner.core.manifests.workload import (
    Workload,
    count_blocked_gpus,
    follow_resources,
    meet_bounds,
    workload_spec,
)
from devpod_spawner.core.objects import (
    LOCAL_DISK,
    Obj,
    amounts,
    annotations_of,
    claims_of,
    labels_of,
)
from devpod_spawner.core.pods.variables import check_variable_name
from devpod_spawner.core.storage.affinity import is_shareable
from devpod_spawner.core.units import as_quantity

JOB_CONTAINER = "job"
# A rank on scratch sends its outputs after its processes have had their grace period.
GRACE_WITH_SENDING = 1.5

_HUB_VARIABLE = re.compile(r"JUPYTERHUB_|JPY_")
# These would open the hub's NetworkPolicies to a job, or make it pass for a server.
_SERVER_LABEL = re.compile(
    r"hub\.jupyter\.org/|app\.kubernetes\.io/|helm\.sh/|(app|chart|component|heritage|release)$"
)
SERVER_ONLY_FIELDS = ("ports", "lifecycle", "livenessProbe", "readinessProbe", "startupProbe")


class JobTemplate(BaseModel):
    """What a job's launches are made from. It is stored while the job is active, so later releases must read it."""

    pod: Obj
    collector: Obj | None = None
    """A files pod, where the ranks cannot mount the user's outputs themselves."""
    gpus: int = 0
    gpu_type: str | None = None
    vendor: str | None = None
    outputs: str | None = None
    notices: list[str] = []
    expands_variables: bool = False
    """False in a job that was submitted with a sidecar whose wrapper does not."""
    interactive: Interactive | None = None
    preparation: "Preparation | None" = None
    alternatives: "list[JobTemplate]" = []
    """The same job on the other GPU types that would do."""

    @property
    def on_each_type(self) -> "list[JobTemplate]":
        return [self, *self.alternatives]

    def on_type(self, gpu_type: str | None) -> "JobTemplate":
        return next((each for each in self.alternatives if each.gpu_type == gpu_type), self)

    @property
    def purpose(self) -> Purpose | None:
        return self.interactive.purpose if self.interactive else None

    @property
    def holder(self) -> Holder | None:
        return self.interactive.holder if self.interactive else None


class Preparation(BaseModel):
    """The job without GPUs that runs first. See preparation.py."""

    template: JobTemplate
    request: Obj
    environment: str | None
    """Stands for what it builds, on the disk of `claim`."""
    claim: str | None
    stages: bool
    beside_gpus: bool = False
    """It is held to the nodes that had its job's GPUs at the submit."""


def job_template(
    base: Obj,
    workload: Workload,
    request: SubmitJob,
    *,
    claims: Mapping[str, Obj],
    ticket_key: str,
    gpu_tolerations: Iterable[Obj] = (),
) -> JobTemplate:
    """Check a job's request and build its template. `claims` include those that this submit will make."""
    _check(request, workload)
    # A dev pod's other containers never end, so a job would not either.
    spec = workload_spec(base["spec"] | {"containers": base["spec"]["containers"][:1]}, workload)
    main = spec["containers"][0]
    for key in SERVER_ONLY_FIELDS:
        main.pop(key, None)
    main["name"] = JOB_CONTAINER
    main["env"] = [each for each in main["env"] if not _HUB_VARIABLE.match(each["name"])]
    apply_overrides(spec, request, workload.settings.jobs)
    follow_resources(spec)
    spec |= RUN_ONCE

    outputs = workload.writable_disk("outputs")
    add_shared_volumes(spec, workload)
    sidecar = add_sidecar(spec, workload, ticket_key)
    sidecar["volumeMounts"] += [m for m in main["volumeMounts"] if outputs and m["mountPath"] == outputs.path]
    add_data(spec, workload, request.data, claims)
    replaced = _use_scratch(spec, workload, request, claims)
    limit_fs_group(spec, base["spec"], workload)
    grant_privileges(spec, workload)
    hide_unrequested_gpus(spec)

    transfer = workload.transfer_disk
    if replaced:
        set_env(main, {"DEVPOD_ON_SCRATCH": ":".join(replaced)})
    collected = transfer is not None and transfer.path in replaced and bool(outputs or request.snapshot)
    if collected:
        main["env"] = [each for each in main["env"] if each["name"] != "DEVPOD_SNAPSHOTS"]
        spec["terminationGracePeriodSeconds"] = math.ceil(
            spec["terminationGracePeriodSeconds"] * GRACE_WITH_SENDING
        )
    annotations = {
        names.USER: workload.person.name,
        "kubectl.kubernetes.io/default-container": JOB_CONTAINER,
    }
    metadata = {
        "labels": _operators_own(labels_of(base)) | workload.labels | {names.KIND: "job"},
        "annotations": _operators_own(annotations_of(base)) | annotations | PROFILE_ANNOTATION,
    }
    pod, gpu = {"metadata": metadata, "spec": spec}, workload.gpu
    notices = [f"On each node, these start empty: {', '.join(replaced)}."] if replaced else []
    follow_profiling(pod, workload)
    join_fabric(pod, workload, request.nodes)
    notices += meet_bounds(spec, workload)
    if request.nodes > 1 or request.sweep or request.trials:
        keep_compiler_caches_local(main)
    notices += count_blocked_gpus(metadata["annotations"], spec, gpu)
    return JobTemplate(
        pod=pod,
        collector=files_pod_manifest(base, workload, ticket_key, gpu_tolerations) if collected else None,
        gpus=gpu.count if gpu else 0,
        gpu_type=gpu.type.name if gpu else None,
        vendor=workload.vendor,
        outputs=outputs.path if outputs else None,
        notices=notices + command_notices(request, gpu.count if gpu else 0),
        expands_variables=True,
    )


def _check(request: SubmitJob, workload: Workload) -> None:
    check_command(request, has_outputs=bool(workload.writable_disk("outputs")))
    check_batch_script(request)
    for name in request.env:
        with about(f"env.{name}"):
            check_variable_name(name)
    if workload.pull_policy == "Always" and request.image_pull_policy not in (None, "Always"):
        message = "This hub always pulls an image that is not on its list. Leave the pull policy out."
        raise Refusal("not_allowed", message, "image_pull_policy")
    check_selector(request.node_selector, workload)
    if request.snapshot and request.workdir:
        raise Refusal(
            "bad_request", "A job runs in its snapshot or in a workdir, not both. Leave one out.", "workdir"
        )
    if request.snapshot and not workload.transfer_disk and any(disk.named for disk in workload.disks):
        raise Refusal(
            "no_disk",
            "This hub keeps uploaded code on your usual workspace, and this job has a named disk in its place. "
            "Run it in a folder of that disk (--workdir), or on the usual one (--disk workspace).",
            "snapshot",
        )
    if request.snapshot and not workload.transfer_disk:
        raise Refusal("no_disk", "This hub gives you no writable disk to hold a snapshot.", "snapshot")


def _use_scratch(spec: Obj, workload: Workload, request: SubmitJob, claims: Mapping[str, Obj]) -> list[str]:
    """Add the job's scratch disk, and return the folders where it replaces a disk that nodes cannot share."""
    main = spec["containers"][0]
    tied = {
        name
        for name in claims_of(spec)
        if request.nodes > 1 and name in claims and not is_shareable(claims[name])
    }
    if as_data := tied & {source.claim for source in request.data}:
        message = f"The claim {min(as_data)} is ReadWriteOnce, so {request.nodes} nodes cannot share it. Use one node."
        raise Refusal("disk_not_shared", message, "data")
    if not request.scratch:
        if tied:
            raise Refusal(
                "disk_not_shared",
                f"{request.nodes} nodes cannot share ReadWriteOnce disks: {', '.join(sorted(tied))}. Use one node, "
                "or give each pod a scratch disk (--scratch 100Gi): the outputs are then collected at the end.",
                "nodes",
            )
        return []
    size = read_amount("storage", request.scratch, "scratch")
    scratch = {"sizeLimit": as_quantity("storage", size)}
    replaced = set()
    for volume in spec["volumes"]:
        if volume.get("persistentVolumeClaim", {}).get("claimName") in tied:
            del volume["persistentVolumeClaim"]
            volume["emptyDir"] = scratch
            replaced.add(volume["name"])
    if any(mount["mountPath"] == "/scratch" for mount in main["volumeMounts"]):
        if not tied:
            raise Refusal(
                "bad_request", "This hub already has a disk at /scratch. Leave scratch out.", "scratch"
            )
    else:
        spec["volumes"].append({"name": "devpod-scratch", "emptyDir": scratch})
        main["volumeMounts"].append({"name": "devpod-scratch", "mountPath": "/scratch"})
    _add_local_disk(main, "limits", size * sum(each.get("emptyDir") is scratch for each in spec["volumes"]))
    # An autoscaler may not know the disk of a node that is still to come, and would then add none.
    if workload.node_disk:
        _add_local_disk(main, "requests", size)
    return [
        mount["mountPath"]
        for mount in main["volumeMounts"]
        if mount["name"] in replaced and "subPathExpr" not in mount
    ]


def _add_local_disk(main: Obj, part: str, size: int) -> None:
    total = amounts(main["resources"][part])[LOCAL_DISK] + size
    main["resources"][part][LOCAL_DISK] = as_quantity("storage", total)


def _operators_own(entries: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if not _SERVER_LABEL.match(key)}
