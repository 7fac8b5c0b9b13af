"""Reading the queue, limits, usage and notices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import times
from ..models.sharing import Forecast, Limits, Notice, Waiting
from ..records import Records
from ..times import Duration, When
from .base import Calls

# The methods import these, so that other commands do not pay for them at start.
if TYPE_CHECKING:
    from ..models.operations import Announcement
    from ..models.top import Use
    from ..models.usage import Run, Usage


class QueueCalls(Calls):
    """The methods of `Client` for the queue, limits, usage and notices."""

    def queue(self, limit: int = 200) -> Records[Waiting]:
        """Your pods and jobs that wait, in order, and your bookings."""
        return self._list(Waiting, "queue", limit=limit)

    def forecast(
        self,
        gpu: str,
        *,
        duration: Duration | None = None,
        priority: str | None = None,
        profiling: bool = False,
        nodes: int | None = None,
        cpu: str | float | None = None,
        memory: str | None = None,
        image: str | None = None,
        disk: str | None = None,
        profile: str | None = None,
    ) -> Forecast:
        """When a dev pod that you asked for now would start. Changes nothing."""
        terms = {"duration": duration, "priority": priority, "profiling": "true" if profiling else None}
        choices = {"image": image, "disk": disk, "profile": profile, "cpu": cpu, "memory": memory}
        return self._read(Forecast, "queue/forecast", gpu=gpu, nodes=nodes, **choices, **terms)

    def limits(self) -> Limits:
        """Your quotas with their use, your lease limits, and the priority classes that you may ask for."""
        return self._read(Limits, "limits")

    def notices(self, limit: int = 20) -> Records[Notice]:
        """What the hub and its admins have told you, newest first."""
        return self._list(Notice, "notices", limit=limit)

    def announcements(self) -> Records[Announcement]:
        """What the admins are telling everyone, oldest first."""
        from ..models.operations import Announcement

        return self._list(Announcement, "announcements")

    def top(self, limit: int = 200) -> Records[Use]:
        """What your running pods and jobs use, now and over the last hours."""
        from ..models.top import Use

        return self._list(Use, "top", limit=limit)

    def usage(self, *, since: When = None, until: When = None) -> Usage:
        """Your GPU-hours by type. The default period is the week that budgets count."""
        from ..models.usage import Usage

        return self._read(Usage, "usage", **times.period(since, until))

    def usage_csv(self, *, since: When = None, until: When = None) -> str:
        """The same as `usage`, as CSV."""
        return self._csv("usage", **times.period(since, until))

    def history(self, limit: int = 100, *, since: When = None, until: When = None) -> Records[Run]:
        """The runs of your pods and jobs, newest first."""
        from ..models.usage import Run

        return self._list(Run, "history", limit=limit, **times.period(since, until))

    def history_csv(self, limit: int = 100, *, since: When = None, until: When = None) -> str:
        """The same as `history`, as CSV."""
        return self._csv("history", limit=limit, **times.period(since, until))
