"""Requests to the admin API and to the board."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from devpod_spawner.core.api.requests import Query, Request, Short

Reason = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$"
    ),
]


class Act(Request):
    """An admin's action, with its reason."""

    reason: Reason = Field(description="Goes to the user and the audit log.")


class Stop(Act):
    """Stop someone's pod or job."""

    if_waiting: bool = Field(False, description="Refuse if it has left the queue and started.")


class Extend(Act):
    """Give someone's pod or job more time."""

    by: Short = Field(description="A duration, such as `2h`.")


class Exempt(Act):
    """Spare a pod from idle culling."""

    duration: Short | None = Field(description="How long it is not culled. Null ends the exemption.")


class Move(Act):
    """Move a waiting request in the queue."""

    to: Literal["front", "back", "normal"]


class Cull(Request):
    """Stop idle pods, or preview that."""

    idle_for: Short | None = Field(None, description="Default: `idle.after`.")
    dry_run: bool = Field(False, description="Say who would go, and stop nobody.")
    only: list[Short] | None = Field(
        None, max_length=10_000, description="The ids from a preview. Those that have woken since are spared."
    )
    reason: Reason | None = Field(None, description="Needed unless `dry_run` is set.")


class RemoveDisk(Query):
    """Delete a deleted user's disk."""

    reason: Reason | None = Field(None, description="Goes to the audit log.")


class ListWork(Query):
    """The filters and order of the list of running pods and jobs."""

    search: Short | None = Field(None, description="Part of the user, the name or the node.")
    kind: Literal["pod", "job"] | None = None
    gpu_type: Short | None = None
    activity: Literal["active", "idle", "unknown"] | None = None
    sort: Literal["owner", "name", "gpus", "use", "idle", "left", "started"] = "gpus"
    descending: bool = True
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=10_000)


class ListNodes(Query):
    """The filters of the node map."""

    search: Short | None = Field(None, description="Part of the node's name, or of a user on it.")
    gpu_type: Short | None = None
    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=10_000)


class ReadTimeline(Query):
    """The span and filters of the timeline."""

    hours: int = Field(48, ge=1, le=24 * 366)
    gpu_type: Short | None = None
    limit: int = Field(200, ge=1, le=10_000)


class ListAllQueue(Query):
    """The filters of the list of everyone's waiting requests."""

    gpu_type: Short | None = None
    offset: int = Field(0, ge=0)
    limit: int = Field(200, ge=1, le=10_000)


class ReadAudit(Query):
    """The filters of the audit log."""

    user: Short | None = None
    action: Short | None = Field(None, description="Such as `stop` or `backup`.")
    before: int | None = Field(
        None, ge=1, lt=2**31, description="Only entries older than the one with this id."
    )
    limit: int = Field(100, ge=1, le=10_000)
