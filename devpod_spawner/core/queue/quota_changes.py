"""The quotas that admins set while the hub runs, laid over those of the settings."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

from pydantic import SkipValidation

from devpod_spawner.core.api.results.operations import QuotaChange, QuotaLimit
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.settings.policy import Limits, QuotaSettings
from devpod_spawner.core.units import amount, as_quantity
from devpod_spawner.core.users.people import Person

_SECTIONS = {"user": "users", "members": "members", "group": "groups"}


class ChangedQuotas(QuotaSettings):
    """The quotas that are in force, which also know what they will be as each change ends."""

    settings: QuotaSettings
    changes: SkipValidation[list[QuotaChange]]

    def later(self, person: Person) -> Iterator[tuple[datetime, QuotaSettings]]:
        """Each time at which a change for this person ends, with the quotas that hold for them from then on."""
        theirs = [each for each in self.changes if covers(each, person)]
        for end in sorted({each.until for each in theirs if each.until}):
            yield end, _laid_over(self.settings, in_force(theirs, end))


def with_changes(settings: Settings, changes: Collection[QuotaChange], now: datetime) -> Settings:
    if not (current := in_force(changes, now)):
        return settings
    return settings.model_copy(update={"quotas": _laid_over(settings.quotas, current)})


def in_force(changes: Iterable[QuotaChange], at: datetime) -> list[QuotaChange]:
    return [each for each in changes if not each.until or each.until > at]


def covers(change: QuotaChange, person: Person) -> bool:
    if change.scope == "user":
        return (change.name or "").lower() == person.name.lower()
    return change.scope == "default" or change.name in person.groups


def key_of(change: QuotaChange) -> str:
    """A change takes the place of an earlier one with the same key."""
    return f"{change.scope}/{change.limit}/{change.gpu_type or ''}/{change.name or ''}"


def stated_in(limits: Limits) -> dict[tuple[QuotaLimit, str | None], float]:
    """Each limit that is given, by its name and GPU type."""
    found: dict[Any, float] = {("gpus_by_type", name): gpus for name, gpus in limits.gpus_by_type.items()}
    for name, value in limits:
        if name != "gpus_by_type" and value is not None:
            found[name, None] = amount("storage", value) if name == "storage" else value
    return found


def in_settings(quotas: QuotaSettings, change: QuotaChange) -> float | None:
    """The limit whose place a change takes."""
    limits = quotas.default
    if change.scope != "default":
        section = getattr(quotas, _SECTIONS[change.scope])
        limits = next((section[name] for name in _spellings(section, change)), Limits())
    return stated_in(limits).get((change.limit, change.gpu_type))


def _spellings(section: Collection[str], change: QuotaChange) -> list[str]:
    """The keys of a section that a change is for. A user's name may be in any case there."""
    name = change.name or ""
    if change.scope == "user":
        return [each for each in section if each.lower() == name.lower()]
    return [name] if name in section else []


def _laid_over(quotas: QuotaSettings, changes: list[QuotaChange]) -> ChangedQuotas:
    default, sections = quotas.default, {name: dict(getattr(quotas, name)) for name in _SECTIONS.values()}
    for change in changes:
        if change.scope == "default":
            default = _changed(default, change)
            continue
        section = sections[_SECTIONS[change.scope]]
        for name in _spellings(section, change) or [change.name or ""]:
            section[name] = _changed(section.get(name) or Limits(), change)
    fields: dict[str, Any] = {"default": default, **sections, "settings": quotas, "changes": changes}
    return ChangedQuotas.model_construct(**fields)


def _changed(limits: Limits, change: QuotaChange) -> Limits:
    value: object = change.allowed if change.limit == "weekly_gpu_hours" else int(change.allowed)
    if change.limit == "storage":
        value = as_quantity("storage", int(change.allowed))
    elif change.gpu_type:
        value = {**limits.gpus_by_type, change.gpu_type: value}
    return limits.model_copy(update={change.limit: value})
