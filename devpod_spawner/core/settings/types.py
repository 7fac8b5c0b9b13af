"""The kinds of value that settings take."""

import re
from datetime import timedelta
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.units import parse_duration, parse_quantity


def _positive_quantity(value: object) -> str:
    if parse_quantity(str(value)) <= 0:
        raise ValueError("must be more than 0")
    return str(value)


def _duration(value: object) -> timedelta:
    try:
        return parse_duration(str(value))
    except Refusal as refusal:
        raise ValueError(refusal.message) from None


def matching(pattern: str, problem: str) -> AfterValidator:
    """A validator that says `problem` of a text that does not match."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(problem)
        return value

    return AfterValidator(check)


def absolute_path(path: str) -> str:
    if not path.startswith("/") or ".." in path.split("/"):
        raise ValueError("must be an absolute path")
    return str(PurePosixPath("/", path.lstrip("/")))


_NAME = matching(
    r"[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?",
    "a name takes up to 63 lower-case letters, digits, dots, hyphens and underscores",
)
Quantity = Annotated[str, BeforeValidator(_positive_quantity)]
Duration = Annotated[timedelta, BeforeValidator(_duration)]
Name = Annotated[str, _NAME]
Counts = Annotated[list[PositiveInt], Field(min_length=1)]
Groups = Annotated[list[str], Field(description="Hub groups that may use it. Empty: everyone.")]


def duration_field(default: str, description: str) -> Any:
    return Field(default, description=description)


class Section(BaseModel):
    """A part of the settings, which refuses unknown keys and never changes."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)
