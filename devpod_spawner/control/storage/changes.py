"""What users do to their disks and snapshots."""

from dataclasses import replace

from devpod_spawner.cluster.api import CLAIMS
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, log, now
from devpod_spawner.control.storage.disks import Disks
from devpod_spawner.control.storage.repository import DiskOwner, DiskRepository
from devpod_spawner.core import names
from devpod_spawner.core.errors import DiskInUse, Refusal
from devpod_spawner.core.manifests.disk_copy import runner_from_settings, snapshot_manifest, with_copy_state
from devpod_spawner.core.objects import Obj, name_of
from devpod_spawner.core.storage import quotas, rules
from devpod_spawner.core.storage.claims import is_bound, requested_size, unused_claim_name
from devpod_spawner.core.storage.disks import Disk, check_disks, claim_manifest, named_disk, planned_shape
from devpod_spawner.core.storage.inventory import Inventory, Snapshot
from devpod_spawner.core.storage.records import CopyState, Shape, SnapshotNote
from devpod_spawner.core.units import as_quantity
from devpod_spawner.store import pods as stored

# Most storage is this quick, and the answer then says that it is done.
_MOMENT_SECONDS = 3


class DiskChanges:
    """Changes a user's disks and snapshots, each in one write. A copy runs as the user of the pod `base`."""

    def __init__(self, context: Context, disks: Disks, repository: DiskRepository) -> None:
        self._context, self._cluster = context, context.cluster
        self._disks, self._repository = disks, repository

    async def create(self, owner: DiskOwner, name: str, size: str | None) -> None:
        settings = self._context.settings
        async with self._repository.locked(owner) as inventory:
            disk = self._new_disk(name, inventory)
            check_disks([disk], owner.person, inventory.classes.storage)
            shape = planned_shape(disk.settings)
            if size is not None:
                shape.size = rules.read_size(size, settings)
            await self._make(disk, shape, inventory, shape.size)
        if (inventory.classes.of(disk) or {}).get("volumeBindingMode") == "Immediate":
            claims = self._cluster.claims
            await self._cluster.until(lambda: is_bound(claims.items.get(disk.claim, {})), _MOMENT_SECONDS)

    async def resize(self, owner: DiskOwner, name: str, size: str) -> None:
        async with self._repository.locked(owner) as inventory:
            disk = inventory.disk(name)
            wanted = rules.read_size(size, inventory.settings)
            more = rules.growth(disk, wanted, inventory)
            if disk.existing is None:
                check_disks([disk], owner.person, inventory.classes.storage)
                shape = planned_shape(disk.settings, disk.folder).model_copy(update={"size": wanted})
                await self._make(disk, shape, inventory, more)
            elif more:
                quotas.check_quota(await self._repository.storage(inventory), more)
                changes = {"spec": {"resources": {"requests": {"storage": as_quantity("storage", wanted)}}}}
                await self._cluster.api.patch(CLAIMS, disk.claim, changes)
                claims = self._cluster.claims
                await self._cluster.until(
                    lambda: (
                        disk.claim not in claims.items or requested_size(claims.items[disk.claim]) >= wanted
                    ),
                    CACHE_SYNC_SECONDS,
                )

    async def snapshot(self, owner: DiskOwner, base: Obj, disk_name: str, name: str | None) -> str:
        """Begin a snapshot, and return its name."""
        async with self._repository.locked(owner) as inventory:
            disk = inventory.disk(disk_name)
            claim = rules.whole_claim(disk, owner.person)
            note = _note(disk, claim, inventory, name)
            rules.check_new_snapshot(note.name, inventory)
            quotas.check_quota(await self._repository.storage(inventory), note.shape.size)
            snapshot_class = inventory.classes.snapshot_class_of_claim(claim)
            runner = self._runner(owner, base)
            await self._disks.create(
                snapshot_manifest(disk.claim, note, owner.person, snapshot_class, runner)
            )
        return note.name

    async def clone(self, owner: DiskOwner, base: Obj, disk_name: str, name: str) -> None:
        async with self._repository.locked(owner) as inventory:
            source = inventory.disk(disk_name)
            shape = inventory.classes.shape_of(rules.whole_claim(source, owner.person), source.name)
            copy_state = CopyState(
                source=f"the disk {source.title}", from_claim=source.claim, runner=self._runner(owner, base)
            )
            await self._make(self._new_disk(name, inventory), shape, inventory, shape.size, copy_state)

    async def restore(self, owner: DiskOwner, base: Obj, name: str, to: str | None) -> str:
        """Restore a snapshot onto a new claim, so that nothing is overwritten, and return the disk's name."""

        def target(inventory: Inventory) -> tuple[Snapshot, str, Disk | None]:
            snapshot = inventory.snapshot(name)
            rules.check_ready(snapshot, inventory.now)
            title = snapshot.note.disk if to is None else to
            if disk := inventory.find_disk(title):
                rules.check_personal(disk)
            return snapshot, title, disk

        def replaced(inventory: Inventory) -> dict[str, str]:
            _, title, disk = target(inventory)
            return {disk.claim: f"The disk {title}"} if disk else {}

        try:
            async with self._repository.locked(owner, replaced) as inventory:
                snapshot, title, disk = target(inventory)
                copy_state, shape = _copy_state_from(snapshot, self._runner(owner, base)), snapshot.note.shape
                if disk and disk.existing:
                    await self._replace(disk, shape, inventory, copy_state)
                else:
                    counted = planned_shape(disk.settings).size if disk else 0
                    disk = disk or self._new_disk(title, inventory, "to")
                    await self._make(disk, shape, inventory, shape.size - counted, copy_state)
        except DiskInUse as refusal:
            raise DiskInUse(f"{refusal.message} Or restore to a new disk (--to NAME).") from None
        return title

    async def _replace(self, disk: Disk, shape: Shape, inventory: Inventory, copy_state: CopyState) -> None:
        old = rules.whole_claim(disk, inventory.person)
        kept = _note(disk, old, inventory, None, is_replaced=True)
        # The storage restores its own snapshot only within the class.
        like = shape if copy_state.from_volume_snapshot else kept.shape
        shape = like.model_copy(update={"size": max(shape.size, kept.shape.size), "folder": shape.folder})
        claim = unused_claim_name(
            names.claim(inventory.person.owner, disk.named or disk.name), inventory.claims
        )
        quotas.check_quota(await self._repository.storage(inventory), shape.size)
        if disk.incoming:  # of a restore that failed
            await self._disks.delete(disk.incoming)
        copy_state = copy_state.model_copy(update={"replaces": disk.claim, "kept": kept})
        await self._disks.create(
            with_copy_state(claim_manifest(replace(disk, claim=claim), inventory.person, shape), copy_state)
        )

    async def remove(self, owner: DiskOwner, name: str, confirm: str) -> None:
        """Delete a disk, but not its snapshots. A standard disk is made anew, empty, at the next start."""

        def claim_of(inventory: Inventory) -> dict[str, str]:
            disk = inventory.disk(name)
            rules.check_removable(disk, confirm)
            return {disk.claim: f"The disk {name}"}

        async with self._repository.locked(owner, claim_of) as inventory:
            disk = inventory.disk(name)
            log.info("%s removes their disk %s", owner.person.name, disk.claim)
            await self._context.db.run(stored.note_disks, owner.person.owner, {}, [disk.claim])
            for claim in filter(None, (disk.incoming, disk.existing)):
                await self._disks.delete(claim)
        # So that the name is free at once.
        await self._cluster.until(lambda: disk.claim not in self._cluster.claims.items, _MOMENT_SECONDS)

    async def remove_snapshot(self, owner: DiskOwner, name: str, confirm: str) -> None:
        def object_of(inventory: Inventory) -> dict[str, str]:
            snapshot = inventory.snapshot(name)
            rules.check_confirmed(name, confirm)
            return {name_of(snapshot.obj): f"The snapshot {name}"}

        async with self._repository.locked(owner, object_of) as inventory:
            snapshot = inventory.snapshot(name)
            log.info("%s removes their snapshot %s", owner.person.name, name_of(snapshot.obj))
            await self._disks.delete_snapshot(snapshot)
        watch = self._cluster.claims if snapshot.method == "copy" else self._cluster.snapshots.taken
        await self._cluster.until(lambda: name_of(snapshot.obj) not in watch.items, _MOMENT_SECONDS)

    def _new_disk(self, name: str, inventory: Inventory, field: str = "name") -> Disk:
        rules.check_new_disk(name, inventory, field)
        disk = named_disk(name, inventory.settings, inventory.person, inventory.claims)
        if disk.existing:
            raise Refusal(
                "disk_exists", f"An earlier disk {name} is still being deleted. Try again in a moment."
            )
        return disk

    async def _make(
        self, disk: Disk, shape: Shape, inventory: Inventory, more: int, copy_state: CopyState | None = None
    ) -> None:
        """Create a disk's claim. `more` is what it adds to the quota's count."""
        quotas.check_quota(await self._repository.storage(inventory), more)
        manifest = claim_manifest(disk, inventory.person, shape)
        await self._disks.create(with_copy_state(manifest, copy_state) if copy_state else manifest)

    def _runner(self, owner: DiskOwner, base: Obj) -> Obj:
        return runner_from_settings(
            base, self._context.settings, owner.person, self._context.gpu_tolerations()
        )


def _note(
    disk: Disk, claim: Obj, inventory: Inventory, name: str | None, *, is_replaced: bool = False
) -> SnapshotNote:
    if name is None:
        name = rules.snapshot_name(
            disk.title, "before-restore" if is_replaced else "", now(), inventory.snapshots
        )
    return SnapshotNote(
        name=name,
        disk=disk.title,
        origin="restore" if is_replaced else "manual",
        taken_at=now(),
        shape=inventory.classes.shape_of(claim, disk.name),
    )


def _copy_state_from(snapshot: Snapshot, runner: Obj) -> CopyState:
    is_copy = snapshot.method == "copy"
    return CopyState(
        source=f"the snapshot {snapshot.note.name}",
        from_claim=name_of(snapshot.obj) if is_copy else None,
        from_volume_snapshot=None if is_copy else name_of(snapshot.obj),
        expected_checksum=snapshot.note.checksum,
        runner=runner,
    )
