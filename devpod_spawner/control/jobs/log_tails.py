"""Keeping the end of each rank's log, which its sidecar prints as it exits."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import aclosing

from devpod_spawner.cluster.api import PODS, Unavailable
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.core.containers import SIDECAR
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.logs import TAIL_BYTES, parse_tail
from devpod_spawner.core.jobs.state import RankRecord
from devpod_spawner.core.objects import Obj, has_ended, is_terminating, name_of
from devpod_spawner.store import jobs as stored

_TIMEOUT_ONCE_OVER_SECONDS = 15


class LogTails:
    """Reads each ending rank's last output from its sidecar, and stores it."""

    def __init__(self, context: Context) -> None:
        self._context, self._cluster = context, context.cluster
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._over_since: dict[str, float] = {}

    def collect(
        self, job_id: str, attempt: int, ranks: Sequence[RankRecord], pods: Mapping[int, Obj]
    ) -> bool:
        """Start reading each pod that has ended or is going, and return whether all the tails are in."""
        for rank in ranks:
            pod = pods.get(rank.rank)
            is_ending = pod and rank.started_at and (has_ended(pod) or is_terminating(pod))
            if pod and is_ending and name_of(pod) not in self._tasks:
                task = asyncio.create_task(self._save(job_id, attempt, rank.rank, pod))
                self._tasks[name_of(pod)] = task
                task.add_done_callback(lambda _: self._cluster.notify())
        return not sum(map(self._is_awaited, ranks))

    def _is_awaited(self, rank: RankRecord) -> bool:
        task = self._tasks.get(rank.pod or "")
        if not (task and rank.pod) or task.done():
            return False
        if rank.is_over:
            since = self._over_since.setdefault(rank.pod, time.monotonic())
            if time.monotonic() - since > _TIMEOUT_ONCE_OVER_SECONDS:
                task.cancel()
        return True

    async def _save(self, job_id: str, attempt: int, rank: int, pod: Obj) -> None:
        while True:
            try:
                if tail := parse_tail(await self._sidecars_last_output(pod)):
                    await self._context.db.run(stored.save_tail, job_id, attempt, rank, tail, now())
                return
            except Unavailable:
                await asyncio.sleep(1)
            except Refusal as refusal:
                log.warning("The end of the log of %s is only on its disk: %s", name_of(pod), refusal)
                return

    async def _sidecars_last_output(self, pod: Obj) -> bytes:
        api, kept = self._cluster.api, b""
        path = f"{api.path(PODS, name_of(pod))}/log"
        query = {"container": SIDECAR, "follow": "true"}
        async with aclosing(api.stream(path, query, silence=None)) as chunks:
            async for chunk in chunks:
                kept = (kept + chunk)[-4 * TAIL_BYTES :]
        return kept

    def forget_the_gone(self) -> None:
        for name, task in list(self._tasks.items()):
            if task.done() and not self._cluster.pod(name):
                del self._tasks[name]
                self._over_since.pop(name, None)

    async def prune(self) -> None:
        await self._context.db.run(stored.prune_tails, now() - self._context.settings.jobs.keep_logs)
