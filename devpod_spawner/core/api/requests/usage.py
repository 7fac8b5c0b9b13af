"""Queries for usage and history."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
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
    """The period and format of a usage report."""

    since: Bound | None = Field(None, description="Default: Monday 00:00 UTC of this week.")
    until: Bound | None = Field(None, description="Default: now.")
    format: Literal["json", "csv"] = "json"


class ReadAllUsage(Period):
    """A usage report on everyone."""

    by: Literal["user", "group", "type"] = Field(
        "user", description="Users and groups are split by type too."
    )


class ReadHistory(Query):
    """The filters of the list of runs."""

    since: Bound | None = Field(None, description="Only runs that started at this time or later.")
    until: Bound | None = Field(None, description="Only runs that started before this time.")
    node: Short | None = Field(None, description="Only runs that had this node.")
    limit: int = Field(100, ge=1, le=10_000, description="The newest this many.")
    format: Literal["json", "csv"] = "json"


class ReadAllHistory(ReadHistory):
    """The filters of the list of everyone's runs."""

    user: Short | None = None
