"""What *Run again* asks for: the same terms as last time."""

from datetime import datetime, timedelta

from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.jobs.record import JobFacts
from devpod_spawner.core.queue.leases import LeaseRule
from devpod_spawner.core.units import parse_duration


def job_terms_again(
    asked: str | None, facts: JobFacts, rule: LeaseRule, now: datetime
) -> dict[str, str | None]:
    """A job's time limit with its extensions, and its booking if that is still ahead."""
    limit = facts.time_limit
    if limit and rule.most and limit > rule.most:  # an admin's extension was for that job alone
        limit = max(rule.most, parse_duration(asked) if asked else timedelta())
    return {
        "duration": format_duration(limit) if limit else asked,
        "at": facts.at.isoformat() if facts.at and facts.at > now else None,
    }
