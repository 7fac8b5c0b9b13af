"""A job's preparation: a job without GPUs that builds its environment and stages its data, before it takes any."""

from collections.abc import Callable
from dataclasses import replace

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.hardware.architectures import of_pool
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.jobs.python_env import build_key
from devpod_spawner.core.manifests.jobs.python_env import add_python_env, environments_disk
from devpod_spawner.core.manifests.jobs.template import JobTemplate, Preparation
from devpod_spawner.core.manifests.parts import tolerate
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj

MakeTemplate = Callable[[Workload, SubmitJob], JobTemplate]


def preparation_for(
    job: JobTemplate,
    workload: Workload,
    request: SubmitJob,
    job_id: str,
    make_template: MakeTemplate,
    *,
    beside_gpus: bool,
) -> Preparation | None:
    """What can be done ahead of this job. Nothing can for a job with no GPUs, or on disks that end with its pods."""
    if not workload.gpu:
        return None
    spec, gpu = job.pod["spec"], workload.gpu.type
    claim = _claim_at(spec, environments_disk(workload))
    key = build_key(request, workload.image, job_id) if claim else None
    has_data_disk = _claim_at(spec, workload.settings.volumes["data"].mount_path)
    data = [source for source in request.data if source.url and has_data_disk]
    if not (key or data) or (beside_gpus and not gpu.nodes):
        return None
    own = SubmitJob(
        command=["true"],
        env=request.env,
        data=[source for source in request.data if source in data or (source.claim and key)],
        memory_limit=request.memory_limit or request.memory,
        node_selector=request.node_selector if beside_gpus else {},
        tolerations=request.tolerations,
        image_pull_policy=request.image_pull_policy,
        grace="10s" if workload.settings.jobs.max_grace.total_seconds() >= 10 else None,
    )
    # What is built must run where the job will.
    architectures = sorted(each for each in of_pool(gpu) if each in (workload.architectures or [each]))
    without_gpus = replace(
        workload, gpu=None, profiling=False, architectures=architectures or workload.architectures
    )
    template = make_template(without_gpus, own)
    main = template.pod["spec"]["containers"][0]
    if key:
        add_python_env(main, workload, request, job_id)
    else:
        main["image"] = workload.settings.ssh.image  # which the node pulls anyway
    if beside_gpus:
        _hold_to_nodes_of(gpu, template.pod["spec"])
    return Preparation(
        template=template,
        request=own.model_dump(exclude_defaults=True),
        environment=key and names.digest(key, *architectures),
        claim=claim,
        stages=bool(data),
        beside_gpus=beside_gpus,
    )


def _claim_at(spec: Obj, path: str) -> str | None:
    mounts = [mount["name"] for mount in spec["containers"][0]["volumeMounts"] if mount["mountPath"] == path]
    volumes = (
        volume.get("persistentVolumeClaim", {}) for volume in spec["volumes"] if volume["name"] in mounts
    )
    return next((volume.get("claimName") for volume in volumes), None)


def _hold_to_nodes_of(gpu: GpuType, spec: Obj) -> None:
    tolerate(spec, gpu.tolerations)
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    hosts = [node.labels.get("kubernetes.io/hostname", node.name) for node in gpu.nodes]
    among = {"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}
    required["nodeSelectorTerms"] = [
        term | {"matchExpressions": [*(term.get("matchExpressions") or []), among]}
        for term in required.get("nodeSelectorTerms") or [{}]
    ]
