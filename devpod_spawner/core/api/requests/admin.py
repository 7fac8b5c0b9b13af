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
    reason: Reason = Field(description="Goes to the user and the audit log.")


class Extend(Act):
    by: Short = Field(description="A duration, such as `2h`.")


class Exempt(Act):
    duration: Short | None = Field(description="How long it is not culled. Null ends the exemption.")


class Move(Act):
    to: Literal["front", "back", "normal"]


class Cull(Request):
    idle_for: Short | None = Field(None, description="Default: `idle.after`.")
    dry_run: bool = Field(False, description="Say who would go, and stop nobody.")
    only: list[Short] | None = Field(
        None, max_length=10_000, description="The ids from a preview. Those that have woken since are spared."
    )
    reason: Reason | None = Field(None, description="Needed unless `dry_run` is set.")


class RemoveDisk(Query):
    reason: Reason | None = Field(None, description="Goes to the audit log.")


class ListWork(Query):
    search: Short | None = Field(None, description="Part of the user, the name or the node.")
    kind: Literal["pod", "job"] | None = None
    gpu_type: Short | None = None
    activity: Literal["active", "idle", "unknown"] | None = None
    sort: Literal["owner", "name", "gpus", "use", "idle", "left", "started"] = "gpus"
    descending: bool = True
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=10_000)


class ListNodes(Query):
    search: Short | None = Field(None, description="Part of the node's name, or of a user on it.")
    gpu_type: Short | None = None
    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=10_000)


class ReadTimeline(Query):
    hours: int = Field(48, ge=1, le=24 * 366)
    gpu_type: Short | None = None
    limit: int = Field(200, ge=1, le=10_000)


class ListAllQueue(Query):
    gpu_type: Short | None = None
    offset: int = Field(0, ge=0)
    limit: int = Field(200, ge=1, le=10_000)


class ReadAudit(Query):
    user: Short | None = None
    before: int | None = Field(
        None, ge=1, lt=2**31, description="Only entries older than the one with this id."
    )
    limit: int = Field(100, ge=1, le=10_000)
