"""How long a dev pod or a job may run."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from devpod_spawner.core.api import results
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.policy import LeaseSettings
from devpod_spawner.core.units import parse_duration

Kind = Literal["pod", "job"]
Work = Kind | results.Purpose
"""What leases and quotas go by. An interactive job has a dev pod's."""

_CPU = "cpu"
# The backstop must not come before the pod's own ending, which is gentler.
_BACKSTOP_MARGIN = timedelta(minutes=1)


@dataclass(frozen=True)
class LeaseRule:
    """The default and the longest lease for one kind of work. None means no limit."""

    kind: Work
    default: timedelta | None
    most: timedelta | None
    """The longest for this user, extensions included."""
    ceiling: timedelta | None
    """The longest for anyone, and so for an admin's extension."""

    def choose(self, asked: str | None) -> timedelta | None:
        if not asked:
            return self.default
        with about("duration"):
            duration = parse_duration(asked)
        if self.most and duration > self.most:
            raise Refusal(
                "lease_too_long",
                f"This {self.kind} may run for {format_duration(self.most)} at most, so "
                f"{format_duration(duration)} is too long. Ask for less.",
                "duration",
            )
        return duration


def lease_rule(leases: LeaseSettings, kind: Work, gpu_type: str | None, groups: Collection[str]) -> LeaseRule:
    if kind == "pod" and gpu_type is None and _CPU not in leases.types:
        return LeaseRule(kind, None, None, None)

    def setting(name: str, of_groups: Collection[str]) -> timedelta:
        key = f"job_{name}" if kind == "job" else name
        by_group = (getattr(leases.groups.get(group), key, None) for group in of_groups)
        by_type = getattr(leases.types.get(gpu_type or _CPU), key, None)
        found: timedelta = max(filter(None, by_group), default=by_type or getattr(leases, key))
        return found

    most = setting("max", groups)
    ceiling = max(setting("max", ()), setting("max", leases.groups))
    return LeaseRule(kind, min(setting("default", groups), most), most, ceiling)


def backstop(
    leases: LeaseSettings, kind: Work, gpu_type: str | None, duration: timedelta | None
) -> int | None:
    """The value of `activeDeadlineSeconds`, which can only shrink and so must allow for every extension."""
    if duration and (ceiling := lease_rule(leases, kind, gpu_type, ()).ceiling):
        return seconds(max(duration, ceiling) + leases.leeway + _BACKSTOP_MARGIN)
    return None


def time_under_backstop(pod_spec: Obj) -> timedelta | None:
    """The longest lease that a pod can have, whatever the settings have become since it started."""
    deadline = pod_spec.get("activeDeadlineSeconds")
    return timedelta(seconds=deadline) - _BACKSTOP_MARGIN if deadline else None


def lease_view(leases: LeaseSettings, gpu_type: str | None, groups: Collection[str]) -> results.Lease:
    pod, job = lease_rule(leases, "pod", gpu_type, groups), lease_rule(leases, "job", gpu_type, groups)
    return results.Lease(
        gpu_type=gpu_type or _CPU,
        default_seconds=seconds(pod.default),
        max_seconds=seconds(pod.most),
        job_default_seconds=seconds(job.default) or 0,
        job_max_seconds=seconds(job.most) or 0,
    )


def seconds(duration: timedelta | None) -> int | None:
    return None if duration is None else round(duration.total_seconds())
