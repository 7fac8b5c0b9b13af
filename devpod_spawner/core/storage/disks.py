"""Which claims a user's pods mount."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from devpod_spawner.core import names
from devpod_spawner.core.api.results import disks as disk_results
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.objects import Obj, annotations_of, is_terminating, labels_of, moment, name_of
from devpod_spawner.core.settings.devpod import Settings, VolumeSettings
from devpod_spawner.core.storage.claims import (
    WORKSPACE,
    find_class,
    find_home,
    is_a_disk,
    labelled,
    own_claims,
    server_of,
    shaped_claim,
    state_of,
    unused_claim_name,
    why_no_class,
    why_unusable,
)
from devpod_spawner.core.storage.folder_names import folder_of, is_for_each_user, users_part
from devpod_spawner.core.storage.records import CopyState, Shape, awaits_copy, copy_state_of, was_handed_over
from devpod_spawner.core.units import amount
from devpod_spawner.core.users.people import Person


@dataclass(frozen=True)
class Disk:
    """One of a user's disks: its settings, and its claim, whether or not that exists yet."""

    name: str
    """Its key in `volumes`, which for a named disk is `workspace`."""
    settings: VolumeSettings
    claim: str
    existing: Obj | None
    sub_path: str | None = None
    named: str | None = None
    home_of: str = ""
    """The named server that had it as a home of its own before this spawner."""
    incoming: Obj | None = None
    """The claim that a restore is filling, or failed to fill, to take its place."""
    folder: str | None = None
    """What its claim records of `sub_path`, in which a server's name is not yet filled in."""

    @property
    def title(self) -> str:
        """What its user calls it."""
        return self.named or (f"{self.name}.{names.slug(self.home_of)}" if self.home_of else self.name)

    @property
    def copy_state(self) -> CopyState | None:
        """The copy that keeps it from being used: one that is under way, or one that left it incomplete."""
        if self.incoming and (restore := copy_state_of(self.incoming)) and not restore.failure:
            return restore
        return copy_state_of(self.existing) if self.existing else None

    @property
    def path(self) -> str:
        return self.settings.mount_path

    @property
    def description(self) -> Obj:
        """What the agent in the pod is told of it. That measures the use of those that have a size."""
        facts: Obj = {"name": self.name, "path": self.path, "read_only": self.settings.read_only}
        if self.is_personal:
            facts["size"] = size_of(self.existing) if self.existing else planned_shape(self.settings).size
        return facts

    @property
    def is_personal(self) -> bool:
        return self.settings.claim is None

    @property
    def is_shared(self) -> bool:
        """Whether other users see the same files. A folder for each user is theirs alone."""
        return not self.is_personal and not is_for_each_user(self.settings.sub_path)

    @property
    def awaits_adoption(self) -> bool:
        return self.is_personal and self.existing is not None and names.OWNER not in labels_of(self.existing)


def plan_disks(
    settings: Settings,
    person: Person,
    server: str,
    claims: Mapping[str, Obj],
    home_names: Collection[str],
    *,
    workspace: str | None = None,
    persist: bool = True,
) -> list[Disk]:
    """The disks that a pod mounts. `home_names` are those that KubeSpawner would have given the home claim."""
    own = own_claims(person, claims)
    disks = []
    for name, volume in settings.disks.items():
        if volume.claim:
            folder = folder_of(volume.sub_path or "", person)
            disks.append(Disk(name, volume, volume.claim, claims.get(volume.claim), folder))
        elif name == WORKSPACE:
            disks.append(_home(settings, person, server, claims, home_names))
        else:
            disks.append(_personal(name, volume, person, labelled(name, own), claims))
    if persist and workspace in (None, WORKSPACE):
        return disks
    others = [disk for disk in disks if disk.name != WORKSPACE]
    if persist:
        return [
            _chosen(workspace or "", other_workspaces(settings, person, claims, home_names), others),
            *others,
        ]
    if workspace is not None:
        raise Refusal(
            "bad_request", "A pod has a named disk or a scratch workspace, not both. Leave one out.", "disk"
        )
    return others


def other_workspaces(
    settings: Settings, person: Person, claims: Mapping[str, Obj], home_names: Collection[str]
) -> list[Disk]:
    """Named disks, and the homes that named servers brought with them."""
    if WORKSPACE not in settings.disks:
        return []
    own = [claim for claim in own_claims(person, claims) if not is_terminating(claim)]
    labels = {labels_of(claim).get(names.DISK, "") for claim in own} - {"", *settings.disks}
    disks = [named_disk(label, settings, person, claims, labelled(label, own)) for label in sorted(labels)]
    if not settings.disks[WORKSPACE].claim:
        homes = (claim for claim in own if labels_of(claim).get(names.DISK) == WORKSPACE)
        servers = {server_of(claim, home_names) for claim in homes} - {""}
        disks += [_home(settings, person, server, claims, home_names) for server in sorted(servers)]
    return disks


def named_disk(
    name: str, settings: Settings, person: Person, claims: Mapping[str, Obj], found: Obj | None = None
) -> Disk:
    """A disk that a user has named. It has a claim of its own, even where the usual workspace is a folder on one."""
    volume = settings.volumes[WORKSPACE].model_copy(update={"claim": None, "sub_path": None})
    return replace(_personal(name, volume, person, found, claims), name=WORKSPACE, named=name)


def _chosen(title: str, workspaces: Sequence[Disk], others: Sequence[Disk]) -> Disk:
    if found := next((disk for disk in workspaces if disk.title == title), None):
        return found
    titles = [WORKSPACE, *(disk.title for disk in workspaces)]
    if mounted := next((disk for disk in others if disk.name == title), None):
        fact = f"The disk {title} is at {mounted.path} in every pod, and cannot be the workspace."
    else:
        fact = f"You have no disk {quoted(title)}.{suggestion(title, titles)}"
    raise Refusal(
        "no_such_disk",
        f"{fact} Your workspaces are: {', '.join(titles)}. You can create another (`devpodctl disk create NAME`).",
        "disk",
    )


def _personal(
    name: str, volume: VolumeSettings, person: Person, found: Obj | None, claims: Mapping[str, Obj]
) -> Disk:
    first = names.claim(person.owner, name)
    if found is None and (named := claims.get(first)) and is_a_disk(named) and not was_handed_over(named):
        found = named
    if found is None:
        return _in_folder(Disk(name, volume, unused_claim_name(first, claims), None), person)
    restores = (
        claim
        for claim in filter(awaits_copy, claims.values())
        if (copying := copy_state_of(claim))
        and copying.replaces == name_of(found)
        and not is_terminating(claim)
    )
    return _in_folder(Disk(name, volume, name_of(found), found, incoming=next(restores, None)), person)


def _in_folder(disk: Disk, person: Person) -> Disk:
    """The disk with its folder, which the setting decides only until the claim is its owner's and records it."""
    if disk.existing and not disk.awaits_adoption:
        folder = annotations_of(disk.existing).get(names.FOLDER)
    elif (folder := disk.settings.sub_path and users_part(disk.settings.sub_path, person)) and disk.existing:
        # A copy that is made before the adoption needs to know too.
        marked = {"annotations": annotations_of(disk.existing) | {names.FOLDER: folder}}
        disk = replace(disk, existing=disk.existing | {"metadata": disk.existing["metadata"] | marked})
    return replace(disk, folder=folder, sub_path=folder_of(folder, person)) if folder else disk


def _home(
    settings: Settings,
    person: Person,
    server: str,
    claims: Mapping[str, Obj],
    home_names: Collection[str],
) -> Disk:
    if common := settings.operators_claims & claims.keys():
        claims = {name: claim for name, claim in claims.items() if name not in common}
    found = find_home(person, server, claims, home_names)
    disk = _personal(WORKSPACE, settings.volumes[WORKSPACE], person, found, claims)
    return replace(disk, home_of=server_of(disk.existing, home_names)) if disk.existing else disk


def check_disks(disks: Iterable[Disk], person: Person, classes: Mapping[str, Obj]) -> None:
    """Refuse now what would leave the pod pending for ever."""
    for disk in disks:
        if disk.existing:
            check_claim(disk, disk.existing, person)
            check_whole(disk)
        elif not disk.is_personal:
            raise _unavailable(disk, "does not exist")
        elif fact := why_no_class(disk.settings.storage_class, classes):
            raise _unavailable(disk, f"{fact} (DevPod.volumes.{disk.name}.storage_class)")


def check_claim(disk: Disk, claim: Obj, person: Person) -> None:
    if fact := why_unusable(claim):
        raise _unavailable(disk, fact)
    if disk.is_personal and labels_of(claim).get(names.OWNER, person.owner) != person.owner:
        raise _unavailable(disk, "belongs to someone else")


def check_whole(disk: Disk) -> None:
    if (copying := disk.copy_state) and copying.failure:
        raise Refusal(
            "disk_not_ready",
            f"The disk {disk.title} is an incomplete copy of {copying.source}. {copying.failure} "
            f"Remove it (`devpodctl disk rm {disk.title}`).",
        )
    if copying:
        raise Refusal(
            "disk_not_ready",
            f"The disk {disk.title} is still being filled from {copying.source}. "
            "Try again when it is ready (`devpodctl disk ls`).",
        )


def _unavailable(disk: Disk, fact: str) -> Refusal:
    return Refusal(
        "disk_unavailable", f"The disk for {disk.path} ({disk.claim}) {fact}. Tell your administrator."
    )


def storage_warnings(settings: Settings, classes: Mapping[str, Obj]) -> list[str]:
    warnings = []
    for name, volume in settings.disks.items():
        found = None if volume.claim else find_class(volume.storage_class, classes)
        if found and volume.access_mode == "ReadWriteOnce" and found.get("volumeBindingMode") == "Immediate":
            warnings.append(
                f"DevPod.volumes.{name}: the storage class {name_of(found)} binds immediately, so a disk may be "
                "made in a zone with no GPUs. Use a class with volumeBindingMode: WaitForFirstConsumer."
            )
    return warnings


def ownership(disk: Disk, person: Person) -> Obj:
    notes = {names.USER: person.name, names.HUB_SERVER: disk.home_of, names.FOLDER: disk.folder}
    return {
        "labels": {**names.MANAGED_BY, names.OWNER: person.owner, names.DISK: disk.named or disk.name},
        "annotations": {key: text for key, text in notes.items() if text or key == names.USER},
    }


def planned_shape(volume: VolumeSettings, folder: str | None = None) -> Shape:
    return Shape(
        size=amount("storage", volume.size),
        access_mode=volume.access_mode,
        storage_class=volume.storage_class,
        folder=folder,
    )


def claim_manifest(disk: Disk, person: Person, shape: Shape | None = None) -> Obj:
    metadata = {"name": disk.claim, **ownership(disk, person)}
    manifest = shaped_claim(metadata, shape or planned_shape(disk.settings, disk.folder))
    if shape is None:
        manifest["spec"]["resources"]["requests"]["storage"] = disk.settings.size
    return manifest


def size_of(claim: Obj) -> int:
    given = claim.get("status", {}).get("capacity") or claim["spec"]["resources"]["requests"]
    return amount("storage", given["storage"])


def disk_view(disk: Disk) -> disk_results.Disk:
    """The API's view of a disk, as far as its claim alone tells."""
    claim, wanted = disk.existing, disk.settings
    view = disk_results.Disk(
        name=disk.title,
        kind="operator" if not disk.is_personal else "standard" if disk.title == disk.name else "named",
        mount_path=disk.path,
        state=state_of(claim, is_ours_to_make=disk.is_personal),
        claim=disk.claim if claim else wanted.claim,
        size_bytes=None,
        access_mode=None,
        storage_class=claim["spec"].get("storageClassName") if claim else wanted.storage_class,
        shared=disk.is_shared,
        read_only=wanted.read_only,
    )
    if claim:
        view.created_at = moment(claim["metadata"].get("creationTimestamp"))
        view.size_bytes, view.access_mode = size_of(claim), claim["spec"]["accessModes"][0]
    elif disk.is_personal:
        view.size_bytes, view.access_mode = amount("storage", wanted.size), wanted.access_mode
    return view
