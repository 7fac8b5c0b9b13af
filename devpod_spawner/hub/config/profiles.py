"""Reading what KubeSpawner's profiles, and other overrides of its settings, say of GPUs."""

from collections.abc import Iterable, Mapping
from typing import Any

from devpod_spawner.core.api import results
from devpod_spawner.core.hardware.profile_gpus import ProfileGpus, is_gpu
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.hub.config.options import profiles_of

RESOURCE_SETTINGS = ("extra_resource_limits", "extra_resource_guarantees")
_MAY_ADD_GPUS = (
    "auth_state_hook",
    "pre_spawn_hook",
    "modify_pod_hook",
    "extra_container_config",
)

Overrides = Mapping[str, Any]


def overrides_of(profile: Mapping[str, Any]) -> list[Overrides]:
    """A profile's own overrides, and those of each choice of its options."""
    options = profile.get("profile_options", {}).values()
    choices = [c for o in options for c in (*o.get("choices", {}).values(), o.get("unlisted_choice", {}))]
    return [each.get("kubespawner_override", {}) for each in (profile, *choices)]


def profile_view(profile: Mapping[str, Any]) -> results.Profile:
    options = profile.get("profile_options", {})
    return results.Profile(
        slug=profile["slug"],
        title=str(profile.get("display_name", profile["slug"])),
        default=bool(profile.get("default")),
        options={name: list(map(str, option.get("choices", {}))) for name, option in options.items()},
    )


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


async def most_gpus_by_profile(spawner: Any, settings: Settings) -> list[ProfileGpus]:
    """The most that each profile can give this user. Empty if only running the operator's code could tell."""
    may_add_gpus = spawner.has_options_hook or any(getattr(spawner, name) for name in _MAY_ADD_GPUS)
    if may_add_gpus or callable(spawner.group_overrides):
        return []
    own = {name: getattr(spawner, name) for name in RESOURCE_SETTINGS}
    groups = {group.name for group in spawner.user.groups}
    of_groups = [
        each.get("spawner_override", {})
        for each in spawner.group_overrides.values()
        if groups & set(each["groups"])
    ]
    most = []
    for first, *choices in [overrides_of(profile) for profile in await profiles_of(spawner)] or [[{}]]:
        overrides = [own, *of_groups, first, *choices]
        if any(
            each.get(name)
            for each in overrides
            for name in (*_MAY_ADD_GPUS, "apply_user_options", "profile_list")
        ):
            return []
        counts: dict[str, int] = {}
        for asked in (each.get(name) or {} for each in overrides for name in RESOURCE_SETTINGS):
            if callable(asked):
                return []
            for resource, count in asked.items():
                if count and is_gpu(resource, settings):
                    if not str(count).isdecimal():  # a template, which the user's own text fills
                        return []
                    counts[resource] = max(counts.get(resource, 0), int(count))
        selector = first.get("node_selector")
        is_fixed = isinstance(selector, Mapping) and not any("node_selector" in each for each in choices)
        most.append(ProfileGpus(counts, first["node_selector"] if is_fixed else {}))
    return most


def slugs_with_gpus(profiles: Iterable[Mapping[str, Any]], settings: Settings) -> tuple[str, ...]:
    return tuple(each["slug"] for each in profiles if gpus_in(overrides_of(each), settings))
