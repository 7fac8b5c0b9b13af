"""Giving a disk to another user. Only its claim's labels change, so no file is copied or lost."""

from datetime import datetime
from itertools import count
from typing import NamedTuple

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.objects import Obj, annotations_of, is_terminating, labels_of, name_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage import rules
from devpod_spawner.core.storage.inventory import Inventory
from devpod_spawner.core.storage.records import awaits_copy, is_snapshot
from devpod_spawner.core.users.people import Person


class SetAside(NamedTuple):
    """The receiver's own claim of that name, and the name of the disk that it becomes."""

    claim: Obj
    name: str


def givable(claim_name: str, claim: Obj | None, settings: Settings) -> Obj:
    if (
        not claim
        or names.OWNER not in labels_of(claim)
        or is_terminating(claim)
        or claim_name in settings.operators_claims
    ):
        raise Refusal(
            "no_such_disk",
            f"{quoted(claim_name)} is no user's claim. See the list (`devpodctl admin disks`).",
        )
    if is_snapshot(claim):
        raise Refusal("conflict", f"{claim_name} is a snapshot. Only a disk can be given.")
    if awaits_copy(claim):
        raise Refusal("disk_not_ready", f"{claim_name} is an unfinished copy. Wait until it is ready.")
    return claim


def make_room(claim: Obj, name: str, receiver: Inventory, *, may_set_aside: bool) -> SetAside | None:
    """Check that the receiver can have a disk of this name, and return the one of theirs that is in its way."""
    disk, user = receiver.find_disk(name), receiver.person.name
    if disk is None:
        rules.check_disk_name(name, receiver.settings)
        return None
    if disk.is_personal and disk.existing is None:
        return None
    if disk.claim == name_of(claim):
        raise Refusal("conflict", f"{disk.claim} is already the disk {name} of {user}.")
    if not (disk.is_personal and disk.existing) or disk.home_of:
        raise Refusal(
            "bad_name", f"The disk {name} of {user} cannot be replaced. Choose another name.", "name"
        )
    if not may_set_aside:
        raise Refusal(
            "disk_exists",
            f"{user} already has a disk {name}. Choose another name, or set theirs aside (`--set-aside`).",
            "name",
        )
    rules.whole_claim(disk, receiver.person)
    first = f"{name[:16].rstrip('-')}-old"
    free = next(each for n in count(1) if not receiver.find_disk(each := first if n == 1 else f"{first}{n}"))
    rules.check_disk_name(free, receiver.settings)
    return SetAside(disk.existing, free)


def relabelling(claim: Obj, person: Person, name: str, now: datetime) -> Obj:
    """The patch that makes a claim this person's disk. It fails if the claim has changed since it was read."""
    return {
        "metadata": {
            "resourceVersion": claim["metadata"]["resourceVersion"],
            "labels": {**names.MANAGED_BY, names.OWNER: person.owner, names.DISK: name},
            "annotations": {
                names.USER: person.name,
                names.HANDED_OVER_AT: now.isoformat(),
                names.FOLDER: annotations_of(claim).get(names.FOLDER),
                names.HUB_SERVER: None,
            },
        }
    }
