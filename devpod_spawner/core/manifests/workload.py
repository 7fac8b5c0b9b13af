"""What dev pods and jobs have in common: image, GPUs, disks, environment and confinement."""

import copy
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.architectures import hold_to
from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.hardware.gpu_labels import is_gpu_resource
from devpod_spawner.core.manifests.library_variables import (
    DEFAULTS,
    DOWNLOAD_CACHES,
    TORCH_COMPILERS,
    compiler_caches,
)
from devpod_spawner.core.manifests.parts import agent_container, claim_volume, literal, set_env, tolerate
from devpod_spawner.core.objects import LOCAL_DISK, Obj, amounts, container_requests, pod_requests
from devpod_spawner.core.pods.limit_ranges import Bounds, cut_notices, fit_pod
from devpod_spawner.core.pods.local_disk import temporary_limit
from devpod_spawner.core.settings.devpod import AGENT_FOLDER, Settings
from devpod_spawner.core.settings.images import ImageSettings
from devpod_spawner.core.storage.claims import WORKSPACE
from devpod_spawner.core.storage.disks import Disk
from devpod_spawner.core.storage.shared_volumes import SharedPlan
from devpod_spawner.core.units import GIB, amount, as_quantity, quantities
from devpod_spawner.core.users.people import Person

FOLDER_MAKER = "devpod-folders"

_CPU_ONLY_REQUESTS = {"cpu": 500, "memory": GIB}
_CPU_ONLY_MEMORY_LIMIT = 8 * GIB
_LONGEST_PROBE_PAUSE = 5
WORKSPACE_CLAIM = "{workspace}"
"""Stands for the claim of a pod's workspace, until that is known."""


@dataclass(frozen=True)
class Workload:
    """What a dev pod or a job gets, once its request has been checked: a user, GPUs, an image and disks."""

    settings: Settings
    person: Person
    gpu: GpuChoice | None
    image: str
    disks: Sequence[Disk]
    has_registry_logins: bool = False
    architectures: Sequence[str] = field(default=(), kw_only=True)
    """Those where both its image and the sidecar's run. Empty: not known."""
    image_settings: ImageSettings | None = field(default=None, kw_only=True)
    """None for `KubeSpawner.image`, which KubeSpawner's own settings describe."""
    image_is_listed: bool = field(default=True, kw_only=True)
    strict_groups: bool = field(default=False, kw_only=True)
    """An unlisted image's /etc/group adds none."""
    size: Mapping[str, str | None] = field(default_factory=dict, kw_only=True)
    """The `cpu` and `memory` that a dev pod's user has asked for."""
    pull_policy: str | None = field(default=None, kw_only=True)
    profiling: bool = field(default=False, kw_only=True)
    shared: SharedPlan = field(default_factory=SharedPlan, kw_only=True)
    allowing_fs_group: Mapping[str, Obj] = field(default_factory=dict, kw_only=True)
    """The operator's claims whose files the kubelet may hand to the pod's group."""
    node_disk: int | None = field(default=None, kw_only=True)
    """The size of the smallest own disk among the nodes that it could get."""
    bounds: Bounds = field(default_factory=Bounds, kw_only=True)

    @property
    def vendor(self) -> str | None:
        return self.gpu.type.resource.partition("/")[0].split(".")[-2:][0] if self.gpu else None

    @property
    def labels(self) -> dict[str, str]:
        labels = {**names.MANAGED_BY, names.OWNER: self.person.owner}
        if self.gpu:
            labels |= {names.GPU_TYPE: self.gpu.type.name, names.GPUS: str(self.gpu.count)}
        return labels

    def writable_disk(self, name: str) -> Disk | None:
        return next((disk for disk in self.disks if disk.name == name and not disk.settings.read_only), None)

    @property
    def transfer_disk(self) -> Disk | None:
        """The disk that code snapshots go to, and that a files pod mounts. That pod has no named disk."""
        disk = self.writable_disk("outputs") or self.writable_disk("workspace")
        return None if disk and disk.named else disk

    @property
    def code_snapshots_folder(self) -> str | None:
        return f"{self.transfer_disk.path}/.devpod/snapshots" if self.transfer_disk else None


def workload_spec(base_spec: Obj, workload: Workload) -> Obj:
    """KubeSpawner's pod spec with the workload applied. The user's container is the first."""
    spec = copy.deepcopy(base_spec)
    for key in ("volumes", "initContainers", "tolerations"):
        spec.setdefault(key, [])
    main = spec["containers"][0]
    main.setdefault("volumeMounts", [])
    main |= {"image": workload.image, "terminationMessagePolicy": "FallbackToLogsOnError"}
    if workload.pull_policy:
        main["imagePullPolicy"] = workload.pull_policy
    if workload.image_settings and not workload.image_settings.entrypoint:
        main["command"] = ["sh", "-c", 'exec "$@"', "devpod"]
    hold_to(spec, workload.architectures or workload.settings.ssh.architectures)
    main["workingDir"] = main.get("workingDir") or workload.settings.home
    spec.setdefault("enableServiceLinks", False)
    _confine(spec, main)
    if workload.strict_groups and not workload.image_is_listed:
        spec["securityContext"].setdefault("supplementalGroupsPolicy", "Strict")
    _size(spec, main, workload)
    disks = settle_home_mount(main, workload.disks, workload.settings)
    resolve_home_volume(spec, workload.disks)
    _mount_disks(spec, main, disks, workload.settings)
    _mount_scratch(spec, main, workload)
    _describe(main, workload)
    follow_resources(spec)
    _add_users_secrets(spec, main, workload)
    return spec


def _confine(spec: Obj, main: Obj) -> None:
    """Meet Pod Security `restricted`, except where the operator has asked for more."""
    pod, container = spec.setdefault("securityContext", {}), main.setdefault("securityContext", {})
    pod.setdefault("fsGroup", 100)
    pod.setdefault("fsGroupChangePolicy", "OnRootMismatch")
    pod.setdefault("seccompProfile", {"type": "RuntimeDefault"})
    container.setdefault("runAsUser", pod.get("runAsUser", 1000))
    container.setdefault("runAsGroup", pod.get("runAsGroup", pod["fsGroup"]))
    container.setdefault("allowPrivilegeEscalation", bool(container.get("privileged")))
    if container["runAsUser"] != 0:
        container.setdefault("runAsNonRoot", True)
        if not container["allowPrivilegeEscalation"]:
            container.setdefault("capabilities", {}).setdefault("drop", ["ALL"])
    if not spec.get("serviceAccountName"):
        spec.setdefault("automountServiceAccountToken", False)


def _size(spec: Obj, main: Obj, workload: Workload) -> None:
    gpu = workload.gpu
    for container in spec["containers"] + spec["initContainers"]:
        if asked := next(filter(is_gpu_resource, container_requests(container)), None):
            raise Refusal(
                "bad_hub_settings",
                f"The hub's own settings give this pod {asked}, past the count of free GPUs. Ask your "
                "administrator to set DevPod.gpus_follow_profiles, which makes that the most you may choose.",
            )
    requests, limits = container_requests(main), amounts(main.get("resources", {}).get("limits"))
    if gpu:
        for resource, value in gpu.type.requests(gpu.count).items():
            requests[resource] = limits[resource] = value
        del limits["cpu"]
        tolerate(spec, gpu.type.tolerations)
        if gpu.type.settings.node_selector:
            spec["nodeSelector"] = {**spec.get("nodeSelector", {}), **gpu.type.settings.node_selector}
        if gpu.type.runtime_class:
            spec["runtimeClassName"] = gpu.type.runtime_class
    else:
        for resource, value in _CPU_ONLY_REQUESTS.items():
            requests.setdefault(resource, value)
        limits.setdefault("memory", max(_CPU_ONLY_MEMORY_LIMIT, requests["memory"]))
    # With no request, Kubernetes would set the whole limit aside.
    requests.setdefault(LOCAL_DISK, 0)
    usual = temporary_limit(workload.settings.storage, gpu, workload.node_disk)
    limits.setdefault(LOCAL_DISK, max(usual, requests[LOCAL_DISK]))
    main["resources"] = main.get("resources", {}) | {
        part: quantities({resource: workload.bounds.capped(resource, n) for resource, n in values.items()})
        for part, values in (("requests", requests), ("limits", limits))
    }


def cpu_only_size(cpu: float | None, guarantee: int | None, limit: int | None) -> tuple[float, int]:
    """The CPU request and memory limit of a pod with no GPU, given the operator's own figures."""
    return cpu or _CPU_ONLY_REQUESTS["cpu"] / 1000, limit or max(_CPU_ONLY_MEMORY_LIMIT, guarantee or 0)


def cpu_only_requests(cpu: float | None, memory: int | None) -> dict[str, int]:
    """What the user's container requests in a pod with no GPU, given the operator's own figures."""
    given = {"cpu": math.ceil((cpu or 0) * 1000), "memory": memory}
    return {resource: given[resource] or usual for resource, usual in _CPU_ONLY_REQUESTS.items()}


def _mount_disks(spec: Obj, main: Obj, disks: Iterable[Disk], settings: Settings) -> None:
    roots, folders = {}, []
    for disk in disks:
        mount: Obj = {
            "name": claim_volume(spec, disk.claim, f"devpod-disk-{disk.name}"),
            "mountPath": disk.path,
        }
        if disk.settings.read_only:
            mount["readOnly"] = True
        if disk.sub_path:
            mount["subPath"] = disk.sub_path
            if not disk.settings.read_only:
                roots[mount["name"]] = f"/mnt/{mount['name']}"
                folders.append(literal(f"/mnt/{mount['name']}/{disk.sub_path}"))
        main["volumeMounts"].append(mount)
    if folders:
        # The kubelet would make them as root. Where this fails, the pod's init names the path and the uid.
        container = agent_container(FOLDER_MAKER, main, settings)
        container["command"] = ["sh", "-c", 'mkdir -p -- "$@" || true', "devpod", *folders]
        container["volumeMounts"] = [{"name": name, "mountPath": path} for name, path in roots.items()]
        # First, since the operator's own init containers may mount these folders.
        spec["initContainers"].insert(0, container)


def _mount_scratch(spec: Obj, main: Obj, workload: Workload) -> None:
    taken = {mount["mountPath"].rstrip("/") for mount in main["volumeMounts"]}
    if workload.gpu and workload.gpu.type.uses_mps:
        # The device plugin mounts the MPS server's there, and CUDA does not start behind any other.
        main["volumeMounts"] = [m for m in main["volumeMounts"] if m["mountPath"].rstrip("/") != "/dev/shm"]
        taken.add("/dev/shm")
    limit = main["resources"]["limits"][LOCAL_DISK]
    scratch: list[tuple[str, str, Obj]] = [
        ("devpod", AGENT_FOLDER, {}),
        ("devpod-tmp", "/tmp", {"sizeLimit": limit}),
        ("devpod-shm", "/dev/shm", {"medium": "Memory"}),
        ("devpod-home", workload.settings.home, {"sizeLimit": limit}),
    ]
    for name, path, options in scratch:
        if path not in taken:
            spec["volumes"].append({"name": name, "emptyDir": options})
            main["volumeMounts"].append({"name": name, "mountPath": path})


def _describe(main: Obj, workload: Workload) -> None:
    """Set the variables that tell programs and our agent about the pod: its home, caches, GPUs and limits."""
    home, gpu = workload.settings.home, workload.gpu
    leases, idle = workload.settings.leases, workload.settings.idle
    # Packages built for one image's Python and CUDA must not be found by another's.
    defaults = {"HOME": home, "PYTHONUSERBASE": f"{home}/.local/images/{names.digest(workload.image)}"}
    cache = next((disk for disk in workload.disks if disk.name == "cache"), None)
    if cache and not cache.settings.read_only:
        caches = {variable: f"{cache.path}/{folder}" for variable, folder in DOWNLOAD_CACHES.items()}
        every_cache = caches | compiler_caches(cache.path, workload.image)
        caches |= {variable: every_cache[variable] for variable in TORCH_COMPILERS}
        if workload.image_settings:
            # In the pod's spec they would replace the image's ENV, which may point to models that it holds.
            operators = json.dumps(main.get("env", []))
            caches = {name: value for name, value in caches.items() if f"$({name})" in operators}
        defaults |= caches
        # A cache may be shared between users; a login token must not be.
        defaults["HF_TOKEN_PATH"] = f"{home}/.cache/huggingface/token"
    else:
        every_cache = compiler_caches(f"{home}/.cache", workload.image)
        del every_cache["TORCHINDUCTOR_CACHE_DIR"]  # its own choice is in /tmp
    given = {each["name"] for each in main.get("env", [])}
    disks = [disk.description for disk in workload.disks]
    facts = {
        DEFAULTS: json.dumps(every_cache),
        "DEVPOD_GPUS": str(gpu.count if gpu else 0),
        "DEVPOD_GPU_TYPE": gpu.type.name if gpu else "",
        "DEVPOD_GPU_TITLE": gpu.type.title if gpu else "",
        "DEVPOD_DISKS": json.dumps(disks),
        "DEVPOD_TEMPORARY_BYTES": str(amounts(main["resources"]["limits"])[LOCAL_DISK]),
        "DEVPOD_LEASE_WARNINGS": ",".join(f"{each.total_seconds():.0f}" for each in leases.warnings),
        "DEVPOD_LEASE_LEEWAY": f"{leases.leeway.total_seconds():.0f}",
        "DEVPOD_IDLE_GPU_PERCENT": f"{idle.gpu_percent:g}",
        "DEVPOD_IDLE_CPU_CORES": f"{idle.cpu_cores:g}",
        "DEVPOD_PROBE_SECONDS": f"{min(_LONGEST_PROBE_PAUSE, idle.sample_every.total_seconds()):.0f}",
        "JUPYTER_IMAGE": workload.image,
        "JUPYTER_IMAGE_SPEC": workload.image,
    }
    if (kept := workload.settings.variables).enabled:  # in a job too, which may be a GPU kernel
        facts["DEVPOD_VARIABLES_BYTES"] = str(amount("storage", kept.max_size))
        facts["DEVPOD_VARIABLES_SECONDS"] = f"{kept.keep.total_seconds():.0f}"
    if workload.code_snapshots_folder:
        facts["DEVPOD_SNAPSHOTS"] = workload.code_snapshots_folder
    set_env(main, {name: value for name, value in defaults.items() if name not in given} | facts)


def meet_bounds(spec: Obj, workload: Workload) -> list[str]:
    """Fit a spec that has all its containers to the namespace's limits. Returns what its user must be told."""
    fit_pod(spec, workload.bounds, workload.settings.ssh.image)
    follow_resources(spec)
    share = workload.gpu.type.requests(workload.gpu.count) if workload.gpu else {}
    return cut_notices(share, spec["containers"][0], workload.bounds)


def count_blocked_gpus(annotations: dict[str, str], spec: Obj, gpu: GpuChoice | None) -> list[str]:
    """Note the other GPUs whose CPU or memory a pod takes. Returns what its user must be told."""
    if not (gpu and (blocked := gpu.type.blocked_by(gpu.count, pod_requests(spec)))):
        return []
    annotations[names.BLOCKED_GPUS] = str(blocked)
    return [
        f"It takes the CPU or memory of {gpu.count + blocked} GPUs on a node, so it counts as that many "
        "in your quotas and your usage."
    ]


def follow_resources(spec: Obj) -> None:
    """Size /dev/shm from the user's container, and tell it its size in JupyterHub's usual variables."""
    main = spec["containers"][0]
    requests, limits = (amounts(main["resources"][part]) for part in ("requests", "limits"))
    for volume in spec["volumes"]:
        if volume["name"] == "devpod-shm":
            volume["emptyDir"]["sizeLimit"] = as_quantity("memory", limits["memory"] // 2)
    main["env"] = [each for each in main["env"] if each["name"] != "CPU_LIMIT"]
    figures = {
        "CPU_GUARANTEE": requests["cpu"] / 1000,
        "CPU_LIMIT": limits["cpu"] / 1000,
        "MEM_GUARANTEE": requests["memory"],
        "MEM_LIMIT": limits["memory"],
    }
    set_env(main, {name: str(value) for name, value in figures.items() if value})


def _add_users_secrets(spec: Obj, main: Obj, workload: Workload) -> None:
    owner = workload.person.owner
    main.setdefault("envFrom", []).append(
        {"secretRef": {"name": names.variables_secret(owner), "optional": True}}
    )
    if workload.has_registry_logins:
        spec.setdefault("imagePullSecrets", []).append({"name": names.registry_secret(owner)})


def settle_home_mount(main: Obj, disks: Sequence[Disk], settings: Settings) -> Sequence[Disk]:
    """The disks to mount. A home that a profile or a hook mounts takes the usual workspace's place, and no other's."""
    theirs = [mount for mount in main["volumeMounts"] if mount["mountPath"].rstrip("/") == settings.home]
    if not theirs or WORKSPACE not in settings.disks:
        return disks
    if any(disk.name == WORKSPACE and not disk.named for disk in disks):
        return [disk for disk in disks if disk.name != WORKSPACE]
    main["volumeMounts"] = [mount for mount in main["volumeMounts"] if mount not in theirs]
    return disks


def resolve_home_volume(spec: Obj, disks: Iterable[Disk]) -> None:
    """Put the workspace's claim in place of `WORKSPACE_CLAIM`, or an empty folder if the pod has none of its own."""
    workspace = next((disk for disk in disks if disk.name == WORKSPACE), None)
    containers = [*spec["containers"], *spec["initContainers"]]
    mounts = [mount for each in containers for mount in each.get("volumeMounts", [])]
    volumes: list[Obj] = []
    by_claim: dict[str, str] = {}
    for volume in spec["volumes"]:
        name, claim = volume["name"], volume.get("persistentVolumeClaim", {}).get("claimName")
        if claim != WORKSPACE_CLAIM:
            volumes.append(volume)
        elif not any(mount["name"] == name for mount in mounts):
            continue
        elif not (workspace and workspace.is_personal):
            # On a claim that all share, these mounts would reach beyond the user's folder.
            volumes.append({"name": name, "emptyDir": {}})
        elif (first := by_claim.setdefault(workspace.claim, name)) == name:
            volumes.append({"name": name, "persistentVolumeClaim": {"claimName": workspace.claim}})
        else:  # the kubelet hangs on a claim that is listed twice
            for mount in mounts:
                mount["name"] = first if mount["name"] == name else mount["name"]
    spec["volumes"] = volumes
