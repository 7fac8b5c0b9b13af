"""The terms that a user asks for, held to the operator's rules: how long, when, and in which class."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from devpod_spawner.core.api.requests import PodOptions, SubmitJob
from devpod_spawner.core.api.results import Purpose
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.queue.leases import Work, lease_rule
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.settings.policy import QueueSettings
from devpod_spawner.core.users.people import is_open_to


@dataclass(frozen=True)
class Terms:
    """A request's lease, booked time and priority class, once checked."""

    duration: timedelta | None
    at: datetime | None
    priority: str | None


def settle_terms(
    asked: PodOptions | SubmitJob,
    gpu_type: str | None,
    groups: Collection[str],
    settings: Settings,
    now: datetime,
    interactive: Purpose | None = None,
) -> Terms:
    kind: Work = interactive or ("job" if isinstance(asked, SubmitJob) else "pod")
    if isinstance(asked, SubmitJob) and asked.at and (asked.preemptible or asked.sweep or asked.trials):
        what = "A preemptible job" if asked.preemptible else "A sweep"
        raise Refusal("bad_request", f"{what} cannot be booked. Leave the time out.", "at")
    return Terms(
        lease_rule(settings.leases, kind, gpu_type, groups).choose(asked.duration),
        _booking_time(asked.at, settings.queue, groups, now) if asked.at else None,
        choose_priority(asked.priority, settings.queue, groups),
    )


def _booking_time(text: str, queue: QueueSettings, groups: Collection[str], now: datetime) -> datetime:
    if not is_open_to(queue.booking_groups, groups):
        allowed = " or ".join(queue.booking_groups)
        message = f"Only members of {allowed} may book ahead. Leave the time out, and wait in the queue."
        raise Refusal("not_allowed", message, "at")
    at = read_start(text, now)
    if at > now + queue.book_ahead:
        message = f"A booking may be {format_duration(queue.book_ahead)} ahead at most. Book it later."
        raise Refusal("bad_time", message, "at")
    return at


def read_start(text: str, now: datetime) -> datetime:
    """Read a time with its offset. One that has only just passed counts as now."""
    try:
        at = datetime.fromisoformat(text.strip()).replace(microsecond=0)
    except ValueError:
        at = None
    offset = at.utcoffset() if at else None
    if at is None or offset is None or offset % timedelta(minutes=1):
        message = f"{quoted(text)} is not a time with an offset. Write it as 2027-01-12T09:00+01:00."
        raise Refusal("bad_time", message, "at")
    if at < now - timedelta(minutes=1):
        raise Refusal("bad_time", f"{quoted(text)} is in the past. Give a later time, or none.", "at")
    return max(at, now.replace(microsecond=0).astimezone(at.tzinfo))


def classes_open_to(queue: QueueSettings, groups: Collection[str]) -> list[str]:
    """The priority classes that these groups may use, the highest first."""
    names = (name for name, each in queue.classes.items() if is_open_to(each.groups, groups))
    return sorted(names, key=lambda name: -queue.classes[name].priority)


def choose_priority(asked: str | None, queue: QueueSettings, groups: Collection[str]) -> str | None:
    """Check the class that was asked for, or give the highest that comes without asking."""
    offered = classes_open_to(queue, groups)
    if not asked:
        return next((name for name in offered if not queue.classes[name].on_request), None)
    if asked.lower() not in offered:
        advice = f"Yours are: {', '.join(offered)}." if offered else "Leave it out."
        raise Refusal("no_such_priority", f"You have no priority class {quoted(asked)}. {advice}", "priority")
    return asked.lower()
