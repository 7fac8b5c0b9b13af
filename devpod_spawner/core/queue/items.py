"""Requests, as the queue sees them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from devpod_spawner.core.api.results import Purpose
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.demand import Constraints, Demand
from devpod_spawner.core.objects import Obj, claims_of, pod_requests
from devpod_spawner.core.queue.allocations import grace_of
from devpod_spawner.core.queue.image_pulls import ImagePull
from devpod_spawner.core.queue.leases import Kind, Work

NEVER = math.inf
# Seconds left between one request's end and the next one's start, for stopping and starting to run late in.
SLACK = 10
# Seconds for a resize's warning and its new start, beside the old pod's grace period.
_HANDOVER = 90


class ResourceRequest(BaseModel):
    """What a request needs. It is stored with a waiting pod, so a later release must be able to read it."""

    gpu_type: str | None = None
    gpus: int = 0
    """The GPUs on each node. `requests` are for each node too."""
    blocked_gpus: int = 0
    """The other GPUs on each node whose CPU or memory it takes."""
    nodes: int = 1
    requests: dict[str, int] = {}
    tolerations: list[Obj] = []
    node_selector: dict[str, str] = {}
    node_terms: list[Obj] = []
    claims: list[str] = []
    duration: timedelta | None = None
    grace: timedelta = timedelta(seconds=30)
    at: datetime | None = None
    priority: str | None = None
    preemptible: bool = False
    image: str | None = None
    """Shown to users, and tells which build a waiting pod keeps."""
    pull: ImagePull | None = None
    interactive: Purpose | None = None
    replaces: str | None = None
    """For a resize, the key of the dev pod that is stopped at its turn. What that holds counts towards it."""
    keeps_end: bool = False
    """It ends when that pod would. `duration` is then for the case that the pod has ended first."""
    ends_at: datetime | None = None
    """The latest end of its lease, whenever it starts."""
    leased_since: datetime | None = None
    min_duration: timedelta | None = None
    """If set, `duration` may be cut down to this, to start sooner."""
    alternatives: "list[ResourceRequest]" = []
    """The same request on the other GPU types that would do."""

    @classmethod
    def any_of(cls, forms: "Sequence[ResourceRequest]") -> "ResourceRequest":
        return forms[0].model_copy(update={"alternatives": list(forms[1:])})

    @property
    def is_flexible(self) -> bool:
        return bool(self.alternatives or self.min_duration)

    @property
    def forms(self) -> "list[ResourceRequest]":
        """The request on each of its GPU types."""
        return [self.any_of([self]), *self.alternatives] if self.alternatives else [self]

    def on_type(self, gpu_type: str | None) -> "ResourceRequest":
        return next(each for each in self.forms if each.gpu_type == gpu_type)

    @classmethod
    def of(cls, spec: Obj, **rest: object) -> "ResourceRequest":
        constraints = Constraints.of(spec)
        return cls.model_validate(
            {"requests": pod_requests(spec), "claims": sorted(claims_of(spec)), "grace": grace_of(spec)}
            | {"pull": ImagePull.of(spec)}
            | vars(constraints)
            | rest
        )

    @classmethod
    def of_demand(cls, demand: Demand, **rest: object) -> "ResourceRequest":
        gpus = {"gpu_type": demand.gpu.type.name, "gpus": demand.gpu.count} if demand.gpu else {}
        return cls.model_validate({"requests": demand.requests} | gpus | vars(demand.constraints) | rest)

    @property
    def constraints(self) -> Constraints:
        return Constraints(self.tolerations, self.node_selector, self.node_terms)

    @property
    def all_gpus(self) -> int:
        return self.gpus * self.nodes

    @property
    def charged_gpus(self) -> int:
        """The GPUs that quotas, budgets and fair share count."""
        return (self.gpus + self.blocked_gpus) * self.nodes

    @property
    def seconds(self) -> float:
        return NEVER if self.duration is None else math.ceil(self.duration.total_seconds())

    @property
    def gpu_hours(self) -> float:
        return self.charged_gpus * self.seconds / 3600 if self.gpus else 0

    @property
    def handover(self) -> float:
        """The seconds from its turn to its start."""
        return _HANDOVER + self.grace.total_seconds() if self.replaces else 0

    def end_from(self, start: datetime) -> datetime | None:
        return min(
            filter(None, [start + self.duration if self.duration else None, self.ends_at]), default=None
        )

    @property
    def span(self) -> float:
        """The seconds for which it keeps others from its place."""
        return self.seconds + self.grace.total_seconds() + (0 if self.ends_at else self.handover + SLACK)


@dataclass(frozen=True, slots=True)
class Slot:
    """A start and its nodes. Here and in the plan, times are whole seconds since 1970."""

    start: float
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class QueueItem:
    """A dev pod or a job that waits in the queue."""

    id: str
    kind: Kind
    owner: str
    name: str | None
    request: ResourceRequest
    queued_at: datetime
    reservation: Slot | None = None
    """A held start, or where a booking is kept."""
    moved: int = 0
    """How far an admin has moved it. Higher goes first."""
    sweep: str | None = None
    max_parallel: int | None = None
    not_before: datetime | None = None
    stalled: Refusal | None = None
    """Why it cannot start just now, where that is something that the plan cannot see."""
    requeued_at: datetime | None = None
    """When a job's last attempt ended. It keeps the place of `queued_at`."""
    failed_on: tuple[str, ...] = ()
    """The nodes that have just failed a job, the latest first."""
    promised: float | None = None
    """The first start that it was shown."""
    asked: ResourceRequest | None = None
    """In a plan, the flexible request of which `request` is the chosen form."""

    @property
    def form_key(self) -> tuple[str, str | None, timedelta | None]:
        """Tells apart the forms of one item, which share its id."""
        return self.id, self.request.gpu_type, self.request.duration

    @property
    def work(self) -> Work:
        return self.request.interactive or self.kind

    @property
    def is_reserved(self) -> bool:
        return bool(self.reservation or self.request.at)

    @property
    def line(self) -> tuple[str, str | None]:
        """Its owner and GPU type, within which requests keep their order."""
        return self.owner, self.request.gpu_type


def as_seconds(moment: datetime) -> int:
    return math.ceil(moment.timestamp())


def as_moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
