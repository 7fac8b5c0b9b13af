"""Maintenance, and reservations for groups."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal


@dataclass(kw_only=True)
class Affected:
    """A pod or a job that was there before a maintenance or a reservation, and crosses it."""

    owner: str
    kind: Literal["pod", "job"]
    name: Annotated[str, "The pod's name or the job's id."]
    effect: Annotated[
        Literal["stopped", "stays", "delayed"],
        "`stopped`: as the maintenance begins. `stays`: in the reservation, to the end of its lease. "
        "`delayed`: a booking or a held start that no other node can keep on time.",
    ]
    at: Annotated[datetime | None, "When it is stopped, has gone, or now starts. Null: unknown."]


@dataclass(kw_only=True)
class Window:
    """A maintenance, or with a `group`, a reservation."""

    id: Annotated[str, "Empty after a dry run."]
    nodes: list[str]
    start: datetime
    end: datetime | None
    reason: str
    group: str | None = None
    gpu_type: Annotated[str | None, "Set for a reservation of a number of GPUs."] = None
    gpus: Annotated[int | None, "That number."] = None
    missing_gpus: Annotated[int, "The part of it whose nodes are away or closed, with no room on others."] = 0


@dataclass(kw_only=True)
class NewWindow(Window):
    """A maintenance or a reservation that was just added, and whom it affects."""

    affected: list[Affected]
