"""The operator's rules for sharing GPUs: leases, the queue, quotas, idle culling and usage."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from devpod_spawner.core.settings.types import Duration, Groups, Name, Quantity, Section, duration_field

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class LeaseOverride(Section):
    """The leases of one GPU type or one hub group."""

    default: Duration | None = Field(None, description="In place of `leases.default`.")
    max: Duration | None = Field(None, description="In place of `leases.max`.")
    job_default: Duration | None = Field(None, description="In place of `leases.job_default`.")
    job_max: Duration | None = Field(None, description="In place of `leases.job_max`.")


class LeaseSettings(Section):
    """`DevPod.leases`: how long pods and jobs may run."""

    default: Duration = duration_field("8h", "The lease of a GPU pod that asks for none. `max` caps it.")
    max: Duration = duration_field("48h", "The longest that a GPU pod runs, extensions included.")
    job_default: Duration = duration_field("24h", "The limit of a job that asks for none. `job_max` caps it.")
    job_max: Duration = duration_field("7d", "The longest limit of a job, extensions included.")
    types: dict[Name, LeaseOverride] = Field(
        {},
        description="By GPU type. Pods with no GPU have a lease only if they ask, or `cpu` is listed here.",
    )
    groups: dict[str, LeaseOverride] = Field(
        {}, description="By hub group. It wins over `types`, and of several groups the longest wins."
    )
    warnings: list[Duration] = Field(
        ["30m", "5m"],  # type: ignore[list-item]
        max_length=10,
        description="How long before the end the user is warned.",
    )
    leeway: Duration = duration_field(
        "2m",
        "Pods and jobs end themselves this much late if the hub has not ended them. "
        "Keep it above 90s, which an extension can take to reach a pod.",
    )


class PriorityClass(Section):
    """An entry of `DevPod.queue.classes`."""

    priority: int = Field(description="Higher goes first. Requests in no class have 0.")
    groups: Groups = []
    on_request: bool = Field(
        False,
        description="Only for requests that name it. Otherwise users get the highest that they may use.",
    )


class CpuPool(Section):
    """Nodes without GPUs that an autoscaler can add."""

    max_nodes: PositiveInt = Field(description="How many nodes the autoscaler may add.")
    cpu: Quantity = Field(description="The most that one pod can request on such a node.")
    memory: Quantity = Field(description="The same, of memory.")


class LongWork(Section):
    """`DevPod.queue.long_work`: keeps one person from taking a whole GPU type for days."""

    after: Duration = duration_field(
        "24h", "A pod or job whose lease is longer than this, extensions included, is long work."
    )
    percent: int = Field(
        50,
        ge=1,
        le=100,
        description="The part of each type's GPUs that one person's long work may hold, rounded down but at least "
        "one GPU. More waits, and a single request for more is refused. Preemptible jobs do not count. "
        "100 turns the rule off.",
    )
    exempt_groups: list[str] = Field([], description="Hub groups whose members the rule does not bind.")


class QueueSettings(Section):
    """`DevPod.queue`: priorities, fair share and bookings."""

    classes: dict[Name, PriorityClass] = Field({}, description="Priority classes, by name.")
    hold_after: Duration = duration_field(
        "24h",
        "After this wait, the start of a person's oldest request is held: no priority or extension delays it. "
        "Once it has also waited for a third of its lease, it goes first in its class.",
    )
    half_life: Duration = duration_field("24h", "In fair share, a GPU-hour this old counts half.")
    long_work: LongWork = Field(
        LongWork(), description="How much of a GPU type one person may hold for long."
    )
    book_ahead: Duration = duration_field("90d", "How far ahead a booking may start.")
    booked_gpu_hours: Amount = Field(800, description="The GPU-hours that one user may have booked ahead.")
    booking_groups: Groups = Field([], description="Hub groups that may book ahead. Empty: everyone.")
    head_start: bool = Field(
        True,
        description="While a request waits, pull its image onto the nodes that it is expected to get, "
        "and make those of its disks that would be tied to no node.",
    )
    public: bool = Field(False, description="Show every user a read-only page of who has what.")
    gpu_share_percent: float = Field(
        90,
        ge=10,
        le=99,
        description="The part of a GPU node's CPU and memory that goes with its GPUs. Work without GPUs gets the rest.",
    )
    cpu_pool: CpuPool | None = Field(
        None,
        description="Nodes without GPUs that an autoscaler adds, which needs the GPU nodes to be tainted. "
        "Left out, work without GPUs must fit the nodes that are there.",
    )


class Limits(Section):
    """The quotas of one user or one group."""

    gpus: NonNegativeInt | None = Field(None, description="GPUs at once, in pods and jobs together.")
    gpus_by_type: dict[Name, NonNegativeInt] = Field({}, description="The same, for each GPU type.")
    pod_gpus: NonNegativeInt | None = Field(None, description="GPUs at once in dev pods.")
    pods: NonNegativeInt | None = Field(None, description="Dev pods at once, with GPUs or without.")
    waiting: NonNegativeInt | None = Field(
        None, description="Waiting requests and bookings. A sweep counts as one."
    )
    weekly_gpu_hours: Amount | None = Field(None, description="GPU-hours in a week, from Monday 00:00 UTC.")
    storage: Quantity | None = Field(
        None, description="The sizes of disks and snapshots together, such as `1Ti`."
    )


class QuotaSettings(Section):
    """`DevPod.quotas`: whose `Limits` are which."""

    default: Limits = Field(Limits(), description="For each user. What is left out has no limit.")
    members: dict[str, Limits] = Field(
        {},
        description="For each member of a hub group. Each limit wins over `default`'s, and of several the highest.",
    )
    users: dict[str, Limits] = Field(
        {}, description="For one user. Each limit wins over `default`'s and `members`'."
    )
    groups: dict[str, Limits] = Field({}, description="For all the members of a hub group together.")


class IdleSettings(Section):
    """`DevPod.idle`: when a pod is idle, and what is done about it."""

    mode: Literal["cull", "report", "off"] = Field(
        "cull", description="`report` shows and logs what would be stopped, and warns and stops nobody."
    )
    after: Duration = duration_field("1h", "A pod with no person and no compute for this long is idle.")
    warning: Duration = duration_field("10m", "How long before that its user is warned. Never cut short.")
    gpu_percent: Amount = Field(5, le=100, description="A GPU used more than this is busy.")
    cpu_cores: Amount = Field(0.25, description="A pod that uses more cores than this is busy.")
    cpu_pods: bool = Field(True, description="Whether pods with no GPU are culled too.")
    sample_every: Duration = duration_field("30s", "How often the hub asks each pod's probe.")
    longest_exemption: Duration = duration_field("30d", "The longest exemption that an admin may give.")

    @model_validator(mode="after")
    def _samples_are_frequent_enough(self) -> Self:
        if self.sample_every > self.after:
            raise ValueError("sample_every must not be longer than after")
        return self


class UsageSettings(Section):
    """`DevPod.usage`: prices, who pays, and how long history is kept."""

    prices: dict[Name, Amount] = Field({}, description="The price of one GPU-hour, by GPU type.")
    accounts: list[str] = Field(
        [],
        description="The hub groups that pay. A run is billed to the first that its user is in. "
        "Empty: the first of their groups by name.",
    )
    currency: str = Field("USD", max_length=10, description="Shown beside costs.")
    keep: Duration = duration_field("400d", "How long history, usage and the audit log are kept.")
    keep_samples: Duration = duration_field("7d", "How long utilisation samples and notices are kept.")
