"""Copying claims and snapshots into claims. Each step is written on the claim, so a crash costs only time."""

from collections import Counter
from datetime import timedelta
from functools import partial

from devpod_spawner.cluster.api import CLAIMS, PODS, Conflict, Missing, QuotaFull, Unavailable
from devpod_spawner.cluster.freshness import catch_up, is_current
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, log, now
from devpod_spawner.control.storage.files import Files
from devpod_spawner.control.storage.use import DiskUse
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.disk_copy import copy_pod_manifest, snapshot_marks
from devpod_spawner.core.manifests.placement import pinned
from devpod_spawner.core.objects import (
    Obj,
    annotations_of,
    has_ended,
    is_terminating,
    labels_of,
    moment,
    name_of,
)
from devpod_spawner.core.storage import copies as disk_copies
from devpod_spawner.core.storage.copies import COPY_FAILED, failed
from devpod_spawner.core.storage.disks import size_of
from devpod_spawner.core.storage.inventory import owned_by
from devpod_spawner.core.storage.records import CopyState, awaits_copy, copy_state_of, note_of
from devpod_spawner.core.storage.use import Use
from devpod_spawner.core.users.people import Person
from devpod_spawner.store import pods as stored

# So that one user's copies do not hold up others'.
_MOST_COPIES_OF_ONE_USER = 2
_FAILED_RESTORE_IS_SHOWN_FOR = timedelta(days=1)


class DiskCopies:
    """Runs a copy pod for each claim that awaits a copy, until the copy is verified or has failed."""

    def __init__(self, context: Context, files: Files, use: DiskUse, notices: Notices) -> None:
        self._context, self._cluster = context, context.cluster
        self._files, self._use, self._notices = files, use, notices
        self._awaiting: tuple[int, list[str]] = (-1, [])
        self._copies, self._removals = Tasks("The copy into"), Tasks("Removing the copy's pod")

    async def reconcile(self) -> None:
        claims = self._cluster.claims
        if self._awaiting[0] != claims.version:
            found = sorted(
                filter(awaits_copy, claims.items.values()), key=lambda c: c["metadata"]["creationTimestamp"]
            )
            self._awaiting = (claims.version, list(map(name_of, found)))
        for name in self._awaiting[1]:
            await self._copies.run(name, partial(self._go_on, name))
        await self._removals.run_all(
            {name_of(pod): partial(self._clear, pod) for pod in self._unwanted_pods()}
        )

    async def _go_on(self, name: str) -> None:
        if (claim := self._cluster.claims.items.get(name)) and (copy_state := _copy_state_of_live(claim)):
            try:
                await self._advance(claim, copy_state)
            except (Conflict, Missing, QuotaFull) as refusal:
                log.debug("The copy into %s goes on later: %s", name, refusal)

    async def _advance(self, claim: Obj, copy_state: CopyState) -> None:
        if copy_state.is_verified:
            await self._finish(claim, copy_state)
        elif copy_state.failure:
            begun = moment(claim["metadata"]["creationTimestamp"])
            if copy_state.replaces and begun and now() - begun > _FAILED_RESTORE_IS_SHOWN_FOR:
                await self._cluster.api.delete(CLAIMS, claim)
        elif (later := await self._next(claim, copy_state)) != copy_state:
            await self._patch(claim, {names.COPY_STATE: later.model_dump_json(exclude_defaults=True)})
            if later.failure:
                message = f"{disk_copies.subject(claim, copy_state)} failed. {later.failure}"
                log.warning("%s: %s", name_of(claim), message)
                await self._notices.send(labels_of(claim)[names.OWNER], COPY_FAILED, message)

    async def _next(self, claim: Obj, copy_state: CopyState) -> CopyState:
        limit = self._context.settings.storage.copy_timeout
        if why := disk_copies.why_to_give_up(claim, copy_state, self._cluster.pods("pod"), limit, now()):
            return failed(copy_state, why)
        if copy_state.attempts:
            name = names.copy_pod(claim["metadata"]["uid"], copy_state.attempts)
            # The cache may be behind, and two pods must never write one claim.
            pod = self._cluster.pod(name) or await self._cluster.api.read(PODS, name)
            if pod and not has_ended(pod):
                why = disk_copies.why_it_cannot_start(pod, self._context.diagnose(pod), now())
                return failed(copy_state, why) if why and await is_current(self._cluster, pod) else copy_state
            if (later := disk_copies.after_attempt(copy_state, pod)) != copy_state:
                if later.is_verified and pod and (report := disk_copies.report_of(pod)):
                    await self._use.note(claim, Use(report.used_bytes, size_of(claim), size_of(claim), now()))
                return later
        return await self._attempt(claim, copy_state) if self._is_within_limits(claim) else copy_state

    def _is_within_limits(self, claim: Obj) -> bool:
        running = Counter(
            labels_of(pod)[names.OWNER]
            for pod in self._cluster.pods("copy")
            if not has_ended(pod) and annotations_of(pod)[names.COPY_STATE] != claim["metadata"]["uid"]
        )
        return (
            running.total() < self._context.settings.storage.max_copies
            and running[labels_of(claim)[names.OWNER]] < _MOST_COPIES_OF_ONE_USER
        )

    async def _attempt(self, claim: Obj, copy_state: CopyState) -> CopyState:
        claims = self._cluster.claims.items
        if copy_state.from_claim and (
            copy_state.from_claim not in claims or is_terminating(claims[copy_state.from_claim])
        ):
            return failed(copy_state, "What it was to be copied from has been removed.")
        manifest = copy_pod_manifest(claim, copy_state, self._context.settings)
        # A new one-node disk must be made where the user's pods can have it together with their others.
        theirs = owned_by(labels_of(claim)[names.OWNER], claims.values())
        standard = (c for c in theirs if labels_of(c).get(names.DISK) in self._context.settings.disks)
        node = self._files.node_for(manifest, frozenset(map(name_of, standard)))
        try:
            await self._cluster.api.ensure(PODS, pinned(manifest, node))
        except (Unavailable, QuotaFull):
            raise
        except Refusal as refusal:
            return failed(copy_state, f"The pod that makes the copy was refused. {refusal.message}")
        await self._cluster.until(lambda: self._cluster.pod(name_of(manifest)), CACHE_SYNC_SECONDS)
        return copy_state.model_copy(update={"attempts": copy_state.attempts + 1})

    async def _finish(self, claim: Obj, copy_state: CopyState) -> None:
        """Release a verified copy. A disk that it replaces becomes a snapshot first, so no pod gets the wrong one."""
        owner = labels_of(claim)[names.OWNER]
        if copy_state.replaces and copy_state.kept:
            marks = snapshot_marks(copy_state.kept, Person(owner, annotations_of(claim)[names.USER]))
            marks["labels"][names.DISK] = None
            try:
                await self._cluster.api.patch(CLAIMS, copy_state.replaces, {"metadata": marks})
            except Missing:
                log.warning("%s was deleted while a restore was replacing it", copy_state.replaces)
            await self._context.db.run(
                stored.note_disks, owner, {name_of(claim): copy_state.kept.disk}, [copy_state.replaces]
            )
        changes: dict[str, str | None] = {names.COPY_STATE: None}
        if note := note_of(claim):
            whole = note.model_copy(update={"checksum": copy_state.checksum})
            changes[names.SNAPSHOT] = whole.model_dump_json(exclude_defaults=True)
        await self._patch(claim, changes)

    async def _patch(self, claim: Obj, annotations: dict[str, str | None]) -> None:
        """Annotate the version of the claim that was read, so that a stale cache cannot turn a copy back."""
        metadata = {"resourceVersion": claim["metadata"]["resourceVersion"], "annotations": annotations}
        await self._cluster.api.patch(CLAIMS, name_of(claim), {"metadata": metadata})
        await self._cluster.until(
            lambda: self._cluster.claims.items.get(name_of(claim)) != claim, CACHE_SYNC_SECONDS
        )

    async def _clear(self, pod: Obj) -> None:
        if not has_ended(pod):
            await catch_up(self._cluster, names.OWNER, labels_of(pod)[names.OWNER], [CLAIMS])
        if pod in self._unwanted_pods():
            await self._cluster.api.delete(PODS, pod)

    def _unwanted_pods(self) -> list[Obj]:
        if not (pods := self._cluster.pods("copy")):
            return []
        claims = self._cluster.claims.items.values()
        wanted = {
            c["metadata"]["uid"]
            for c in claims
            if (copy_state := _copy_state_of_live(c)) and not copy_state.failure
        }
        return [
            pod
            for pod in pods
            if annotations_of(pod)[names.COPY_STATE] not in wanted and not is_terminating(pod)
        ]


def _copy_state_of_live(claim: Obj) -> CopyState | None:
    return None if is_terminating(claim) else copy_state_of(claim)
