"""Requests to change quotas and to make announcements."""

from datetime import datetime

from pydantic import Field

from devpod_spawner.core.api.requests import Query, Request, Short
from devpod_spawner.core.api.requests.admin import Act, Reason
from devpod_spawner.core.api.requests.usage import Bound
from devpod_spawner.core.api.results.operations import QuotaLimit, QuotaScope
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.settings.policy import Limits
from devpod_spawner.core.units import parse_duration

_SCOPE = "`user`, `members` for each of a group's, `group` for them together, or `default` for everyone."
_NAME = "The user or the group. Not for `default`."


class WithAnEnd(Request):
    """Something that lasts until a time, or for a time."""

    until: Bound | None = Field(None, description="Its end, with an offset: `2027-01-12T09:00+01:00`.")
    duration: Short | None = Field(None, description="In place of `until`: how long it lasts, such as `7d`.")

    def end(self, now: datetime) -> datetime | None:
        if self.until and self.duration is not None:
            raise Refusal("bad_request", "Give an end or a duration, not both.", "duration")
        if self.until and self.until <= now:
            raise Refusal(
                "bad_time", "That end has passed. Give a later one, or a duration (--for).", "until"
            )
        with about("duration"):
            return self.until if self.duration is None else now + parse_duration(self.duration)


class QuotaLimits(Limits):
    """Limits as in `DevPod.quotas`."""


class SetQuota(Act, WithAnEnd):
    """Set some limits on top of the settings. With no end, they hold until they are removed."""

    scope: QuotaScope = Field("user", description=_SCOPE)
    name: Short | None = Field(None, description=_NAME)
    limits: QuotaLimits = Field(description="Those that are left out stay as they are.")


class RemoveQuota(Query):
    """Go back to the settings' limits."""

    scope: QuotaScope = Field("user", description=_SCOPE)
    name: Short | None = Field(None, description=_NAME)
    limit: QuotaLimit | None = Field(None, description="Only this one. Default: all that were set.")
    gpu_type: Short | None = Field(None, description="Only the limit on this type.")
    reason: Reason = Field(description="Goes to the audit log.")


class Announce(WithAnEnd):
    """Tell everyone something. With no end, it is shown for 7 days."""

    message: str = Field(min_length=1, max_length=500, description="Plain text. Line breaks become spaces.")
