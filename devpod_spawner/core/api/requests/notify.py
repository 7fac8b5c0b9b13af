"""The bodies that say where and when a user is told of things."""

from pydantic import Field

from devpod_spawner.core.api.requests import Request
from devpod_spawner.core.api.results.notify import Occasion

_WHEN = (
    "A job's `start`, its `end` in any way, or only a `fail`; a waiting `pod`'s turn; any other `warning` "
    "on the dashboard. With none, only jobs that have `notify` are told of."
)


class AddNotifyTarget(Request):
    """Add a place where you are told. An address that you have already is changed instead."""

    address: str = Field(
        max_length=2000,
        repr=False,
        description="An e-mail address, or a webhook's URL as its service gives it.",
    )
    name: str | None = Field(None, max_length=100, description="Default: that of its service.")
    when: list[Occasion] | None = Field(None, max_length=16, description=f"{_WHEN} Default: `end` and `pod`.")


class ChangeNotifyTarget(Request):
    """Change when a place is told."""

    when: list[Occasion] = Field(max_length=16, description=_WHEN)
