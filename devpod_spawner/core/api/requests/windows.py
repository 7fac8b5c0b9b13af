"""Requests to plan a maintenance, or to reserve GPUs for a group."""

from typing import Annotated

from pydantic import Field

from devpod_spawner.core.api.requests import Query, Request, Short
from devpod_spawner.core.api.requests.admin import Reason

Nodes = Annotated[list[Short], Field(max_length=10_000)]
_AT = "Its start: `now`, or a time with an offset up to two years ahead, such as `2027-01-12T09:00+01:00`."


class AddWindow(Request):
    """What a maintenance and a reservation share."""

    reason: Reason = Field(description="Goes to the users whom it affects, and to the audit log.")
    dry_run: bool = Field(False, description="Say whom it would affect, and change nothing.")


class AddMaintenance(AddWindow):
    """Close some nodes for a time."""

    nodes: Nodes = Field(min_length=1, description="The nodes' names.")
    at: Short = Field(description=_AT)  # no default, as one that begins now stops work at once
    duration: Short = Field(description="How long it lasts, such as `4h`.")


class AddReservation(AddWindow):
    """Keep a number of GPUs, or whole nodes, for a group."""

    group: Short = Field(description="One of the hub's groups.")
    gpu: Short | None = Field(
        None, description="A type and a number in all, such as `a100:30`. Or give `nodes`."
    )
    nodes: Nodes = Field([], description="Nodes whose GPUs are all the group's.")
    at: Short = Field("now", description=_AT)
    duration: Short | None = Field(
        None, description="How long it lasts. With `nodes`, the default is no end."
    )


class RemoveWindow(Query):
    """Call off a maintenance or a reservation, or end it early."""

    reason: Reason | None = Field(
        None, description="Goes to the users whom it affects, and to the audit log."
    )
