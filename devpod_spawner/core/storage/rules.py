"""What a user may do with their disks: names, sizes, quotas, and which old snapshots go."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from itertools import count

from devpod_spawner.core import names
from devpod_spawner.core.api.results import disks as disk_results
from devpod_spawner.core.errors import DiskInUse, Refusal, quoted
from devpod_spawner.core.objects import Obj, is_terminating, labels_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.settings.disks import StopSnapshotSettings
from devpod_spawner.core.settings.policy import Limits
from devpod_spawner.core.storage.claims import WORKSPACE, is_bound, requested_size
from devpod_spawner.core.storage.disks import Disk, check_claim, check_whole, size_of
from devpod_spawner.core.storage.inventory import Inventory, Snapshot, snapshots_among
from devpod_spawner.core.storage.records import copy_state_of, is_snapshot
from devpod_spawner.core.units import MIB, amount, describe_amount
from devpod_spawner.core.users.people import Person

_LONGEST_DISK_NAME = 24
_LONGEST_SNAPSHOT_NAME = 63
_SMALLEST_SIZE = MIB
_LARGEST_SIZE = 2**50


def _size(value: int) -> str:
    return describe_amount("storage", value)


def _check_name(name: str, what: str, longest: int, field: str) -> None:
    if len(name) > longest or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name):
        raise Refusal(
            "bad_name",
            f"{quoted(name)} cannot name a {what}. Use up to {longest} lower-case letters, digits and hyphens, "
            "starting with a letter.",
            field,
        )


def has_named_disks(settings: Settings) -> bool:
    return WORKSPACE in settings.disks and settings.storage.max_disks > 0


def check_new_disk(name: str, inventory: Inventory, field: str = "name") -> None:
    settings = inventory.settings
    if not has_named_disks(settings):
        raise Refusal("not_allowed", "This hub has no named disks. Ask your administrator.")
    if inventory.find_disk(name):
        raise Refusal("disk_exists", f"You already have a disk {name}. Choose another name.", field)
    _check_name(name, "disk", _LONGEST_DISK_NAME, field)
    if name in settings.volumes:
        raise Refusal(
            "bad_name", f"The name {name} is kept for one of the hub's own disks. Choose another.", field
        )
    if sum(bool(disk.named) for disk in inventory.disks) >= (most := settings.storage.max_disks):
        raise Refusal("too_many_disks", f"You have {most} named disks, which is the limit. Remove one first.")


def check_new_snapshot(name: str, inventory: Inventory) -> None:
    _check_name(name, "snapshot", _LONGEST_SNAPSHOT_NAME, "name")
    if any(each.note.name == name for each in inventory.snapshots):
        raise Refusal(
            "snapshot_exists",
            f"You already have a snapshot {name}. Remove it, or choose another name.",
            "name",
        )
    most = inventory.settings.storage.max_snapshots
    if sum(each.note.origin != "stop" for each in inventory.snapshots) >= most:
        raise Refusal("too_many_snapshots", f"You may have {most} snapshots. Remove one first.")


def snapshot_name(disk: str, occasion: str, now: datetime, taken: Iterable[Snapshot]) -> str:
    first = names.slug(f"{disk[:_LONGEST_DISK_NAME]}-{occasion}-{now:%Y%m%d-%H%M%S}")
    used = {each.note.name for each in taken}
    return next(name for n in count(1) if (name := first if n == 1 else f"{first}-{n}") not in used)


def check_confirmed(name: str, confirm: str) -> None:
    if confirm != name:
        raise Refusal(
            "not_confirmed", f"Removing {name} cannot be undone. Give its name again to confirm.", "confirm"
        )


def check_personal(disk: Disk) -> None:
    if not disk.is_personal:
        raise Refusal(
            "operator_disk",
            f"The disk {disk.title} is on a claim of the operator's, so you cannot resize, copy, restore or "
            "remove it. Ask your administrator.",
        )


def check_removable(disk: Disk, confirm: str) -> None:
    """Refuse to remove a disk that cannot go. One that a copy is still filling may, which cancels the copy."""
    check_personal(disk)
    if disk.existing is None:
        raise Refusal(
            "disk_not_ready", f"The disk {disk.title} has not been made, so there is nothing to remove."
        )
    if (copying := disk.copy_state) and copying.replaces:
        raise DiskInUse(f"The disk {disk.title} is being restored. Wait until that has ended.")
    check_confirmed(disk.title, confirm)


def check_ready(snapshot: Snapshot, now: datetime) -> None:
    state, why = snapshot.status(now)
    if state != "ready":
        fact = (
            f"is incomplete, and cannot be restored. {why}"
            if state == "failed"
            else "is still being taken. Wait for it."
        )
        raise Refusal("snapshot_not_ready", f"The snapshot {snapshot.note.name} {fact}")


def whole_claim(disk: Disk, person: Person) -> Obj:
    """The claim of a disk that is to be copied. Refuses one that holds nothing complete."""
    check_personal(disk)
    if disk.existing is None:
        raise Refusal("disk_not_ready", f"The disk {disk.title} holds nothing yet. Your first pod makes it.")
    check_claim(disk, disk.existing, person)
    check_whole(disk)
    return disk.existing


def read_size(text: str, settings: Settings) -> int:
    """Read a disk's size in bytes. People write 200GB and 200GiB too."""
    match = re.fullmatch(r"\s*([\d.]+)\s*([MGT])(i?)B?\s*", text, re.IGNORECASE)
    try:
        size = amount("storage", f"{match[1]}{match[2].upper()}{match[3].lower()}" if match else text)
    except ValueError:
        size = 0
    if not _SMALLEST_SIZE <= size <= _LARGEST_SIZE:
        raise Refusal(
            "bad_size",
            f"{quoted(text)} is not a size between 1Mi and 1024Ti. Write 500Mi, 200Gi or 1.5Ti.",
            "size",
        )
    if settings.storage.max_size and size > (most := amount("storage", settings.storage.max_size)):
        raise Refusal(
            "bad_size", f"A disk may have {_size(most)} at most. Ask your administrator for more.", "size"
        )
    return size


def growth(disk: Disk, size: int, inventory: Inventory) -> int:
    """Check a disk's new size, and return how much more of the quota it would take."""
    check_personal(disk)
    if disk.existing is None:
        return size - amount("storage", disk.settings.size)
    claim = whole_claim(disk, inventory.person)
    if size < (now := max(size_of(claim), requested_size(claim))):
        raise Refusal(
            "cannot_shrink",
            f"The disk {disk.title} has {_size(now)}, and a disk cannot shrink. "
            "For a smaller workspace, create one and copy what you need.",
            "size",
        )
    if size == now:
        return 0
    if not inventory.classes.can_grow(claim):
        storage_class = claim["spec"].get("storageClassName")
        why = (
            f"its storage class, {storage_class}, does not allow that"
            if storage_class
            else "it has no storage class"
        )
        advice = "Create a larger one, or ask" if disk.name == WORKSPACE else "Ask"
        raise Refusal(
            "disk_cannot_grow", f"The disk {disk.title} cannot grow: {why}. {advice} your administrator."
        )
    if not is_bound(claim):
        raise Refusal(
            "disk_not_ready",
            f"The disk {disk.title} has no volume to grow until a pod has used it. Start one with it first.",
        )
    return size - requested_size(claim)


def storage_used(settings: Settings, claims: Collection[Obj], volume_snapshots: Iterable[Obj]) -> int:
    """One owner's bytes. Standard disks count before they are made, so that the quota never stops a start."""
    disks = [claim for claim in claims if not (is_snapshot(claim) or is_terminating(claim))]
    # A failed restore's claim is ours to clear away.
    disks = [
        claim
        for claim in disks
        if not ((copying := copy_state_of(claim)) and copying.replaces and copying.failure)
    ]
    made = {labels_of(claim).get(names.DISK) for claim in disks}
    planned = (
        volume.size for name, volume in settings.disks.items() if not volume.claim and name not in made
    )
    snapshots, present = snapshots_among(claims, volume_snapshots), _uids(claims)
    # Those of a removed disk count as that disk did, or removing disks would make storage free.
    removed = {
        uid: each.note.shape.size for each in reversed(snapshots) if (uid := _lost_claim(each, present))
    }
    return (
        sum(map(requested_size, disks))
        + sum(amount("storage", size) for size in planned)
        + sum(each.note.shape.size for each in snapshots if each.note.origin != "stop")
        + sum(removed.values())
    )


def _uids(claims: Iterable[Obj]) -> set[str | None]:
    return {claim["metadata"].get("uid") for claim in claims if not is_terminating(claim)}


def _lost_claim(snapshot: Snapshot, present: Collection[str | None]) -> str | None:
    """The uid of the claim that a stop's snapshot has outlived."""
    return None if snapshot.note.stopped_claim in present else snapshot.note.stopped_claim


def storage_view(inventory: Inventory, everyone: Iterable[Person]) -> disk_results.Storage:
    settings, person = inventory.settings, inventory.person
    claims, volume_snapshots = _by_owner(inventory.claims.values()), _by_owner(inventory.volume_snapshots)

    def used_by(owner: str) -> int:
        return storage_used(settings, claims[owner], volume_snapshots[owner])

    others = [each for each in everyone if each.owner != person.owner and claims[each.owner]]
    own = used_by(person.owner)
    quotas = [
        disk_results.StorageQuota(
            group=group,
            allowed_bytes=allowed,
            used_bytes=own + sum(used_by(each.owner) for each in others if group in each.groups),
        )
        for group, allowed in _allowances(settings, person).items()
    ]
    return disk_results.Storage(
        used_bytes=own,
        quotas=quotas,
        default_size_bytes=amount("storage", settings.volumes[WORKSPACE].size),
        may_create=has_named_disks(settings),
        snapshots_kept_at_stop=settings.storage.snapshots_at_stop.keep,
    )


def _by_owner(objects: Iterable[Obj]) -> Mapping[str, list[Obj]]:
    found = defaultdict(list)
    for obj in objects:
        found[labels_of(obj).get(names.OWNER, "")].append(obj)
    return found


def _allowances(settings: Settings, person: Person) -> dict[str | None, int]:
    """The storage quotas by group, and under None the person's own. Precedence is as for the GPU quotas."""
    quotas, usual = settings.quotas, settings.storage.default_quota

    def highest(sections: Iterable[Limits | None]) -> int | None:
        return max(
            (amount("storage", each.storage) for each in sections if each and each.storage), default=None
        )

    own = (
        highest(limits for name, limits in quotas.users.items() if name.lower() == person.name.lower())
        or highest(map(quotas.members.get, person.groups))
        or highest([quotas.default])
    )
    stated = {None: own} | {group: highest([quotas.groups.get(group)]) for group in sorted(person.groups)}
    found = {group: allowed for group, allowed in stated.items() if allowed}
    return found or ({None: amount("storage", usual)} if usual else {})


def check_quota(storage: disk_results.Storage, more: int) -> None:
    for quota in storage.quotas:
        if more > 0 and quota.used_bytes + more > quota.allowed_bytes:
            whose = f"The storage quota of the group {quota.group}" if quota.group else "Your storage quota"
            raise Refusal(
                "storage_quota",
                f"{whose} is {_size(quota.allowed_bytes)}, of which {_size(quota.used_bytes)} is taken, and this "
                f"needs {_size(more)} more. Remove a disk or a snapshot, or ask your administrator.",
            )


def to_prune(
    snapshots: Iterable[Snapshot], claims: Iterable[Obj], policy: StopSnapshotSettings, now: datetime
) -> list[Snapshot]:
    """Which of these snapshots, newest first, to remove: old ones taken at stops, never a disk's newest good one.

    Those of a disk that is gone may be all that is left of it, so a new disk of its name does not push them out.
    """
    series, present = defaultdict(list), _uids(claims)
    for each in snapshots if policy.keep else ():
        if each.note.origin == "stop":
            series[each.owner, each.note.disk, _lost_claim(each, present)].append(each)
    doomed = []
    for taken in series.values():
        good = [each for each in taken if each.status(now)[0] == "ready"]
        doomed += [
            each
            for place, each in enumerate(good[1:], start=2)
            if place > policy.keep or (policy.keep_for and now - each.note.taken_at > policy.keep_for)
        ]
        # A failure is shown until the next try.
        doomed += [each for each in taken[1:] if each.status(now)[0] == "failed"]
    return doomed
