"""Moving the ends of leases: for an extension, and while pods are behind a scheduling gate."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from devpod_spawner.cluster.api import PODS, Conflict, Missing
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.freshness import catch_up
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, now
from devpod_spawner.control.job_rows import facts_of
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal, StillStarting, StillStopping, about
from devpod_spawner.core.jobs.record import JobFacts
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.objects import Obj, name_of
from devpod_spawner.core.pods.group_privileges import lost_privilege, privileges_of
from devpod_spawner.core.queue.allocations import Allocation, expiry_of
from devpod_spawner.core.queue.extensions import Extension
from devpod_spawner.core.queue.leases import lease_rule, time_under_backstop
from devpod_spawner.core.queue.scheduling_gates import deferred_length, has_deferred_lease, let_go_at
from devpod_spawner.core.units import parse_duration
from devpod_spawner.store import jobs as stored


class Leases:
    """Grants extensions, and writes the new end on the pods."""

    def __init__(self, context: Context, queue: Queue) -> None:
        self._context, self._cluster, self._queue = context, context.cluster, queue

    async def extend(self, allocation: Allocation | None, by: str, as_admin: bool = False) -> None:
        """Extend a lease. An admin may pass the owner's maximum and budget, but not the longest that anyone has."""
        with about("by"):
            extra = parse_duration(by)
        if allocation is None:
            raise _no_time_limit()
        if not as_admin:
            await self._check_privileges(allocation)
        async with self._context.owner_locks[allocation.owner]:
            await self._cluster.current()
            # An end that is out of date would take an earlier extension back.
            await catch_up(self._cluster, names.OWNER, allocation.owner, [PODS])
            async with self._context.admitting:
                allocation, end = await self._grant(allocation, extra, as_admin)
                self._cluster.expected.extend(allocation.key, end)
            try:
                await self._write(allocation, end)
            except BaseException as error:
                self._cluster.expected.extend(allocation.key, None)
                if isinstance(error, Refusal) and allocation.kind == "job":
                    await self._take_back(allocation, extra, end)
                raise

    async def offer(self, allocation: Allocation | None) -> results.Extension:
        """The most that its owner could add now."""
        if allocation is None:
            raise _no_time_limit()
        await self._check_privileges(allocation)
        return await asyncio.to_thread((await self._bounds(allocation, as_admin=False)).offer)

    async def _check_privileges(self, allocation: Allocation) -> None:
        """Refuse to extend work on a node that is out, or with a privilege of a group that its owner has left."""
        for node in allocation.nodes:
            if why := self._cluster.closed_nodes.get(node):
                message = (
                    f"Its node {node} {why}. It cannot be extended there. Start it anew, on another node."
                )
                raise Refusal("no_nodes", message)
        pod = await self._cluster.api.read(PODS, name_of(allocation.pods[0])) if allocation.pods else None
        person = await self._context.directory.person(allocation.owner)
        if pod and (lost := lost_privilege(privileges_of(pod, self._context.settings), person.groups)):
            raise Refusal(
                "not_allowed",
                f"The {allocation.kind} has {lost}. Its owner is no longer one, so it cannot be extended. "
                "Start it anew to go on without.",
            )

    async def _grant(self, seen: Allocation, extra: timedelta, as_admin: bool) -> tuple[Allocation, datetime]:
        """Check an extension, and return the allocation as it is now and its new end."""
        await self._queue.replan()  # a start that is due to be held counts as held
        bounds = await self._bounds(seen, as_admin)
        await asyncio.to_thread(bounds.check, extra)
        if facts := await self._facts_of(bounds.allocation):
            facts.time_limit = bounds.so_far + extra
            await self._context.db.run(stored.save_facts, bounds.allocation.name, facts)
        return bounds.allocation, bounds.end + extra

    async def _bounds(self, seen: Allocation, as_admin: bool) -> Extension:
        allocation, end = self._as_it_is_now(seen)
        facts, items = await self._facts_of(allocation), await self._queue.records.items()
        so_far = facts.time_limit if facts and facts.time_limit else end - allocation.leased_since
        cluster_state = await self._queue.cluster_state({allocation.owner, *(each.owner for each in items)})
        most = await self._most(allocation, as_admin)
        return Extension(allocation, end, so_far, most, items, cluster_state, is_free=as_admin)

    async def _facts_of(self, allocation: Allocation) -> JobFacts | None:
        job = await self._context.db.run(stored.get, allocation.name) if allocation.kind == "job" else None
        return facts_of(job) if job else None

    async def _take_back(self, allocation: Allocation, extra: timedelta, end: datetime) -> None:
        """Take an extension that reached no rank off the job's time limit again."""
        with suppress(Refusal):
            first = await self._cluster.api.read(PODS, name_of(allocation.pods[0]))
            facts = facts_of(await self._context.db.run(stored.get, allocation.name))
            if first and expiry_of(first) != end and facts.time_limit:
                facts.time_limit -= extra
                await self._context.db.run(stored.save_facts, allocation.name, facts)

    def _as_it_is_now(self, seen: Allocation) -> tuple[Allocation, datetime]:
        allocation = self._cluster.allocations().get(seen.key)
        if allocation and not allocation.has_begun:
            raise StillStarting(f"The {seen.kind}'s time has not begun. Extend it once it runs.")
        if allocation and allocation.expires_at is None:
            raise _no_time_limit()
        if (
            not (allocation and allocation.expires_at)
            or allocation.stopping
            or allocation.expires_at <= now()
        ):
            raise StillStopping(f"It is too late: the {seen.kind} is stopping. Start it again.")
        if not allocation.pods:
            raise StillStarting("The job is still starting. Try again in a moment.")
        return allocation, allocation.expires_at

    async def _most(self, allocation: Allocation, as_admin: bool) -> timedelta | None:
        leases, person = self._context.settings.leases, await self._context.directory.person(allocation.owner)
        rule = lease_rule(leases, allocation.work, allocation.gpu_type, person.groups)
        limits = (rule.ceiling if as_admin else rule.most, time_under_backstop(allocation.pods[0]["spec"]))
        return min(filter(None, limits), default=None)

    async def _write(self, allocation: Allocation, end: datetime) -> None:
        for pod in allocation.pods:
            changes = {"uid": pod["metadata"]["uid"], "annotations": {names.EXPIRES_AT: timestamp(end)}}
            await self._cluster.api.patch(PODS, name_of(pod), {"metadata": changes})

        def shows() -> bool:
            current = self._cluster.allocations().get(allocation.key)
            return current is None or current.expires_at == end

        await self._cluster.until(shows, CACHE_SYNC_SECONDS)


def _no_time_limit() -> Refusal:
    return Refusal("no_time_limit", "It has no time limit, so there is nothing to extend.")


class GatedLeases:
    """Defers the lease of a gated pod or job, and begins it once the last of its pods is let go."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tasks = Tasks("Moving the lease of")

    async def reconcile(self) -> None:
        waiting = (each for each in self._cluster.allocations().values() if not each.has_begun and each.pods)
        await self._tasks.run_all({each.key: partial(self._settle, each) for each in waiting})

    async def _settle(self, allocation: Allocation) -> None:
        length = deferred_length(allocation.pods, allocation.started_at)
        if allocation.waits_for:
            changes = {names.EXPIRES_AT: None, names.DEFERRED_LEASE: f"{length.total_seconds():.0f}"}
            pods = [pod for pod in allocation.pods if not has_deferred_lease(pod)]
        else:
            began = let_go_at(allocation.pods, now())
            end = timestamp(began + length) if length else None
            changes = {names.EXPIRES_AT: end, names.DEFERRED_LEASE: None, names.BEGAN_AT: timestamp(began)}
            pods = list(filter(has_deferred_lease, allocation.pods))
        # A Conflict means that the cache is behind. The next pass goes on from what is there.
        with suppress(Conflict, Missing):
            for pod in pods:
                await self._annotate(pod, changes)

    async def _annotate(self, pod: Obj, changes: dict[str, str | None]) -> None:
        metadata = {"resourceVersion": pod["metadata"]["resourceVersion"], "annotations": changes}
        await self._cluster.api.patch(PODS, name_of(pod), {"metadata": metadata})
