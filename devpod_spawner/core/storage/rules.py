"""Checks of what a user asks to do with their disks and snapshots."""

import re
from collections.abc import Iterable
from datetime import datetime
from itertools import count

from devpod_spawner.core import names
from devpod_spawner.core.errors import DiskInUse, Refusal, quoted
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.claims import WORKSPACE, is_bound, requested_size
from devpod_spawner.core.storage.disks import Disk, check_claim, check_whole, size_of
from devpod_spawner.core.storage.inventory import Inventory, Snapshot
from devpod_spawner.core.units import MIB, amount, describe_size
from devpod_spawner.core.users.people import Person

_LONGEST_DISK_NAME = 24
_LONGEST_SNAPSHOT_NAME = 63
_SMALLEST_SIZE = MIB
_LARGEST_SIZE = 2**50


def has_named_disks(settings: Settings) -> bool:
    return WORKSPACE in settings.disks and settings.storage.max_disks > 0


def check_new_disk(name: str, inventory: Inventory, field: str = "name") -> None:
    settings = inventory.settings
    if has_named_disks(settings) and inventory.find_disk(name):
        raise Refusal("disk_exists", f"You already have a disk {name}. Choose another name.", field)
    check_disk_name(name, settings, field)
    if sum(bool(disk.named) for disk in inventory.disks) >= (most := settings.storage.max_disks):
        raise Refusal("too_many_disks", f"You have {most} named disks, which is the limit. Remove one first.")


def check_disk_name(name: str, settings: Settings, field: str = "name") -> None:
    """Refuse what cannot name a named disk."""
    if not has_named_disks(settings):
        raise Refusal("not_allowed", "This hub has no named disks. Ask your administrator.")
    names.check_name(name, "disk", _LONGEST_DISK_NAME, field)
    if name in settings.volumes:
        raise Refusal(
            "bad_name", f"The name {name} is kept for one of the hub's own disks. Choose another.", field
        )


def check_new_snapshot(name: str, inventory: Inventory) -> None:
    names.check_name(name, "snapshot", _LONGEST_SNAPSHOT_NAME, "name")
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
            "bad_size",
            f"A disk may have {describe_size(most)} at most. Ask your administrator for more.",
            "size",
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
            f"The disk {disk.title} has {describe_size(now)}, and a disk cannot shrink. "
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
