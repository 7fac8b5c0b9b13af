"""Which of the operator's quotas bind a person, and what each one counts."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, get_args

from devpod_spawner.core.api.results.operations import QuotaChange
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.hardware.gpu_variants import model_name
from devpod_spawner.core.queue.items import NEVER, as_seconds
from devpod_spawner.core.queue.quota_changes import ChangedQuotas
from devpod_spawner.core.queue.timelines.timeline import Timeline
from devpod_spawner.core.queue.windows import in_utc
from devpod_spawner.core.settings.policy import Limits, QuotaSettings
from devpod_spawner.core.units import describe_size
from devpod_spawner.core.users.people import Person

LimitName = Literal["gpus", "gpus_by_type", "pod_gpus", "pods", "waiting", "weekly_gpu_hours"]
_LIMIT_NAMES: tuple[LimitName, ...] = get_args(LimitName)
_NO_LIMIT = 2**62

_TITLES = {
    "gpus": "GPUs at once",
    "pod_gpus": "GPUs at once in dev pods",
    "pods": "dev pods at once",
    "waiting": "waiting requests",
    "weekly_gpu_hours": "GPU-hours a week",
}


@dataclass(frozen=True, slots=True)
class Cap:
    """One limit of one user, or of one group's members together."""

    owner: str | None
    group: str | None
    limit: LimitName | Literal["long_gpus"]
    gpu_type: str | None
    allowed: float
    counts_variants: bool = False
    """Whether a limit on `h100` also counts `h100-pcie`."""
    longer_than: float = 0
    """For `long_gpus`, the seconds beyond which work counts."""
    later: tuple[tuple[datetime, float | None], ...] = ()
    """What it allows from each time at which an admin's change ends. None is no limit."""

    @property
    def title(self) -> str:
        return _TITLES.get(self.limit) or f"{self.gpu_type} GPUs at once"

    def __str__(self) -> str:
        if self.limit == "long_gpus":
            work = f"One person's work of over {format_duration(self.longer_than)}"
            return f"{work} may hold {self.allowed:g} of the {self.gpu_type} GPUs"
        whose = f"The quota of the group {self.group}" if self.group else "Your quota"
        what = (
            re.sub(r"(GPU|pod|request|hour)s", r"\1", self.title, count=1)
            if self.allowed == 1
            else self.title
        )
        then = "".join(
            f" until {in_utc(at)} and then {'any number' if allowed is None else f'{allowed:g}'}"
            for at, allowed in self.later
        )
        return f"{whose} allows {self.allowed:g} {what}{then}"

    def timeline(self, now: float, held: Iterable[tuple[float, int]] = ()) -> Timeline:
        """What is free of it over time, beside the uses that are `held` until their ends."""
        timeline, before = Timeline(int(self.allowed), now, held), int(self.allowed)
        for at, allowed in self.later:
            after = _NO_LIMIT if allowed is None else int(allowed)
            timeline.take(as_seconds(at), NEVER, before - after)
            before = after
        return timeline

    def covers(self, person: Person) -> bool:
        return self.group in person.groups if self.group else self.owner == person.owner

    def share_of(self, kind: str, gpu_type: str | None, gpus: int) -> int:
        """How much of it a pod, a batch job, a GPU kernel or a shell takes while it runs."""
        match self.limit:
            case "gpus":
                return gpus
            case "gpus_by_type" if gpu_type == self.gpu_type:
                return gpus
            case "gpus_by_type" if self.counts_variants and model_name(gpu_type or "") == self.gpu_type:
                return gpus
            case "long_gpus" if gpu_type == self.gpu_type:
                # What was accepted before the type shrank, or before the rule, must not wait for ever.
                return min(gpus, int(self.allowed))
            case "pod_gpus" if kind != "job":
                return gpus
            case "pods" if kind == "pod":
                return 1
        return 0


def caps_of(quotas: QuotaSettings, person: Person, *, types_are_discovered: bool = False) -> list[Cap]:
    """The limits that bind a person: their own, and those of their groups."""
    caps = _caps_under(quotas, person)
    for at, later in quotas.later(person) if isinstance(quotas, ChangedQuotas) else ():
        then = {(cap.group, cap.limit, cap.gpu_type): cap.allowed for cap in _caps_under(later, person)}
        caps = [_changing(cap, at, then.get((cap.group, cap.limit, cap.gpu_type))) for cap in caps]
    return [replace(cap, counts_variants=types_are_discovered) if cap.gpu_type else cap for cap in caps]


def _changing(cap: Cap, at: datetime, allowed: float | None) -> Cap:
    before = cap.later[-1][1] if cap.later else cap.allowed
    return cap if allowed == before else replace(cap, later=(*cap.later, (at, allowed)))


def describe_changes(changes: Sequence[QuotaChange]) -> str:
    """Such as "16 GPUs at once until 2027-01-12 09:00 UTC"."""

    def one(change: QuotaChange) -> str:
        what = f"{describe_size(int(change.allowed))} of storage"
        if change.limit != "storage":
            what = f"{change.allowed:g} {Cap(None, None, change.limit, change.gpu_type, 0).title}"
        return f"{what} until {in_utc(change.until)}" if change.until else what

    return ", ".join(map(one, changes))


def _caps_under(quotas: QuotaSettings, person: Person) -> list[Cap]:
    groups = sorted(person.groups)
    own = _stated([quotas.default])
    own |= _stated([quotas.members[group] for group in groups if group in quotas.members])
    own |= _stated([limits for name, limits in quotas.users.items() if name.lower() == person.name.lower()])
    caps = list(_caps(own, person.owner, None))
    for group in groups:
        if group in quotas.groups:
            caps += _caps(_stated([quotas.groups[group]]), None, group)
    return caps


_Stated = dict[tuple[LimitName, str | None], float]


def _stated(sections: Sequence[Limits]) -> _Stated:
    """Each limit's highest value in these sections."""
    found: _Stated = {}
    for limits in sections:
        for name in _LIMIT_NAMES:
            value = getattr(limits, name)
            for gpu_type, allowed in value.items() if name == "gpus_by_type" else [(None, value)]:
                if allowed is not None:
                    found[name, gpu_type] = max(allowed, found.get((name, gpu_type), 0))
    return found


def _caps(stated: _Stated, owner: str | None, group: str | None) -> Iterable[Cap]:
    return (Cap(owner, group, limit, gpu_type, allowed) for (limit, gpu_type), allowed in stated.items())
