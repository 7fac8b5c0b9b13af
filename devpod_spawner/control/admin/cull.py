"""An admin's "cull idle": the preview and the real thing choose in the same way."""

import asyncio
from collections import Counter
from itertools import compress

from devpod_spawner.control.admin.audit import Audit
from devpod_spawner.control.context import Context, log
from devpod_spawner.control.idle.culler import Idle
from devpod_spawner.core.admin.rights import Rights
from devpod_spawner.core.admin.table import Row, in_order, work_view
from devpod_spawner.core.api.requests.admin import Cull
from devpod_spawner.core.api.results.admin import Culled
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.units import parse_duration

_AT_ONCE = 32


class Culling:
    """Stops the idle dev pods that an admin may manage, or lists them in a dry run."""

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
                    message = f"{rights.actor} stopped the pod {row.allocation.name}, as it was {idle_for}: {reason}"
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
