"""Usage and history, as the API takes and gives them. Fields may be added, never renamed or removed."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field
from pydantic_core import PydanticCustomError

from devpod_spawner.core.api.requests import Query, Short


def _bound(given: object) -> datetime:
    with suppress(ValueError):
        time = datetime.fromisoformat(str(given))
        if time.tzinfo and 1970 <= time.year <= 9000:
            return time
    raise PydanticCustomError(
        "bad_time",
        "Give a time with its offset, in the years 1970 to 9000, such as 2027-01-12T09:00Z. In a URL, + is %2B",
    )


Bound = Annotated[datetime, BeforeValidator(_bound)]


class Period(Query):
    since: Bound | None = Field(None, description="Default: Monday 00:00 UTC of this week.")
    until: Bound | None = Field(None, description="Default: now.")
    format: Literal["json", "csv"] = "json"


class ReadAllUsage(Period):
    by: Literal["user", "group", "type"] = Field(
        "user", description="Users and groups are split by type too."
    )


class ReadHistory(Query):
    since: Bound | None = Field(None, description="Only runs that started at this time or later.")
    until: Bound | None = Field(None, description="Only runs that started before this time.")
    limit: int = Field(100, ge=1, le=10_000, description="The newest this many.")
    format: Literal["json", "csv"] = "json"


class ReadAllHistory(ReadHistory):
    user: Short | None = None


class UsageRow(BaseModel):
    user: str | None
    group: str | None
    gpu_type: str
    gpu_hours: float
    preemptible_gpu_hours: float = Field(description="The part of `gpu_hours` that no budget counts.")
    idle_gpu_hours: float = Field(description="The part of `gpu_hours` with no person and no compute.")
    cost: float | None = Field(description="Null where the type had no price.")
    currency: str | None = None


class Usage(BaseModel):
    since: datetime
    until: datetime
    gpu_hours: float
    cost: float | None = Field(description="Null with no prices, or with prices in several currencies.")
    currency: str | None
    rows: list[UsageRow]


class Run(BaseModel):
    """One run of a dev pod, or one attempt of a job."""

    kind: Literal["pod", "job"]
    name: str = Field(description="The pod's name or the job's id.")
    owner: str
    gpu_type: str | None
    gpus: int = Field(description="On all its nodes together.")
    preemptible: bool
    started_at: datetime
    ended_at: datetime | None
    gpu_hours: float
    cost: float | None
    reason: str | None = Field(description="Why it ended, where that is known.")
    charged_gpus: int = Field(description="`gpus`, and the others whose CPU or memory it took.")
    group: str | None = Field(description="The one that it is billed to.")
    currency: str | None
