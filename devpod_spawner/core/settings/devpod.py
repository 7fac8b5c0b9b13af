"""All the operator's settings together, and the sections for GPU types, volumes, SSH and jobs."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from devpod_spawner.core.api.request_limits import RequestSettings
from devpod_spawner.core.hardware.gpu_variants import with_variants
from devpod_spawner.core.settings.accounts import AccountSettings
from devpod_spawner.core.settings.disks import (
    GroupVolumes,
    SharedSettings,
    StorageSettings,
    check_shared_is_apart,
)
from devpod_spawner.core.settings.hardware import FabricSettings, MultiNodeSettings, ProfilingSettings
from devpod_spawner.core.settings.images import Architecture, ImagePolicy, ImageSettings
from devpod_spawner.core.settings.kernels import KernelSettings
from devpod_spawner.core.settings.notify import NotifySettings
from devpod_spawner.core.settings.policy import (
    IdleSettings,
    LeaseSettings,
    QueueSettings,
    QuotaSettings,
    UsageSettings,
)
from devpod_spawner.core.settings.shares import ShareSettings
from devpod_spawner.core.settings.types import (
    Counts,
    Duration,
    Groups,
    Name,
    Quantity,
    Section,
    absolute_path,
    duration_field,
    matching,
)
from devpod_spawner.core.storage.folder_names import check_template, is_for_each_user

STANDARD_DISKS = {"workspace": "50Gi", "data": "100Gi", "cache": "50Gi", "outputs": "100Gi"}
AGENT_FOLDER = "/opt/devpod"
_DISK_NAME = matching(
    r"[a-z]([a-z0-9-]{0,22}[a-z0-9])?", "a disk's name takes up to 24 lower-case letters, digits and hyphens"
)


def is_reserved_path(path: str) -> bool:
    return any(PurePosixPath(path).is_relative_to(ours) for ours in ("/etc/devpod", AGENT_FOLDER))


class Toleration(Section):
    """A Kubernetes toleration."""

    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    tolerationSeconds: int | None = None


class GpuDefaults(Section):
    """`DevPod.gpu_defaults`: what holds for every GPU type."""

    counts: Counts = Field([1, 2, 4, 8], description="The counts on offer, up to what a node holds.")
    tolerations: list[Toleration] = Field(
        [], description="Added to every GPU pod. The GPU's resource name and `sku=gpu` are always tolerated."
    )
    runtime_class: str | None = Field(None, description="RuntimeClass of GPU pods, such as `nvidia` on k3s.")


class GpuTypeSettings(Section):
    """An entry of `DevPod.gpu_types`."""

    title: str | None = Field(None, description="Shown in the picker. Default: the name in capitals.")
    resource: str = Field("nvidia.com/gpu", pattern=r"^\S+/\S+$", description="The extended resource.")
    node_selector: dict[str, str] = Field({}, description="Labels of the nodes that have this type.")
    tolerations: list[Toleration] = Field([], description="Added to those of `gpu_defaults`.")
    runtime_class: str | None = Field(None, description="Default: that of `gpu_defaults`.")
    counts: Counts | None = Field(None, description="Default: those of `gpu_defaults`.")
    memory_gb: PositiveInt | None = Field(None, description="Memory of one GPU. Default: from node labels.")
    shared: bool = Field(False, description="Time-sliced or MPS, so one to a pod. Node labels also tell.")
    groups: Groups = []
    cpu_per_gpu: Quantity | None = Field(None, description="Default: a GPU's share of the node.")
    memory_per_gpu: Quantity | None = Field(None, description="Default: a GPU's share of the node.")
    max_nodes: PositiveInt | None = Field(
        None,
        description="The size that an autoscaler may grow this pool to, from zero too. "
        "Needs `gpus_per_node`, `cpu_per_gpu` and `memory_per_gpu`.",
    )
    gpus_per_node: PositiveInt | None = Field(None, description="GPUs on a node that the autoscaler adds.")
    fabric: FabricSettings | None = Field(
        None, description="The [fast network](fast-networks.md) that work on several nodes gets."
    )

    @model_validator(mode="after")
    def _growing_pools_describe_their_nodes(self) -> Self:
        if self.max_nodes and not (self.gpus_per_node and self.cpu_per_gpu and self.memory_per_gpu):
            raise ValueError(
                "max_nodes needs gpus_per_node, cpu_per_gpu and memory_per_gpu: "
                "an empty pool has no node to read them from"
            )
        return self


class VolumeSettings(Section):
    """An entry of `DevPod.volumes`: a disk that every pod and job mounts."""

    enabled: bool = Field(
        True,
        description="`false` in place of the whole entry says the same. With `outputs` off, uploaded code is kept "
        "on the usual workspace, where a job with a named disk cannot use it.",
    )
    mount_path: str = Field(description="Default: `/` and the name.")
    size: Quantity = Field("50Gi", description="Of new claims. `data` and `outputs` default to `100Gi`.")
    storage_class: str | None = Field(None, description="Of new claims. Default: the cluster's default.")
    access_mode: Literal["ReadWriteMany", "ReadWriteOnce"] = Field(
        "ReadWriteMany", description="Of new claims. `ReadWriteOnce` ties a user's pods and jobs to one node."
    )
    claim: str | None = Field(None, description="An existing claim that all users mount, not one each.")
    sub_path: str | None = Field(
        None,
        description="A folder of `claim`, or of each new or adopted workspace. `{owner}` is the user's lasting id. "
        "`{username}`, `{unescaped_username}` and the like are KubeSpawner's: for the user `3dan`, those two are "
        "`x-3dan---eca32e05` and `3dan`. A named server has a folder of its own only under `{user_server}` or "
        "`{username}--{servername}`.",
    )
    read_only: bool = Field(False, description="Mount `claim` read-only.")

    @field_validator("mount_path")
    @classmethod
    def _path_is_free(cls, path: str) -> str:
        path = absolute_path(path)
        if path in ("/", "/tmp", "/dev/shm") or is_reserved_path(path):
            raise ValueError(f"{path} is taken; choose another folder")
        return path

    @model_validator(mode="after")
    def _shared_options_need_a_claim(self) -> Self:
        if self.read_only and not self.claim:
            raise ValueError("read_only applies to an existing claim; set claim too")
        check_template(self.sub_path or "")
        return self


class SshSettings(Section):
    """`DevPod.ssh`: the sidecar's image, and plain SSH."""

    image: str = Field(pattern=r"^\S+$", description="The image built from `images/sshd`.")
    architectures: list[Architecture] = Field(
        [], description="Those that it is built for. No pod or job goes to another. Default: any."
    )
    node_port: bool = Field(False, description="Give each dev pod a NodePort for plain SSH.")


class JobSettings(Section):
    """`DevPod.jobs`: limits and timeouts for jobs."""

    max_active: PositiveInt = Field(5000, description="Waiting and running jobs and trials of one user.")
    grace: Duration = duration_field("60s", "The time from SIGTERM to SIGKILL, where a job asks for none.")
    max_grace: Duration = duration_field(
        "30m", "The longest `grace` that a job may ask for, unless preemptible."
    )
    placement_timeout: Duration = duration_field(
        "15m", "A job that has not got all its nodes by then gives back the others and waits again."
    )
    start_timeout: Duration = duration_field(
        "1h", "How long a rank waits for its disks, or for an image or a container that keeps failing."
    )
    peer_wait: Duration = duration_field("20m", "How long a rank waits for the others to start.")
    lost_node_after: Duration = duration_field("1m", "A node that is not Ready for this long is lost.")
    keep: Duration = duration_field(
        "400d",
        "How long after its end a job stays listed, with its code. Jobs of one sweep, pipeline or line of reruns "
        "go together, once the last is that old. Outputs are never deleted.",
    )
    keep_logs: Duration = duration_field("30d", "How long the database keeps the last 64 KiB of each log.")
    max_cpu: Quantity | None = Field(
        None, description="The most that a job may ask for on a node. Default: any."
    )
    max_memory: Quantity | None = Field(None, description="The same, of memory.")
    node_selector_keys: list[str] | None = Field(
        None, description="Labels that jobs may select on. Default: any."
    )
    toleration_keys: list[str] = Field([], description="Taints that jobs may ask to tolerate.")
    pull_policies: list[Literal["Always", "IfNotPresent", "Never"]] = Field(
        ["Always", "IfNotPresent", "Never"], description="Those that jobs may ask for."
    )
    data_claims: dict[str, list[str]] = Field(
        {}, description="Claims that jobs may mount as data, each with the groups that may. `[]` is everyone."
    )


class VariableSettings(Section):
    """`DevPod.variables`: keeping notebooks' variables across stops."""

    enabled: bool = Field(
        True, description="Save them on the user's workspace at each stop, and restore them."
    )
    max_size: Quantity = Field("20Gi", description="Of all the saves on one workspace. The oldest go first.")
    keep: Duration = duration_field("30d", "How long a save is kept.")


class PodSettings(Section):
    """`DevPod.pods`: what users may ask for a dev pod."""

    max_cpu: Quantity | None = Field(
        None, description="The most that a dev pod may ask for on a node. Default: `jobs.max_cpu`."
    )
    max_memory: Quantity | None = Field(None, description="The same, of memory. Default: `jobs.max_memory`.")


class Settings(Section):
    """All of `DevPod`'s settings, checked against one another."""

    gpu_types: dict[Name, GpuTypeSettings] | None = None
    gpu_defaults: GpuDefaults = GpuDefaults()
    images: dict[Name, ImageSettings] = {}
    image_policy: ImagePolicy = ImagePolicy()
    unlisted_pull_policy: Literal["Always", "IfNotPresent"] = "Always"
    volumes: dict[Annotated[str, _DISK_NAME], VolumeSettings] = {}
    group_volumes: GroupVolumes = {}
    shared: SharedSettings = SharedSettings()
    storage: StorageSettings = StorageSettings()
    accounts: AccountSettings = AccountSettings()
    account_hook: Callable[[Any], object] | None = None
    ssh: SshSettings
    pods: PodSettings = PodSettings()
    jobs: JobSettings = JobSettings()
    kernels: KernelSettings = KernelSettings()
    shares: ShareSettings = ShareSettings()
    multi_node: MultiNodeSettings = MultiNodeSettings()
    profiling: ProfilingSettings = ProfilingSettings()
    leases: LeaseSettings = LeaseSettings()
    queue: QueueSettings = QueueSettings()
    quotas: QuotaSettings = QuotaSettings()
    idle: IdleSettings = IdleSettings()
    variables: VariableSettings = VariableSettings()
    usage: UsageSettings = UsageSettings()
    notify: NotifySettings = NotifySettings()
    requests: RequestSettings = RequestSettings()
    users_trust_one_another: bool = False
    accept_unenforced_network_policies: bool = False
    gpus_follow_profiles: bool | None = None
    webhook_url: str = Field("", pattern=r"^(https?://\S+)?$", repr=False)
    login_lifetime: Duration = "90d"  # type: ignore[assignment]
    db_url: str = ""
    banner: str = ""
    common_claim: str | None = None
    """Not set by the operator: the claim that KubeSpawner makes, where that is one for all users."""

    @field_validator("gpu_types")
    @classmethod
    def _cpu_is_no_gpu(cls, types: dict[str, GpuTypeSettings] | None) -> dict[str, GpuTypeSettings] | None:
        if types and {"cpu", "none"} & types.keys():
            raise ValueError("the names cpu and none stand for a pod with no GPU; choose another")
        return types

    @field_validator("leases", "usage")
    @classmethod
    def _discovered_variants_follow_their_model(cls, section: Section, info: ValidationInfo) -> Section:
        if info.data.get("gpu_types") is not None:
            return section
        key = "types" if info.field_name == "leases" else "prices"
        return section.model_copy(update={key: with_variants(getattr(section, key))})

    @field_validator("images", mode="before")
    @classmethod
    def _an_image_may_be_a_string(cls, images: Any) -> Any:
        if not isinstance(images, dict):
            return images
        return {name: {"image": entry} if isinstance(entry, str) else entry for name, entry in images.items()}

    @field_validator("volumes", mode="before")
    @classmethod
    def _add_standard_disks(cls, volumes: Any) -> Any:
        if not isinstance(volumes, dict):
            return volumes
        filled = {}
        for name, entry in {**dict.fromkeys(STANDARD_DISKS, True), **volumes}.items():
            entry = {"enabled": entry} if isinstance(entry, bool) else entry
            defaults = {"mount_path": f"/{name}", "size": STANDARD_DISKS.get(name, "50Gi")}
            filled[name] = defaults | entry if isinstance(entry, dict) else entry
        return filled

    @field_validator("volumes")
    @classmethod
    def _disks_stay_apart(cls, volumes: dict[str, VolumeSettings]) -> dict[str, VolumeSettings]:
        paths = [
            volume.mount_path for name, volume in volumes.items() if volume.enabled or name == "workspace"
        ]
        if twice := {path for path in paths if paths.count(path) > 1}:
            raise ValueError(f"two disks have the mount_path {min(twice)}")
        for name, volume in volumes.items():
            if volume.sub_path and not volume.claim and name != "workspace":
                raise ValueError(f"{name}.sub_path applies to an existing claim; set claim too")
        workspace = volumes["workspace"]
        if workspace.claim and (workspace.read_only or not is_for_each_user(workspace.sub_path)):
            raise ValueError(
                "the workspace is each user's home, so on a shared claim it must be writable "
                "and have a sub_path with {owner} or {username}"
            )
        return volumes

    @field_validator("shared")
    @classmethod
    def _shared_shows_no_other_volume(cls, shared: SharedSettings, info: ValidationInfo) -> SharedSettings:
        for key in ("volumes", "group_volumes"):
            for name, volume in info.data.get(key, {}).items():
                check_shared_is_apart(shared, f"{key}.{name}", volume.claim, volume.sub_path)
        return shared

    @model_validator(mode="after")
    def _snapshots_are_of_disks(self) -> Self:
        if unknown := set(self.storage.snapshots_at_stop.disks) - self.volumes.keys():
            raise ValueError(f"storage.snapshots_at_stop.disks has {min(unknown)}, which is not in volumes")
        return self

    @property
    def disks(self) -> dict[str, VolumeSettings]:
        return {name: volume for name, volume in self.volumes.items() if volume.enabled}

    @property
    def operators_claims(self) -> set[str]:
        """The claims that hold several users' files. Nobody adopts or removes one, whatever its labels say."""
        named = (self.common_claim, *(volume.claim for volume in self.volumes.values()))
        return {claim for claim in named if claim}

    @property
    def home(self) -> str:
        return self.volumes["workspace"].mount_path
