"""What the admin panel and the public board show, from memory."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.idle.culler import Idle
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.usage.ledger import Usage
from devpod_spawner.core.admin.node_map import NodeMap
from devpod_spawner.core.admin.rights import Reach, Rights
from devpod_spawner.core.admin.table import Row, in_order, is_of_type, work_page
from devpod_spawner.core.admin.timeline import timeline, window_bars
from devpod_spawner.core.api.requests.admin import ListAllQueue, ListNodes, ListWork, ReadTimeline
from devpod_spawner.core.api.results import Waiting
from devpod_spawner.core.api.results import admin as admin_results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.recent_usage import WEEK
from devpod_spawner.core.users.people import Person

PUBLIC = Rights(actor="", see=Reach(everyone=True))
"""The rights of the board's readers, who see who has what, and nothing of how they use it."""

# A census is fresh for a time that grows with its size. A small cluster is thus always counted anew,
# and a large one takes a small share of the hub's time however many people watch.
_FRESH_SECONDS_FOR_A_ROW, _LONGEST_FRESH_SECONDS = 0.0003, 2.5
_RANKING_FRESH_SECONDS, _RANKED_USERS = 10, 50


@dataclass(frozen=True)
class _Census:
    rows: Mapping[str, Row]
    """By the allocation's key, in the table's order."""
    people: Mapping[str, Person]
    capacity: Capacity
    constraints: Constraints
    requests: Sequence[QueueItem]
    taken_at: float

    @property
    def age(self) -> float:
        """Its age as a share of the time for which it is fresh."""
        fresh_for = min((len(self.rows) + 1) * _FRESH_SECONDS_FOR_A_ROW, _LONGEST_FRESH_SECONDS)
        return (time.monotonic() - self.taken_at) / fresh_for

    @cached_property
    def nodes(self) -> NodeMap:
        return NodeMap(self.capacity, self.constraints)

    @cached_property
    def totals(self) -> Sequence[admin_results.TypeTotals]:
        waiting = Counter(each.request.gpu_type for each in self.requests if not each.request.at)
        return self.nodes.totals(self.rows.values(), waiting)

    @cached_property
    def public_rows(self) -> Mapping[str, Row]:
        return {key: Row(row.allocation, row.person, None) for key, row in self.rows.items()}

    def rows_for(self, rights: Rights) -> Mapping[str, Row]:
        return self.public_rows if rights is PUBLIC else self.rows


class Panel:
    """Answers the admin panel and the board from a census: a cached table of all running work."""

    def __init__(self, context: Context, idle: Idle, usage: Usage, queue: Queue) -> None:
        self._context, self._idle, self._usage, self._queue = context, idle, usage, queue
        self._counting = asyncio.Lock()
        self._census: _Census | None = None
        self._counting_aside: asyncio.Task[None] | None = None
        self._hours: Mapping[str, tuple[float, float]] = {}
        self._hours_good_until = 0.0

    async def forget(self) -> None:
        """Drop the census, so that an admin who has just acted sees the outcome."""
        async with self._counting:
            self._census = None

    async def summary(self, rights: Rights) -> admin_results.Summary:
        idle = self._context.settings.idle
        totals = (await self._count()).totals
        return admin_results.Summary(
            types=[replace(each, idle=0, unknown=0) if rights is PUBLIC else each for each in totals],
            idle_users=[] if rights is PUBLIC else await self._most_idle(rights.see),
            idle_mode=idle.mode,
            idle_after_seconds=int(idle.after.total_seconds()),
            covers_everyone=rights.see.everyone,
            may_manage=rights.manage.goes_beyond(rights.actor),
            may_reorder=rights.overrules,
            may_offboard=rights.offboard.goes_beyond(rights.actor),
        )

    async def work(self, wanted: ListWork, rights: Rights) -> admin_results.WorkPage:
        return work_page((await self._count()).rows_for(rights).values(), wanted, rights)

    async def nodes(self, wanted: ListNodes, rights: Rights) -> admin_results.NodePage:
        census = await self._count()
        return census.nodes.page(census.rows_for(rights), wanted, rights.see)

    async def timeline(self, wanted: ReadTimeline, rights: Rights) -> admin_results.Timeline:
        rows = (row for row in (await self._count()).rows.values() if rights.see.covers(row.person))
        queue = (request for person, request in await self.waiting() if rights.see.covers(person))
        windows = window_bars(self._context.windows.at(now()).all, self._context.cluster.capacity())
        return timeline(rows, queue, wanted, now(), windows)

    async def queue(self, wanted: ListAllQueue, rights: Rights) -> list[admin_results.QueueRow]:
        people = await self._owners_of_requests()

        def page(requests: list[QueueItem]) -> list[QueueItem]:
            typed = (each for each in requests if is_of_type(each.request.gpu_type, wanted.gpu_type))
            seen = [each for each in typed if rights.see.covers(_person(people, each.owner))]
            return seen[wanted.offset : wanted.offset + wanted.limit]

        return [
            admin_results.QueueRow(
                **vars(_discreet(request) if rights is PUBLIC else request),
                may_manage=rights.may_manage(_person(people, owner)),
            )
            for owner, request in await self._queue.views_of(page)
        ]

    async def waiting(self) -> list[tuple[Person, Waiting]]:
        people = await self._owners_of_requests()
        return [(_person(people, owner), request) for owner, request in await self._queue.views_of(list)]

    async def _owners_of_requests(self) -> Mapping[str, Person]:
        await self._queue.first_plan()
        return await self._context.directory.everyone({each.owner for each in self._queue.requests()})

    async def _count(self) -> _Census:
        """The census. One that has only just gone stale is still served, while the next is taken."""
        if self._census is None or self._census.age >= 2:
            return await self._fresh_census()
        if self._census.age >= 1 and (self._counting_aside is None or self._counting_aside.done()):
            self._counting_aside = asyncio.create_task(self._count_aside())
        return self._census

    async def _count_aside(self) -> None:
        with suppress(Refusal):  # the next reader is told
            await self._fresh_census()

    async def _fresh_census(self) -> _Census:
        await self._queue.first_plan()
        async with self._counting:
            if self._census is None or self._census.age >= 1:
                cluster, began = self._context.cluster, time.monotonic()
                allocations, capacity = cluster.allocations(), cluster.capacity()
                people = await self._context.directory.everyone({each.owner for each in allocations.values()})
                rows = await self._rows(allocations, people)
                self._census = _Census(
                    rows, people, capacity, self._context.constraints, self._queue.requests(), began
                )
            return self._census

    async def _rows(
        self, allocations: Mapping[str, Allocation], people: Mapping[str, Person]
    ) -> dict[str, Row]:
        """The table's rows, reusing those of the last census that have not changed."""
        before = self._census.rows if self._census and self._census.people is people else {}
        rows, activity_of = dict(before), self._idle.activity
        for key in before.keys() - allocations.keys():
            del rows[key]
        kept = len(rows)
        async for key, allocation in yielding(allocations.items()):
            row, activity = rows.get(key), activity_of(key)
            if row is None or row.allocation is not allocation or row.activity is not activity:
                rows[key] = Row(allocation, people[allocation.owner], activity)
        return rows if len(rows) == kept else {row.allocation.key: row for row in in_order(rows.values())}

    async def _most_idle(self, see: Reach) -> list[admin_results.IdleUser]:
        if time.monotonic() >= self._hours_good_until:
            self._hours_good_until = time.monotonic() + _RANKING_FRESH_SECONDS
            with suppress(Refusal):  # the rest of the summary needs no database
                self._hours = await self._usage.by_owner(now() - WEEK, now())
        hours = self._hours
        people = await self._context.directory.everyone(hours.keys())
        seen = (owner for owner in hours if see.covers(people[owner]))
        return [
            admin_results.IdleUser(
                user=people[owner].name, gpu_hours=hours[owner][0], idle_gpu_hours=hours[owner][1]
            )
            for owner in sorted(seen, key=lambda owner: hours[owner][::-1], reverse=True)[:_RANKED_USERS]
        ]


def _person(people: Mapping[str, Person], owner: str) -> Person:
    """The person, or a stand-in if their request came after `people` were read."""
    return people.get(owner) or Person(owner, owner)


def _discreet(request: Waiting) -> Waiting:
    """A request as the board shows it. A job's name is private, and a wait's cause may tell a budget."""
    name = request.name if request.kind == "pod" else None
    state = "booked" if request.booked_for else "waiting"
    return replace(request, name=name, reason=state, message=f"It is {state}.")
