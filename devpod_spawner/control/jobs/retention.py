"""Deleting the rows of jobs that ended long ago. Their outputs, and their runs in the ledger, stay."""

from datetime import timedelta

from devpod_spawner.cluster.pacing import between_slices
from devpod_spawner.control.context import Context, now
from devpod_spawner.core.jobs.retention import Linked, old_families
from devpod_spawner.store import old_jobs as stored

# A job's time of submission is taken a little before its row is stored.
_LONGEST_SUBMIT = timedelta(hours=1)


async def prune_jobs(context: Context) -> None:
    db, began = context.db, now()
    before = began - context.settings.jobs.keep
    if not await db.run(stored.has_any_before, before):
        return
    jobs: list[Linked] = []
    while page := await db.run(stored.page, jobs[-1].id if jobs else "", before):
        jobs += page
        await between_slices()
    families = old_families(jobs)
    while families:
        some, rows = [], 0
        while families and rows < stored.ROWS_AT_ONCE:
            some.append(families.pop())
            rows += len(some[-1])
        await db.run(stored.remove, some, began - _LONGEST_SUBMIT)
        await between_slices()
