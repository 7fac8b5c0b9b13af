"""Which volumes a user has in common with others: the one that all read, and those of their groups."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from devpod_spawner.core import names
from devpod_spawner.core.api.results.disks import SharedVolumeView
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, labels_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.settings.disks import SHARED_CLAIM, CommonVolume, overlap
from devpod_spawner.core.storage.claims import is_bound, requested_size, state_of, why_no_class, why_unusable
from devpod_spawner.core.storage.disks import size_of
from devpod_spawner.core.units import amount
from devpod_spawner.core.users.people import Person

# These are on operators' volumes and claims: never change one.
OWNERS_FOLDER = ".owners"
VOLUME_LABEL = "devpod-spawner.io/shared-volume"

_LONGEST_FILE_NAME = 255


def group_claim(name: str) -> str:
    # A user's claim ends in their owner id, which is never this word.
    return f"devpod-{name}-group"


@dataclass(frozen=True)
class SharedVolume:
    """A volume that a user has in common with others, and how they may use it."""

    name: str
    settings: CommonVolume
    key: str
    claim: str
    existing: Obj | None
    storage_class: str | None
    """Of a claim that the hub makes. None is the cluster's default."""
    groups: tuple[str, ...] = ()
    """Empty for the volume that all read."""
    read_only: bool = False

    @property
    def path(self) -> str:
        return self.settings.mount_path

    @property
    def is_for_everyone(self) -> bool:
        return not self.groups


@dataclass(frozen=True)
class SharedPlan:
    """The shared volumes that one pod or job mounts."""

    volumes: tuple[SharedVolume, ...] = ()
    as_of: datetime | None = None
    """When the user was known to have their name. A job may start long after."""

    @property
    def new_claims(self) -> list[Obj]:
        return [
            _claim_manifest(volume)
            for volume in self.volumes
            if not (volume.existing or volume.settings.claim)
        ]


def plan_shared(
    settings: Settings, person: Person, claims: Mapping[str, Obj], mounted: Collection[str]
) -> tuple[SharedVolume, ...]:
    """The shared volumes of a user. They give way to `mounted`, the paths of the operator's own mounts."""
    volumes = []
    for name, key, volume, obstacle in _configured(settings, mounted):
        groups: tuple[str, ...] = ()
        read_only = False
        if key != "shared":
            entry = settings.group_volumes[name]
            writing = person.groups.intersection(entry.groups)
            groups, read_only = (
                tuple(sorted(writing or person.groups.intersection(entry.readers))),
                not writing,
            )
        if not obstacle and (groups or key == "shared"):
            claim = volume.claim or (group_claim(name) if groups else SHARED_CLAIM)
            storage_class = next(_classes_for(volume, settings), None)
            volumes.append(
                SharedVolume(name, volume, key, claim, claims.get(claim), storage_class, groups, read_only)
            )
    return tuple(volumes)


def shared_warnings(settings: Settings, mounted: Collection[str]) -> list[str]:
    return [
        f"DevPod.{key} is left out of pods: {obstacle}."
        for _, key, _, obstacle in _configured(settings, mounted)
        if obstacle
    ]


def _configured(
    settings: Settings, mounted: Collection[str]
) -> Iterator[tuple[str, str, CommonVolume, str | None]]:
    """The name, key and settings of each, and why it cannot be mounted. Values files turn `shared` on for
    sites that they know nothing of, so an obstacle must not stop the hub."""
    entries: list[tuple[str, str, CommonVolume]] = []
    if settings.shared.enabled:
        entries.append(("shared", "shared", settings.shared))
    entries += [(name, f"group_volumes.{name}", each) for name, each in settings.group_volumes.items()]
    taken = [settings.home, *(volume.mount_path for volume in settings.disks.values()), *mounted]
    for name, key, volume in entries:
        obstacle = None
        if other := next((path for path in taken if overlap(path, volume.mount_path)), None):
            obstacle = f"another volume is mounted at {other}. Give it another mount_path"
        elif not volume.claim and not list(_classes_for(volume, settings)):
            obstacle = "users' disks have no ReadWriteMany class to follow. Set its storage_class or claim"
        else:
            taken.append(volume.mount_path)
        yield name, key, volume, obstacle


def _classes_for(volume: CommonVolume, settings: Settings) -> Iterator[str | None]:
    if volume.storage_class is not None:
        yield volume.storage_class
    for disk in settings.disks.values():
        if not disk.claim and disk.access_mode == "ReadWriteMany":
            yield disk.storage_class


def mount_paths(mounts: Iterable[Mapping[str, str]]) -> list[str]:
    """The paths of these mounts, in either of the spellings that KubeSpawner takes."""
    return list(filter(None, (mount.get("mountPath") or mount.get("mount_path") for mount in mounts)))


def check_shared(volumes: Iterable[SharedVolume], classes: Mapping[str, Obj]) -> None:
    """Refuse now what would leave the pod pending for ever, or tie the whole lab to one node."""
    for volume in volumes:
        if fact := _claim_fault(volume, classes):
            raise Refusal(
                "disk_unavailable",
                f"The volume for {volume.path} ({volume.claim}) {fact} (DevPod.{volume.key}). "
                "Tell your administrator.",
            )


def _claim_fault(volume: SharedVolume, classes: Mapping[str, Obj]) -> str | None:
    if not (claim := volume.existing):
        return "does not exist" if volume.settings.claim else why_no_class(volume.storage_class, classes)
    if fact := why_unusable(claim):
        return fact
    if names.OWNER in labels_of(claim):
        return "is a user's own disk"
    if not volume.settings.claim and VOLUME_LABEL not in labels_of(claim):
        return "was not made by the hub, and is not set as `claim`"
    return None if "ReadWriteMany" in claim["spec"]["accessModes"] else "is not ReadWriteMany"


def _claim_manifest(volume: SharedVolume) -> Obj:
    spec: Obj = {"accessModes": ["ReadWriteMany"], "resources": _request(volume)}
    if volume.storage_class is not None:
        spec["storageClassName"] = volume.storage_class
    metadata = {"name": volume.claim, "labels": {**names.MANAGED_BY, VOLUME_LABEL: volume.name}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def _request(volume: SharedVolume) -> Obj:
    return {"requests": {"storage": volume.settings.size}}


def growth(volume: SharedVolume, classes: Mapping[str, Obj]) -> Obj | None:
    """The patch for a claim of the hub's whose size the operator has raised."""
    claim = volume.existing
    if not claim or volume.settings.claim or not is_bound(claim):
        return None
    can_grow = classes.get(claim["spec"].get("storageClassName", ""), {}).get("allowVolumeExpansion")
    is_wanted = amount("storage", volume.settings.size) > requested_size(claim)
    return {"spec": {"resources": _request(volume)}} if can_grow and is_wanted else None


def link_name(person: Person) -> str | None:
    """The name of a user's folder. None if their name cannot be a file's, or could pass for one of ours."""
    name = person.name
    is_plain = name.isprintable() and "/" not in name and not name.startswith(".")
    return name if is_plain and len(name.encode()) <= _LONGEST_FILE_NAME else None


def writable_path(volume: SharedVolume, person: Person) -> str | None:
    if volume.is_for_everyone:
        return f"{volume.path}/{link_name(person) or f'{OWNERS_FOLDER}/{person.owner}'}"
    return None if volume.read_only else volume.path


def shared_view(volume: SharedVolume, person: Person) -> SharedVolumeView:
    claim, is_ours = volume.existing, not volume.settings.claim
    planned = amount("storage", volume.settings.size) if is_ours else None
    return SharedVolumeView(
        name=volume.name,
        mount_path=volume.path,
        kind="everyone" if volume.is_for_everyone else "group",
        writable_path=writable_path(volume, person),
        groups=list(volume.groups),
        state=state_of(claim, is_ours_to_make=is_ours),
        size_bytes=size_of(claim) if claim else planned,
    )
