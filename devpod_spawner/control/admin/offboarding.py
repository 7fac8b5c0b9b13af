"""Ending an offboarded user's work and keys."""

import asyncio

from devpod_spawner.control.context import Context, now
from devpod_spawner.control.jobs.submissions import Jobs
from devpod_spawner.control.pods.lifecycle import Pods
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.core import names
from devpod_spawner.core.objects import Obj, annotations_of, has_ended, labels_of
from devpod_spawner.core.queue.allocations import is_stopping
from devpod_spawner.store import keys

REASON = "offboarded"
_GRACE_SECONDS = 5
_AT_ONCE = 32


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
