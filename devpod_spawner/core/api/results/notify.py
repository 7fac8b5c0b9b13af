"""Results about where a user is told of things."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

Occasion = Literal["start", "end", "fail", "pod", "warning"]


@dataclass(kw_only=True)
class NotifyService:
    """A kind of address that this hub may send to."""

    service: str
    title: str
    example: Annotated[str, "The form of its addresses."]


@dataclass(kw_only=True)
class NotifyTarget:
    """A place where you are told."""

    name: str
    service: str
    to: Annotated[str, "The e-mail address, or only the host of a URL, since the rest is a secret."]
    when: Annotated[list[Occasion], "A job's own `notify` overrides `start`, `end` and `fail`."]
    added_at: datetime
    waiting: Annotated[int, "How many notices have yet to reach it."]
    problem: Annotated[str | None, "Why they do not."]


@dataclass(kw_only=True)
class NotifyTest:
    """What came of a test notice."""

    name: str
    sent: bool
    problem: str | None
