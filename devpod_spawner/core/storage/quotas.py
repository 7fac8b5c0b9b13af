"""How much storage each user has and may have, and which old snapshots go."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from devpod_spawner.core import names
from devpod_spawner.core.api.results import disks as disk_results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, is_terminating, labels_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.settings.disks import StopSnapshotSettings
from devpod_spawner.core.settings.policy import Limits
from devpod_spawner.core.storage.claims import WORKSPACE, requested_size
from devpod_spawner.core.storage.inventory import Inventory, Snapshot, snapshots_among
from devpod_spawner.core.storage.records import copy_state_of, is_snapshot
from devpod_spawner.core.storage.rules import has_named_disks
from devpod_spawner.core.units import amount, describe_size
from devpod_spawner.core.users.people import Person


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
            allowed, used = describe_size(quota.allowed_bytes), describe_size(quota.used_bytes)
            raise Refusal(
                "storage_quota",
                f"{whose} is {allowed}, of which {used} is taken, and this "
                f"needs {describe_size(more)} more. Remove a disk or a snapshot, or ask your administrator.",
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
