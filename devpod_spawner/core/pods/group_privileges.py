"""What a pod was given through its owner's groups. A pod, and a waiting job's, is fixed, and the groups are not."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from devpod_spawner.core import names
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.objects import Obj, claims_of, labels_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.shared_volumes import group_claim


class Privilege(NamedTuple):
    """Something in a pod that is only for the members of any of these groups."""

    what: str
    groups: Collection[str]

    def __str__(self) -> str:
        return f"{self.what}, which is for members of {' or '.join(sorted(self.groups))}"


def privileges_of(pod: Obj, settings: Settings, asked_image: str = "") -> list[Privilege]:
    """What a pod has through groups. `asked_image` tells a user's own image from a listed one since replaced."""
    main, labels = main_container(pod), labels_of(pod)
    image, gpu_type = main["image"], labels.get(names.GPU_TYPE, "")
    found = [*_volumes(pod, settings), *_image(image, asked_image, settings), *_ids(pod, image, settings)]
    if gpu := (settings.gpu_types or {}).get(gpu_type):
        found.append(Privilege(f"the GPU type {gpu_type}", gpu.groups))
    if names.PROFILING in labels:
        found.append(Privilege("profiling", settings.profiling.groups))
    return [each for each in found if each.groups]


def lost_privilege(privileges: Iterable[Privilege], groups: frozenset[str]) -> Privilege | None:
    return next((each for each in privileges if groups.isdisjoint(each.groups)), None)


def _volumes(pod: Obj, settings: Settings) -> Iterator[Privilege]:
    spec = pod["spec"]
    claims = claims_of(spec)
    mounts = {each["mountPath"]: each for each in main_container(pod).get("volumeMounts", [])}
    of_groups = set()
    for name, volume in settings.group_volumes.items():
        claim = volume.claim or group_claim(name)
        if claim in claims and (mount := mounts.get(volume.mount_path)):
            of_groups.add(claim)
            readers = volume.readers if mount.get("readOnly") else []
            yield Privilege(volume.mount_path, {*volume.groups, *readers})
    as_data = {
        each["persistentVolumeClaim"]["claimName"]
        for each in spec.get("volumes", [])
        if each["name"].startswith("devpod-data-") and "persistentVolumeClaim" in each
    }
    for claim in sorted(as_data - of_groups):
        yield Privilege(f"the data {claim}", settings.jobs.data_claims.get(claim, ()))


def _image(image: str, asked: str, settings: Settings) -> Iterator[Privilege]:
    listed = [each.groups for each in settings.images.values() if image in each.builds]
    if listed and all(listed):
        yield Privilege(f"the image {image}", {group for groups in listed for group in groups})
    elif not listed and any(mark in asked for mark in "/:@"):
        yield Privilege(f"the unlisted image {image}", settings.image_policy.groups)


def _ids(pod: Obj, image: str, settings: Settings) -> Iterator[Privilege]:
    spec, accounts = pod["spec"], settings.accounts
    is_root = any(each["name"] == "DEVPOD_UID" for each in main_container(pod).get("env", []))
    by_image = any(each.root and image in each.builds for each in settings.images.values())
    if is_root and not by_image and accounts.root is not True and accounts.sudo is not True:
        yield Privilege("root or sudo", {*(accounts.root or ()), *(accounts.sudo or ())})
    if not settings.account_hook:  # which may give any gid to anyone
        personal = {gid for account in accounts.users.values() for gid in account.extra_gids}
        for gid in sorted({*spec.get("securityContext", {}).get("supplementalGroups", ())} - personal):
            groups = [group for group, gids in accounts.group_gids.items() if gid in gids]
            yield Privilege(f"the gid {gid}", groups)
