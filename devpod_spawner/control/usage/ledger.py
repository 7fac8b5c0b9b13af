"""Keeping the ledger of who held which GPUs, and reading it."""

import asyncio
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime

from devpod_spawner.cluster.pacing import between_slices
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.core.api.requests.usage import Period, ReadHistory
from devpod_spawner.core.api.results import usage as usage_results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, has_ended
from devpod_spawner.core.queue.recent_usage import RecentUsage, week_start
from devpod_spawner.core.queue.run_times import RunTimes
from devpod_spawner.core.usage.ledger import Changes, Ledger
from devpod_spawner.core.usage.pod_times import billing
from devpod_spawner.core.usage.reports import By, Hours, check_order, period, run_report, usage_report
from devpod_spawner.store import usage as stored

# A pod that vanishes without a trace while the hub is down is counted up to the last of these saves.
_SECONDS_BETWEEN_SAVES = 15


class Usage:
    """Keeps the ledger in step with the cluster's pods, saves it, and makes reports from it."""

    def __init__(self, context: Context) -> None:
        self._context, self._cluster, self._db = context, context.cluster, context.db
        self._ledger: Ledger | None = None
        self._loading, self._saving = asyncio.Lock(), asyncio.Lock()
        self._seen_version = -1
        self._next_save = 0.0
        # Seen before the ledger could be read. The pods may be cleared away by then.
        self._early_endings: dict[str, Obj] = {}
        self._reasons: dict[str, str] = {}

    async def reconcile(self) -> None:
        ledger = await self._current()
        if ledger.has_news or (
            time.monotonic() >= self._next_save and (ledger.is_watching or not ledger.is_saved)
        ):
            await self._save(ledger)

    async def prune(self) -> None:
        # This week's budgets must survive a restart, however little is kept.
        before = min(now() - self._context.settings.usage.keep, week_start(now()))
        while await self._db.run(stored.prune, before):
            await between_slices()

    async def recent_usages(self, at: datetime) -> Mapping[str, RecentUsage]:
        """Each owner's recent usage up to `at`, which is now or later. Preemptible jobs do not count."""
        return (await self._current()).recent_usages(at)

    async def run_times(self) -> RunTimes:
        return (self._ledger or await self._current()).run_times

    async def add_idle(self, gpu_seconds: Mapping[str, float], at: datetime) -> None:
        """Add idle GPU-seconds that ended at `at`, by the pod's uid."""
        ledger = self._ledger or await self._current()
        for uid, amount in gpu_seconds.items():
            ledger.add_idle(uid, amount, at)

    async def note_reason(self, key: str, reason: str) -> None:
        """Record why a dev pod (by uid) or a job's launch (by name) ends. The first reason stays.

        Call it before deleting the pod, whose end is then read for the last time. It never holds up a stop.
        """
        self._reasons.setdefault(key, reason)
        try:
            await self._save(await self._current())
        except Exception as error:
            log.warning("Usage will be saved later: %s", error, exc_info=not isinstance(error, Refusal))

    async def by_owner(self, since: datetime, until: datetime) -> Mapping[str, tuple[float, float]]:
        """Each owner's GPU-hours, and the idle part of them."""
        sums: dict[str, tuple[float, float]] = {}
        for each in await self._hours(since, until, None):
            held, idle = sums.get(each.owner, (0, 0))
            sums[each.owner] = (held + each.held, idle + each.idle)
        return sums

    async def report(self, wanted: Period, by: By, owners: Collection[str] | None) -> usage_results.Usage:
        """The usage of these owners, or with None everyone's."""
        span = period(wanted.since, wanted.until, now())
        hours = await self._hours(*span, owners)
        people = await self._context.directory.everyone({each.owner for each in hours})
        return await asyncio.to_thread(usage_report, hours, people, by, span, self._context.settings.usage)

    async def history(self, wanted: ReadHistory, owners: Collection[str] | None) -> list[usage_results.Run]:
        check_order(wanted.since, wanted.until)
        seen_at = await self._bring_database_up_to_date()
        runs = await self._db.run(stored.runs, wanted, owners)
        people = await self._context.directory.everyone({run.usage_records[0].owner for run in runs})
        return await asyncio.to_thread(
            lambda: [
                run_report(run.usage_records, run.reason, people[run.usage_records[0].owner].name, seen_at)
                for run in runs
            ]
        )

    async def _hours(self, since: datetime, until: datetime, owners: Collection[str] | None) -> list[Hours]:
        return await self._db.run(stored.hours, since, until, await self._bring_database_up_to_date(), owners)

    async def _bring_database_up_to_date(self) -> datetime:
        ledger = await self._current()
        seen_at = ledger.seen_at
        if not ledger.is_saved:
            await self._save(ledger)
        return seen_at

    async def _current(self) -> Ledger:
        ledger = self._ledger or await self._load()
        # While the cache may be behind, no pod is taken to be there or to be gone.
        if not self._cluster.trouble:
            if self._seen_version == self._cluster.version:
                ledger.observe_no_change(now())
            else:
                self._observe(ledger)
        while self._reasons:
            ledger.note_reason(*self._reasons.popitem())
        return ledger

    async def _load(self) -> Ledger:
        self._early_endings |= {uid: pod for uid, pod in self._pods().items() if has_ended(pod)}
        async with self._loading:
            if self._ledger is None:
                await self._bill_the_older_rows()
                self._ledger = await self._db.run(stored.load, self._context.settings.queue.half_life, now())
            return self._ledger

    async def _bill_the_older_rows(self) -> None:
        """Give the rows of an earlier release today's groups and prices, which their reports had until now."""
        if pairs := await self._db.run(stored.unbilled):
            people = await self._context.directory.everyone({owner for owner, _ in pairs})
            settings = self._context.settings.usage
            await self._db.run(
                stored.bill, {pair: billing(people[pair[0]], pair[1], settings) for pair in pairs}
            )

    async def _billed(self, changes: Changes) -> Changes:
        if not changes.usage_records:
            return changes
        people = await self._context.directory.everyone(
            {each.owner for each in changes.usage_records.values()}
        )
        usage_records = {
            uid: replace(each, **billing(people[each.owner], each.gpu_type, self._context.settings.usage))
            for uid, each in changes.usage_records.items()
        }
        return replace(changes, usage_records=usage_records)

    def _observe(self, ledger: Ledger) -> None:
        pods = self._early_endings | self._pods()
        vanished = {usage_record.uid: usage_record.run for usage_record in ledger.vanished(pods)}
        went = (pod for run in set(vanished.values()) for pod in self._cluster.deleted_ranks(run))
        last_states = {uid: pod for pod in went if (uid := pod["metadata"]["uid"]) in vanished}
        pods |= {uid: pod for uid, pod in last_states.items() if has_ended(pod)}
        events = self._cluster.events_about(vanished) if vanished else []
        ledger.observe(pods, events, now(), last_states, self._cluster.take_gap_in_pods())
        self._seen_version, self._early_endings = self._cluster.version, {}

    def _pods(self) -> dict[str, Obj]:
        return {pod["metadata"]["uid"]: pod for kind in ("pod", "job") for pod in self._cluster.pods(kind)}

    async def _save(self, ledger: Ledger) -> None:
        async with self._saving:
            # Of many stops at once, the first to get here saves the others' reasons too.
            if ledger.is_saved and time.monotonic() < self._next_save:
                return
            changes = ledger.unsaved()
            await self._db.run(stored.save, await self._billed(changes))
            ledger.mark_saved(changes)
            self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
