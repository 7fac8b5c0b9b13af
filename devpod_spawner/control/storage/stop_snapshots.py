"""Taking a snapshot each time that a dev pod stops, and pruning the old ones."""

import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial

from devpod_spawner.cluster.freshness import catch_up_with_disks
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.storage.disks import Disks, classes_of
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.control.workloads import BasePod
from devpod_spawner.core import names
from devpod_spawner.core.errors import Outage, Refusal
from devpod_spawner.core.manifests.disk_copy import runner_from_pod, snapshot_manifest
from devpod_spawner.core.objects import Obj, is_terminating, labels_of, name_of
from devpod_spawner.core.pods.diagnosis import main_status
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.storage.choice import own_mounts, title_in_pod
from devpod_spawner.core.storage.claims import WORKSPACE
from devpod_spawner.core.storage.copies import COPY_FAILED
from devpod_spawner.core.storage.inventory import Snapshot, owned_by, snapshots_among
from devpod_spawner.core.storage.quotas import to_prune
from devpod_spawner.core.storage.records import SnapshotNote, awaits_copy, copy_state_of, is_snapshot
from devpod_spawner.core.storage.rules import snapshot_name
from devpod_spawner.core.users.notices import Draft
from devpod_spawner.store import disks as stored
from devpod_spawner.store.models import PendingSnapshot

_SECONDS_BETWEEN_PRUNINGS = 30
_FAILURE_IS_NEWS_FOR = timedelta(hours=1)


class StopSnapshots:
    """Notes a pending snapshot for each running dev pod, and takes it once the pod has gone."""

    def __init__(self, context: Context, disks: Disks, notices: Notices) -> None:
        self._context, self._cluster, self._db = context, context.cluster, context.db
        self._disks, self._notices = disks, notices
        self._policy = context.settings.storage.snapshots_at_stop
        self._pending: dict[tuple[str, str], PendingSnapshot] | None = None
        self._noted: Mapping[str, Allocation] | None = None
        self._pruned: tuple[object, float] = (None, 0)
        self._taking, self._pruning = Tasks("The snapshot at the stop of"), Tasks("Pruning the snapshots of")

    async def _load(self) -> dict[tuple[str, str], PendingSnapshot]:
        if self._pending is None:
            rows = await self._db.run(stored.pending)
            if self._pending is None:
                self._pending = {(row.pod_uid, row.claim): row for row in rows}
        return self._pending

    async def due(self) -> list[PendingSnapshot]:
        """The pending snapshots whose pods have stopped."""
        pending = await self._load()
        running = self._cluster.allocations()
        return [each for each in pending.values() if each.pod_uid not in running]

    async def let_finish(
        self, base_pod: BasePod, report: Callable[[Progress], None], is_cancelled: Callable[[], bool]
    ) -> None:
        """Hold a start back, for a while, so that the snapshot is of the disk as it was at the stop."""
        if not self._policy.keep:
            return
        deadline = time.monotonic() + self._policy.restart_wait.total_seconds()
        while time.monotonic() < deadline and not is_cancelled():
            seen = self._cluster.version
            if not (title := await self._being_read(base_pod)):
                return
            report(Progress("disks", f"Waiting for the snapshot of {title} from the last stop"))
            await self._cluster.after(seen, 0.5)

    async def _being_read(self, base_pod: BasePod) -> str | None:
        busy = {each.claim for each in await self.due()}
        taken = (each for each in self._snapshots(base_pod.person.owner) if each.note.origin == "stop")
        busy.update(filter(None, (each.claim_being_read(now()) for each in taken)))
        disks = base_pod.disks(self._context) if busy else []
        return next((disk.title for disk in disks if disk.claim in busy), None)

    def _snapshots(self, owner: str) -> list[Snapshot]:
        watches = (self._cluster.claims, self._cluster.snapshots.taken)
        return snapshots_among(*(owned_by(owner, watch.items.values()) for watch in watches))

    async def reconcile(self) -> None:
        if self._policy.keep:
            await self._note_the_running()
        if not self._cluster.snapshots.trouble:
            for each in await self.due():
                await self._taking.run(each.claim, partial(self._settle, each))
            await self._report_and_prune()

    async def _settle(self, pending: PendingSnapshot) -> None:
        if self._policy.keep and (pending.pod_uid, pending.claim) in await self._load():
            await self._take(pending)
        await self._db.run(stored.drop_pending, pending.pod_uid, pending.claim)
        (await self._load()).pop((pending.pod_uid, pending.claim), None)

    async def _note_the_running(self) -> None:
        pending, allocations = await self._load(), self._cluster.allocations()
        if allocations is self._noted:
            return
        known = {pod_uid for pod_uid, _ in pending}
        new = [
            each
            for allocation in allocations.values()
            if allocation.kind == "pod" and allocation.key not in known
            for each in await self._pending_for(allocation)
        ]
        if new:
            await self._db.run(stored.add_pending, new)
            pending.update({(each.pod_uid, each.claim): each for each in new})
        self._noted = allocations

    async def _pending_for(self, allocation: Allocation) -> list[PendingSnapshot]:
        pod, settings = allocation.pods[0], self._context.settings
        if "running" not in main_status(pod).get("state", {}):
            return []
        mounted = own_mounts(pod, self._cluster.claims.items).values()
        if not (claims := [claim for claim in mounted if self._volume_of(claim) in self._policy.disks]):
            return []
        gpu = self._cluster.capacity().catalog.get(labels_of(pod).get(names.GPU_TYPE, ""))
        runner = runner_from_pod(
            pod,
            settings,
            await self._context.directory.person(allocation.owner),
            gpu.settings.node_selector if gpu else (),
            self._context.gpu_tolerations(),
        )
        return [
            PendingSnapshot(
                pod_uid=allocation.key,
                claim=name_of(claim),
                owner=allocation.owner,
                disk=title_in_pod(claim, pod),
                runner=runner,
            )
            for claim in claims
        ]

    def _volume_of(self, claim: Obj) -> str:
        label = labels_of(claim)[names.DISK]
        return label if label in self._context.settings.disks else WORKSPACE

    async def _take(self, pending: PendingSnapshot) -> None:
        claim, taken = self._cluster.claims.items.get(pending.claim), self._snapshots(pending.owner)
        is_begun = any(
            (each.note.stopped_pod, each.note.disk) == (pending.pod_uid, pending.disk) for each in taken
        )
        if is_begun or claim is None or is_terminating(claim) or is_snapshot(claim):
            return
        classes = classes_of(self._context)
        note = SnapshotNote(
            name=snapshot_name(pending.disk, "stop", now(), taken),
            disk=pending.disk,
            origin="stop",
            taken_at=now(),
            shape=classes.shape_of(claim, self._volume_of(claim)),
            stopped_pod=pending.pod_uid,
            stopped_claim=claim["metadata"]["uid"],
        )
        person = await self._context.directory.person(pending.owner)
        snapshot_class = classes.snapshot_class_of_claim(claim)
        try:
            await self._disks.create(
                snapshot_manifest(pending.claim, note, person, snapshot_class, pending.runner)
            )
        except Outage:
            raise
        except Refusal as refusal:
            message = f"The disk {pending.disk} got no snapshot when its pod stopped. {refusal.message}"
            log.warning("%s: %s", pending.claim, message)
            await self._notices.send(pending.owner, COPY_FAILED, message)

    async def _report_and_prune(self) -> None:
        watches = (self._cluster.claims, self._cluster.snapshots.taken)
        versions = [watch.version for watch in watches]
        if self._pruned[0] == versions and time.monotonic() < self._pruned[1]:
            return
        self._pruned = (versions, time.monotonic() + _SECONDS_BETWEEN_PRUNINGS)

        await self._tell_of_failures(snapshots := self._everyones())
        for owner in {each.owner for each in self._to_prune(snapshots)}:
            await self._pruning.run(owner, partial(self._prune, owner))

    def _everyones(self) -> list[Snapshot]:
        return snapshots_among(
            self._cluster.claims.items.values(), self._cluster.snapshots.taken.items.values()
        )

    def _to_prune(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        return to_prune(snapshots, self._cluster.claims.items.values(), self._policy, now())

    async def _prune(self, owner: str) -> None:
        # A restore begins under this lock.
        async with self._context.owner_locks[owner]:
            await self._cluster.current()
            await catch_up_with_disks(self._cluster, owner)
            copy_states = map(copy_state_of, filter(awaits_copy, self._cluster.claims.items.values()))
            read = {f.from_claim or f.from_volume_snapshot for f in copy_states if f and not f.failure}
            for each in self._to_prune(self._everyones()):
                is_free = each.owner == owner and name_of(each.obj) not in read
                if is_free and not self._cluster.snapshots.trouble:
                    await self._disks.delete_snapshot(each)

    async def _tell_of_failures(self, snapshots: list[Snapshot]) -> None:
        """Tell owners of their failed VolumeSnapshots. `DiskCopies` reports the snapshots that are copies."""
        drafts = [
            Draft(
                each.owner,
                COPY_FAILED,
                f"The snapshot {each.note.name} of the disk {each.note.disk} failed. {status[1]}",
                once=f"snapshot/{each.obj['metadata']['uid']}",
            )
            for each in snapshots
            if each.method == "volume_snapshot"
            and now() - each.note.taken_at < _FAILURE_IS_NEWS_FOR
            and (status := each.status(now()))[0] == "failed"
        ]
        if drafts:
            await self._notices.deliver(drafts)
