"""Reading what KubeSpawner's profiles, and other overrides of its settings, say of GPUs."""

from collections.abc import Iterable, Mapping
from typing import Any

from devpod_spawner.core.profile_gpus import is_gpu
from devpod_spawner.core.settings import Settings

RESOURCE_SETTINGS = ("extra_resource_limits", "extra_resource_guarantees")

Overrides = Mapping[str, Any]


def overrides_of(profile: Mapping[str, Any]) -> list[Overrides]:
    """The profile's own, and those of each choice of its options."""
    options = profile.get("profile_options", {}).values()
    choices = [c for o in options for c in (*o.get("choices", {}).values(), o.get("unlisted_choice", {}))]
    return [each.get("kubespawner_override", {}) for each in (profile, *choices)]


def gpus_in(overrides: Iterable[Overrides], settings: Settings) -> list[tuple[str, str]]:
    """Each setting that asks for GPUs, with the resource."""
    return [
        (name, resource)
        for each in overrides
        for name in RESOURCE_SETTINGS
        if isinstance(each.get(name), Mapping)
        for resource, count in each[name].items()
        if is_gpu(resource, settings) and count not in (None, 0, "0")
    ]


def slugs_with_gpus(profiles: Iterable[Mapping[str, Any]], settings: Settings) -> tuple[str, ...]:
    return tuple(each["slug"] for each in profiles if gpus_in(overrides_of(each), settings))
