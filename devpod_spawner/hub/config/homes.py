"""The home that KubeSpawner's settings give each user, which becomes the workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kubespawner import KubeSpawner
from traitlets.config import Config

from devpod_spawner.core.manifests.workload import WORKSPACE_CLAIM
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.folder_names import KUBESPAWNER_FIELDS, is_for_each_user
from devpod_spawner.core.users.access import AccessRecord
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.config.operator_config import setting, spawner_setting, values_of
from devpod_spawner.hub.upstream.private import expand_template

# What z2jh calls the home's volume with static storage, and then with dynamic storage.
_VOLUME_NAMES = ("home", "volume-{user_server}", "volume-{username}{servername}", "volume-{username}")


@dataclass(frozen=True)
class Home:
    """A mount in KubeSpawner's settings. Its claim and its sub-path are templates."""

    claim: str
    mount: Obj

    @property
    def path(self) -> str:
        return mount_path_of(self.mount)

    @property
    def sub_path(self) -> str:
        return str(_either(self.mount, "subPath", "sub_path") or "")

    @property
    def has_a_claim_each(self) -> bool:
        return self.claim == "{pvc_name}" or is_for_each_user(self.claim)


def mount_path_of(mount: Obj) -> str:
    return str(_either(mount, "mountPath", "mount_path") or "").rstrip("/")


def _either(entry: Any, camel: str, snake: str) -> Any:
    return (entry.get(camel) or entry.get(snake)) if isinstance(entry, Mapping) else None


def _claim_of(volume: Obj) -> str | None:
    source = _either(volume, "persistentVolumeClaim", "persistent_volume_claim")
    claim: str | None = _either(source, "claimName", "claim_name")
    return claim


def common_claim(config: Config) -> str | None:
    """The claim that KubeSpawner makes, if it is one for all users. It bears the name of the first."""
    template: str = spawner_setting(config, "pvc_name_template", KubeSpawner.pvc_name_template.default())
    return None if "{" in template else template


def home_in(config: Config) -> Home | None:
    """Find the users' home: KubeSpawner's own claim, z2jh's static home, or a mount where the workspace is to be."""
    workspace = _given_workspace(config)
    volumes = values_of(spawner_setting(config, "volumes", None))
    claims = {each["name"]: claim for each in volumes if (claim := _claim_of(each))}
    if common := common_claim(config):
        claims = {name: common if claim == "{pvc_name}" else claim for name, claim in claims.items()}
    mounts = spawner_setting(config, "volume_mounts", None) or {}
    # z2jh keys the home's mount by its volume's name, and other mounts of that volume otherwise.
    keyed = mounts.items() if isinstance(mounts, Mapping) else ((None, each) for each in mounts)
    homes: list[tuple[bool, bool, int, Home]] = []
    for key, mount in keyed:
        if not (isinstance(mount, Mapping) and (claim := claims.get(mount.get("name")))):
            continue
        home = Home(claim, dict(mount))
        is_at_home = workspace is not None and home.path == str(workspace.get("mount_path")).rstrip("/")
        is_static = workspace is not None and (key == mount["name"] == "home" or claim == common)
        is_private = home.has_a_claim_each or is_for_each_user(home.sub_path)
        if is_private and (claim == "{pvc_name}" or is_static or is_at_home):
            homes.append((key != mount["name"], not is_at_home, len(homes), home))
    return min(homes)[-1] if homes else None


def _given_workspace(config: Config) -> dict[str, Any] | None:
    """The operator's `DevPod.volumes.workspace`, or None if it is turned off."""
    volumes = setting(config, "DevPod", "volumes", None) or {}
    entry = volumes.get("workspace") if isinstance(volumes, Mapping) else False
    if entry in (None, True):
        return {}
    if not isinstance(entry, Mapping) or entry.get("enabled") is False:
        return None
    return {key: value for key, value in entry.items() if value is not None}


def make_home_the_workspace(config: Config, home: Home | None) -> None:
    """Fill in what `DevPod.volumes.workspace` leaves unsaid."""
    given = _given_workspace(config)
    if home is None or given is None or "claim" in given:
        return
    scheme = "escaped" if spawner_setting(config, "slug_scheme", "safe") == "escape" else "safe"
    sub_path = home.sub_path.replace("{username}", f"{{{scheme}_username}}")
    implied = {"sub_path": sub_path} if sub_path else {}
    if not home.has_a_claim_each:
        implied |= {"claim": home.claim, "mount_path": home.path}
    elif home.claim != "{pvc_name}":
        config.DevPodSpawner.pvc_name_template = home.claim
    volumes = setting(config, "DevPod", "volumes", None) or {}
    config.DevPod.volumes = {**volumes, "workspace": implied | given}


def home_claim_names(user: Any) -> set[str]:
    """What plain KubeSpawner has, or would have, called this user's home claim."""
    main, template = user.spawner, user.spawner.pvc_name_template
    if "user" not in template.partition("{")[2]:
        return set()
    return {main.pvc_name, *(expand_template(main, template, slug_scheme=s) for s in ("safe", "escape"))}


def with_template_fields(person: Person, spawner: Any, record: AccessRecord) -> Person:
    template = "".join(f"{{{name}}}\0" for name in KUBESPAWNER_FIELDS)
    values = expand_template(spawner, template).split("\0")
    fields = dict(zip(KUBESPAWNER_FIELDS, values, strict=False))
    if record.has_plain_folder_names:
        fields["username"] = person.name
    return replace(person, template_fields=fields)


def hand_home_over(pod: Obj, spawner: Any, home: Home | None, settings: Settings) -> None:
    """Take the home's mount out of KubeSpawner's pod, and leave its volume for whatever else mounts that."""
    expand, spec = partial(expand_template, spawner), pod["spec"]
    main, volumes = spec["containers"][0], spec.setdefault("volumes", [])
    if home:
        usual = (expand(home.mount["name"]), expand(home.path), expand(home.sub_path))
        main["volumeMounts"] = [
            mount
            for mount in main.get("volumeMounts", [])
            if (mount["name"], mount_path_of(mount), mount.get("subPath") or "") != usual
        ]
        for volume in volumes:
            if home.has_a_claim_each and _claim_of(volume) == expand(home.claim):
                volume["persistentVolumeClaim"] = {"claimName": WORKSPACE_CLAIM}
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    mounts = [mount for each in containers for mount in each.get("volumeMounts", [])]
    undefined = {mount["name"] for mount in mounts} - {volume["name"] for volume in volumes}
    # With `singleuser.storage.type: none`, z2jh does not define these.
    for name in sorted(undefined & set(map(expand, _VOLUME_NAMES))) if undefined else ():
        claim = (name == "home" and settings.volumes["workspace"].claim) or WORKSPACE_CLAIM
        volumes.append({"name": name, "persistentVolumeClaim": {"claimName": claim}})
