"""Reading the operator's hub and spawner settings, and refusing by name those that cannot work."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from traitlets.config import Config
from traitlets.config.loader import LazyConfigValue

from devpod_spawner.control.context import log
from devpod_spawner.core.doctor.network import ACCEPT
from devpod_spawner.core.settings.devpod import Settings, is_reserved_path
from devpod_spawner.hub.config.profiles import RESOURCE_SETTINGS, Overrides, gpus_in, overrides_of
from devpod_spawner.hub.settings import SettingsError

_SPAWNER_SECTIONS = ("DevPodSpawner", "KubeSpawner", "Spawner")
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
UNSUPPORTED = {
    "enable_user_namespaces": "all pods, jobs and disks share one namespace",
    "services_enabled": "the hub and the proxy reach pods by their addresses",
    "options_form": "the GPU picker is the form; profile_list adds choices to it, for each user if it is a function",
    "options_from_form": "the GPU picker is the form; profile_list adds choices to it",
}
_ONE_ORIGIN = f"""\
Users' servers would share the hub's origin, where a page from one user's pod can act as whoever opens it.
Running work is not affected. To start this hub, give each user a subdomain:
  1. Add a DNS record for *.HOST beside the one for HOST, and serve a certificate for both.
  2. Set JupyterHub.subdomain_host to https://HOST (in z2jh, under hub.config).
Or, if every user may act as any other, admins included, set DevPod.users_trust_one_another to true.
Once started, the hub also checks that NetworkPolicies are enforced, and starts no work if they are not. Then
install a network plugin that enforces them, or set {ACCEPT} to true.
See the upgrade steps in CHANGELOG.md, and 'Give each user a subdomain' in docs/install.md."""


def setting(config: Config, section: str, name: str, default: Any) -> Any:
    value = config.get(section, {}).get(name, default)
    # `c.X.y.append(...)` leaves a placeholder, as does merely reading an unset name.
    return value.get_value(default) if isinstance(value, LazyConfigValue) else value


def spawner_setting(config: Config, name: str, default: Any) -> Any:
    for section in reversed(_SPAWNER_SECTIONS):
        default = setting(config, section, name, default)
    return default


def namespace(config: Config) -> str:
    own = _NAMESPACE_FILE.read_text().strip() if _NAMESPACE_FILE.exists() else "default"
    return str(spawner_setting(config, "namespace", own))


def check_operator_config(config: Config, settings: Settings, home_mount: Any = None) -> None:
    """Refuse the settings that cannot work. `home_mount` is KubeSpawner's mount that the workspace replaces."""
    if problems := list(_problems(config, settings, home_mount)):
        raise SettingsError("\n".join(problems))


def _problems(config: Config, settings: Settings, home_mount: Any) -> Iterator[str]:
    yield from _isolation_problems(config, settings)
    for name, why in UNSUPPORTED.items():
        if spawner_setting(config, name, None):
            yield f"KubeSpawner.{name} cannot be used with devpod-spawner: {why}. Remove it."
    if callable(spawner_setting(config, "options_form", None)):
        yield "If that form keeps GPUs from some users, move its rule to profile_list, or all will have them."
    if setting(config, "JupyterHub", "internal_ssl", False):
        yield "JupyterHub.internal_ssl cannot be used with devpod-spawner: pods get no certificates. Remove it."
    if spawner_setting(config, "storage_pvc_ensure", False) and not home_mount:
        yield (
            "KubeSpawner.storage_pvc_ensure asks for a claim that is not mounted as each user's own home, and "
            "devpod-spawner makes no other. Turn it off (in z2jh, set singleuser.storage.type to static or none)."
        )
    paths = {volume.mount_path: name for name, volume in settings.disks.items()}
    for mount in values_of(spawner_setting(config, "volume_mounts", None)):
        if not mount or mount == home_mount:
            continue
        path = (mount.get("mountPath") or mount.get("mount_path") or "").rstrip("/")
        if is_reserved_path(path):
            yield f"KubeSpawner.volume_mounts has {path}, which devpod-spawner uses itself. Move it."
        if path in paths:
            yield (
                f"KubeSpawner.volume_mounts has {path}, as does DevPod.volumes.{paths[path]}. "
                "Move one, or turn that disk off."
            )
    yield from _gpu_problems("KubeSpawner.", _own_resources(config), settings)
    profiles = spawner_setting(config, "profile_list", [])
    for profile in [] if callable(profiles) else profiles:
        yield from _profile_problems(profile, settings)


def _isolation_problems(config: Config, settings: Settings) -> Iterator[str]:
    if not (setting(config, "JupyterHub", "subdomain_host", "") or settings.users_trust_one_another):
        yield _ONE_ORIGIN
    pod = spawner_setting(config, "extra_pod_config", {})
    if (
        pod.get("hostNetwork") or pod.get("host_network")
    ) and not settings.accept_unenforced_network_policies:
        yield (
            "KubeSpawner.extra_pod_config puts users' pods on their node's network, where no NetworkPolicy keeps "
            f"them apart. Remove hostNetwork, or set {ACCEPT} to true."
        )


def _profile_problems(profile: Mapping[str, Any], settings: Settings) -> Iterator[str]:
    where = f"KubeSpawner.profile_list: the profile {profile.get('display_name')!r}"
    options = profile.get("profile_options", {})
    offers_images = settings.images or settings.image_policy.allow != "list"
    for name in options.keys() & {"gpu", "duration", *(["image"] if offers_images else [])}:
        yield f"{where} has an option named {name}, as does the GPU picker. Rename it."
    for overrides in overrides_of(profile):
        yield from _gpu_problems(f"{where}: ", overrides, settings)
        if settings.images and "image" in overrides:
            yield f"{where} sets image, as does DevPod.images. Offer images in one of the two."


def _gpu_problems(where: str, overrides: Overrides, settings: Settings) -> Iterator[str]:
    for name, resource in gpus_in([overrides], settings) if settings.gpus_follow_profiles is False else ():
        yield (
            f"{where}{name} asks for {resource}, past the count of free GPUs. Remove it, or remove "
            "DevPod.gpus_follow_profiles to make it the most that a user may choose."
        )


def _own_resources(config: Config) -> Overrides:
    return {name: spawner_setting(config, name, {}) for name in RESOURCE_SETTINGS}


def with_implied_settings(config: Config, settings: Settings) -> Settings:
    """Turn on those of our settings that keep a rule which the operator has made in KubeSpawner's."""
    implied: dict[str, object] = {}
    if why := _why_gpus_follow_profiles(config, settings):
        implied["gpus_follow_profiles"] = True
        log.warning(
            "Users get no more GPUs than their profile gives, since %s. To go by DevPod.gpu_types and "
            "DevPod.quotas alone, set DevPod.gpus_follow_profiles to false.",
            why,
        )
    if any(callable(spawner_setting(config, name, None)) for name in ("uid", "gid", "supplemental_gids")):
        implied["accounts"] = settings.accounts.model_copy(update={"set_elsewhere": True})
    return settings.model_copy(update=implied)


def _why_gpus_follow_profiles(config: Config, settings: Settings) -> str | None:
    """What shows that KubeSpawner's settings decide who has GPUs, where the operator has not said."""
    if settings.gpus_follow_profiles is not None:
        return None
    profiles = spawner_setting(config, "profile_list", [])
    groups = spawner_setting(config, "group_overrides", {})
    of_groups = [] if callable(groups) else [each.get("spawner_override", {}) for each in groups.values()]
    # One user's list does not show what a filter keeps for others.
    if callable(profiles) or any("profile_list" in each for each in of_groups):
        return "KubeSpawner.profile_list depends on the user"
    if any(key in profile for profile in profiles for key in ("allowed_groups", "allowed_teams")):
        return "some profiles are for certain groups"
    of_profiles = [each for profile in profiles for each in overrides_of(profile)]
    gpus = gpus_in([_own_resources(config), *of_groups, *of_profiles], settings)
    return "KubeSpawner's settings give GPUs" if gpus else None


def values_of(collection: Any) -> list[Any]:
    """The items of one of KubeSpawner's lists, many of which it takes as dicts too."""
    return list(collection.values() if isinstance(collection, Mapping) else collection or ())
