"""Admins' actions on many pods at once: culling the idle, and offboarding a user."""

import asyncio
from collections import Counter
from itertools import compress

from devpod_spawner.control.admin.audit import Audit
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.idle.culler import Idle
from devpod_spawner.control.jobs.submissions import Jobs
from devpod_spawner.control.pods.lifecycle import Pods
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.core import names
from devpod_spawner.core.admin.rights import Rights
from devpod_spawner.core.admin.table import Row, in_order, work_view
from devpod_spawner.core.api.requests.admin import Cull
from devpod_spawner.core.api.results.admin import Culled
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.objects import Obj, annotations_of, has_ended, labels_of
from devpod_spawner.core.queue.allocations import is_stopping
from devpod_spawner.core.units import parse_duration
from devpod_spawner.store import keys

REASON = "offboarded"
_GRACE_SECONDS = 5
_AT_ONCE = 32


class Culling:
    """Stops the idle dev pods that an admin may manage. A dry run chooses in the same way."""

    def __init__(self, context: Context, idle: Idle, audit: Audit) -> None:
        self._context, self._idle, self._audit = context, idle, audit

    async def cull(self, request: Cull, rights: Rights) -> Culled:
        if not (request.dry_run or request.reason):
            raise Refusal(
                "bad_request", "Give a reason: it goes to each user and to the audit log.", "reason"
            )
        with about("idle_for"):
            usual = self._context.settings.idle.after
            least = usual if request.idle_for is None else parse_duration(request.idle_for)
        await self._context.cluster.current()
        allocations = self._idle.idle_for(least)
        people = await self._context.directory.everyone({allocation.owner for allocation in allocations})
        idle = in_order(Row(each, people[each.owner], self._idle.activity(each.key)) for each in allocations)
        rows = [row for row in idle if rights.see.covers(row.person) and rights.may_manage(row.person)]
        meant = {row.id for row in rows} if request.only is None else set(request.only)
        rows = [row for row in rows if row.id in meant]

        slots, idle_for = asyncio.Semaphore(_AT_ONCE), f"idle for {format_duration(least)} or more"

        async def stop(row: Row) -> bool:
            reason = request.reason or ""
            async with slots:
                try:
                    message = (
                        f"{rights.actor} stopped the {row.allocation.title}, as it was {idle_for}: {reason}"
                    )
                    if not await self._idle.cull(row.allocation, least, "culled_by_admin", message):
                        return False
                except Refusal as refusal:
                    log.warning("Culling %s failed: %s", row.id, refusal)
                    return False
                await self._audit.record(rights.actor, "cull", row.person, row.id, reason, idle_for)
                return True

        if not request.dry_run:
            rows = list(compress(rows, await asyncio.gather(*map(stop, rows))))
        gpus: Counter[str] = Counter()
        for row in rows:
            if row.allocation.gpu_type:
                gpus[row.allocation.gpu_type] += row.allocation.gpus
        return Culled(
            pods=[work_view(row, rights) for row in rows],
            gpus=dict(gpus),
            spared=sorted(meant - {row.id for row in rows}),
            dry_run=request.dry_run,
        )


class Offboarding:
    """Ends one owner's pods and jobs, and removes their keys."""

    def __init__(self, context: Context, pods: Pods, jobs: Jobs, ssh: Ssh) -> None:
        self._db, self._cluster = context.db, context.cluster
        self._pods, self._jobs, self._ssh = pods, jobs, ssh

    async def cut_short(self, owner: str, message: str) -> int:
        """Delete an owner's pods with a short grace, and return how many were stopping already and keep their own.

        Sessions last as long as their pod, and a kubelet keeps to the first grace, so this comes before any other stop.
        """
        await self._cluster.current()
        ours = (pod for kind in ("pod", "job", "files") for pod in self._cluster.pods(kind))
        theirs = [pod for pod in ours if labels_of(pod).get(names.OWNER) == owner and not has_ended(pod)]
        running = [pod for pod in theirs if not is_stopping(pod)]
        for pod in running:
            if labels_of(pod)[names.KIND] == "pod":
                server = annotations_of(pod).get(names.HUB_SERVER, "")
                await self._pods.note_ending(owner, server, REASON, message, failed=False, overwrite=False)
        slots = asyncio.Semaphore(_AT_ONCE)

        async def delete(pod: Obj) -> None:
            async with slots:
                await self._pods.delete(pod, REASON, grace_seconds=_GRACE_SECONDS)

        await asyncio.gather(*map(delete, running))
        return len(theirs) - len(running)

    async def cancel_jobs(self, owner: str, message: str) -> int:
        """Cancel an owner's jobs, and return their number. A sweep counts as one."""
        job_ids = [job.id for theirs, job in await self._jobs.active() if theirs == owner and not job.sweep]
        await self._jobs.cancel(job_ids, message)
        return len(job_ids)

    async def remove_keys(self, owner: str) -> int:
        removed = await self._db.run(keys.remove_all, owner, now())
        await self._ssh.keys_changed(owner)
        return removed
