"""Making and adopting the claims that pods need, and removing those that deleted users leave."""

from collections.abc import Collection, Sequence

from devpod_spawner.cluster.api import CLAIMS, JOBS, PODS, Kind
from devpod_spawner.cluster.freshness import catch_up
from devpod_spawner.cluster.snapshots import VOLUME_SNAPSHOTS
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, log
from devpod_spawner.control.workloads import BasePod
from devpod_spawner.core import names
from devpod_spawner.core.api.results import admin as admin_results
from devpod_spawner.core.errors import DiskInUse, Refusal, quoted
from devpod_spawner.core.objects import (
    Obj,
    annotations_of,
    claims_of,
    has_ended,
    is_terminating,
    labels_of,
    name_of,
)
from devpod_spawner.core.storage.choice import workspace_notices, workspace_of_options
from devpod_spawner.core.storage.disks import (
    Disk,
    check_claim,
    claim_manifest,
    other_workspaces,
    ownership,
    plan_disks,
    size_of,
)
from devpod_spawner.core.storage.inventory import Classes, Snapshot
from devpod_spawner.core.storage.records import awaits_copy, copy_state_of, is_snapshot, note_of
from devpod_spawner.core.storage.shared_volumes import SharedPlan, growth
from devpod_spawner.core.users.people import Person
from devpod_spawner.store import pods as stored


class Disks:
    """Plans, makes and deletes the claims of users' disks."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._cluster = context.cluster

    def plan(
        self,
        person: Person,
        server: str,
        home_names: Collection[str],
        disk: str | None = None,
        persist: bool = True,
    ) -> list[Disk]:
        known = (self._context.settings, person, server, self._cluster.claims_for(person.owner), home_names)
        return plan_disks(*known, workspace=disk, persist=persist)

    async def provide(self, person: Person, disks: Sequence[Disk]) -> list[str]:
        """Make or adopt the claims that are missing, and return what the user must be told."""
        personal = [disk for disk in disks if disk.is_personal]
        known = await self._context.db.run(stored.known_disks, person.owner)
        notices, gone = [], []
        for disk in personal:
            vanished = [
                c for c, name in known.items() if name == disk.title and c not in self._cluster.claims.items
            ]
            if disk.existing is None:
                check_claim(
                    disk, await self._cluster.api.ensure(CLAIMS, claim_manifest(disk, person)), person
                )
                if vanished:
                    notices.append(
                        f"Your disk for {disk.path} ({vanished[0]}) was removed from the cluster. "
                        "You have a new, empty one."
                    )
                    gone += vanished
            elif disk.awaits_adoption:
                await self._cluster.api.patch(CLAIMS, disk.claim, {"metadata": ownership(disk, person)})
                notices.append(f"Your existing home ({disk.claim}) is mounted at {disk.path}.")
        claims = {disk.claim: disk.title for disk in personal}
        if gone or claims.keys() - known.keys():
            await self._context.db.run(stored.note_disks, person.owner, claims, gone)
            await self._cluster.until(
                lambda: claims.keys() <= self._cluster.claims.items.keys(), CACHE_SYNC_SECONDS
            )
        return notices

    def check_unchanged(self, disks: Sequence[Disk]) -> None:
        """Refuse a start if a disk has just been removed or restored. The caller holds the owner's lock."""
        claims = self._cluster.claims.items
        copy_states = (copy_state_of(claim) for claim in filter(awaits_copy, claims.values()))
        replaced = {
            copy_state.replaces for copy_state in copy_states if copy_state and not copy_state.failure
        }
        for disk in disks:
            claim = claims.get(disk.claim)
            is_gone = (
                disk.existing is not None if claim is None else is_terminating(claim) or is_snapshot(claim)
            )
            is_gone = is_gone or bool(
                claim and disk.existing and _handover(claim) != _handover(disk.existing)
            )
            if disk.is_personal and (is_gone or disk.claim in replaced or (claim and awaits_copy(claim))):
                raise Refusal(
                    "disk_not_ready", f"The disk {disk.title} has just been removed or restored. Try again."
                )

    async def workspace_notices(self, base_pod: BasePod) -> list[str]:
        last = await self._context.db.run(stored.last_choice, base_pod.person.owner, base_pod.server)
        now = workspace_of_options({"disk": base_pod.disk, "persist": base_pod.persist})
        settings, before = self._context.settings, workspace_of_options(last)
        others = other_workspaces(
            settings, base_pod.person, self._cluster.claims_for(base_pod.person.owner), base_pod.home_names
        )
        is_there = any(disk.title == before for disk in others)
        return workspace_notices(now, before if is_there else now, settings.home)

    def left_behind(self, present_owners: Collection[str]) -> list[admin_results.LeftDisk]:
        return [admins_view(obj) for obj, _ in self.of_all_but(present_owners).values()]

    def of_all_but(self, present_owners: Collection[str]) -> dict[str, tuple[Obj, Kind]]:
        """The disks and snapshots of all other owners, by their objects' names."""
        watches = {CLAIMS: self._cluster.claims, VOLUME_SNAPSHOTS: self._cluster.snapshots.taken}
        return {
            name: (obj, kind)
            for kind, watch in watches.items()
            for name, obj in watch.items.items()
            if names.OWNER in labels_of(obj)
            and labels_of(obj)[names.OWNER] not in present_owners
            and not is_terminating(obj)
            and name not in self._context.settings.operators_claims
        }

    async def remove_left(self, claim_name: str, present_owners: Collection[str], admin: str) -> None:
        await self._cluster.current()
        if found := self.of_all_but(present_owners).get(claim_name):
            await catch_up(
                self._cluster, names.OWNER, labels_of(found[0])[names.OWNER], (found[1], PODS, JOBS)
            )
        if not (found := self.of_all_but(present_owners).get(claim_name)):
            raise Refusal(
                "no_such_disk",
                f"{quoted(claim_name)} is not the disk of a deleted user. Only those can be removed.",
            )
        pods = [pod for kind in ("pod", "job", "files", "copy") for pod in self._cluster.pods(kind)]
        if any(claim_name in claims_of(pod["spec"]) and not has_ended(pod) for pod in pods):
            raise DiskInUse(f"A pod still uses {claim_name}. Try again when it has stopped.")
        log.warning("%s removes the disk %s", admin, claim_name)
        await self.delete(*found)

    async def create(self, manifest: Obj) -> None:
        """Create a claim or a VolumeSnapshot, and wait until the cache has it."""
        kind = CLAIMS if manifest["kind"] == "PersistentVolumeClaim" else VOLUME_SNAPSHOTS
        await self._cluster.api.create(kind, manifest)
        await self._cluster.until(lambda: self._cached(kind, name_of(manifest)), CACHE_SYNC_SECONDS)

    async def delete(self, obj: Obj, kind: Kind = CLAIMS) -> None:
        """Delete a claim or a VolumeSnapshot, and wait until the cache shows that."""
        await self._cluster.api.delete(kind, obj)
        await self._cluster.until(
            lambda: not (seen := self._cached(kind, name_of(obj))) or is_terminating(seen), CACHE_SYNC_SECONDS
        )

    async def delete_snapshot(self, snapshot: Snapshot) -> None:
        await self.delete(snapshot.obj, CLAIMS if snapshot.method == "copy" else VOLUME_SNAPSHOTS)

    def _cached(self, kind: Kind, name: str) -> Obj | None:
        return (self._cluster.claims if kind == CLAIMS else self._cluster.snapshots.taken).items.get(name)


def _handover(claim: Obj) -> str | None:
    return annotations_of(claim).get(names.HANDED_OVER_AT)


def classes_of(context: Context) -> Classes:
    cluster = context.cluster
    return Classes(context.settings, cluster.storage_classes.items, cluster.snapshots.classes)


def admins_view(obj: Obj) -> admin_results.LeftDisk:
    note = note_of(obj)
    return admin_results.LeftDisk(
        claim=name_of(obj),
        disk=note.disk if note else labels_of(obj).get(names.DISK, ""),
        owner=annotations_of(obj).get(names.USER, ""),
        size_bytes=note.shape.size if note else size_of(obj),
        snapshot=note.name if note else None,
    )


async def provide_shared(context: Context, plan: SharedPlan) -> None:
    """Make and grow the claims that users have in common. The hub never deletes one."""
    cluster = context.cluster
    for volume in plan.volumes:
        if patch := growth(volume, cluster.storage_classes.items):
            try:
                await cluster.api.patch(CLAIMS, volume.claim, patch)
            except Refusal as refusal:  # the pod can do with the present size
                log.warning("%s cannot grow to %s: %s", volume.claim, volume.settings.size, refusal.message)
    if made := {name_of(await cluster.api.ensure(CLAIMS, claim)) for claim in plan.new_claims}:
        await cluster.until(lambda: made <= cluster.claims.items.keys(), CACHE_SYNC_SECONDS)
