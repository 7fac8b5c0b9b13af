"""Adding and removing maintenance and reservations, and acting on them as their times come."""

import asyncio
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.admin.audit import Audit
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.pods.lifecycle import Pods
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core.admin import windows as words
from devpod_spawner.core.api.requests.windows import AddMaintenance, AddReservation
from devpod_spawner.core.api.results import windows as results
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.queue import new_windows, seat_choice, window_effects
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.windows import MAINTENANCE, GroupReservation, Maintenance, Window, in_utc
from devpod_spawner.core.storage.choice import what_a_stop_left
from devpod_spawner.core.users.notices import Draft

_MOST_WARNINGS_AT_ONCE = 200
_NOUNS: dict[type[Window], str] = {Maintenance: MAINTENANCE, GroupReservation: "reservation"}


class WindowKeeper:
    """Keeps the windows, warns and stops the dev pods in a maintenance's way, and moves seats off lost nodes."""

    def __init__(self, context: Context, queue: Queue, pods: Pods, notices: Notices, audit: Audit) -> None:
        self._context, self._queue, self._pods = context, queue, pods
        self._notices, self._audit = notices, audit
        self._stopping = Tasks("Stopping for maintenance")
        self._warned: set[str | None] = set()

    def listed(self, kind: type[Window]) -> list[results.Window]:
        state = self._context.cluster_state()
        return [words.view_of(each, state) for each in state.windows.all if isinstance(each, kind)]

    async def _now(self) -> tuple[list[QueueItem], ClusterState]:
        items = await self._queue.records.items()
        return items, await self._queue.cluster_state({each.owner for each in items})

    async def add(self, request: AddMaintenance | AddReservation, actor: str) -> results.NewWindow:
        await self._context.cluster.current()
        async with self._context.admitting:
            items, state = await self._now()
            window = await asyncio.to_thread(
                new_windows.new_window, secrets.token_hex(4), request, self._context.constraints, items, state
            )
            effects = await asyncio.to_thread(window_effects.effects_of, window, items, state)
            if not request.dry_run:
                await self._context.windows.put(window)
                self._close_nodes()
        view = words.view_of(replace(window, id="") if request.dry_run else window, state)
        if not request.dry_run:
            action = f"add_{_NOUNS[type(window)]}"
            await self._audit.record(actor, action, None, window.id, request.reason, words.summary_of(window))
            await self._tell(words.notices_of_adding(window, effects, state.people.values()))
        return results.NewWindow(**vars(view), affected=words.affected_by(window, effects, state))

    async def remove(self, kind: type[Window], window_id: str, actor: str, reason: str | None) -> None:
        noun = _NOUNS[kind]
        async with self._context.admitting:
            items, state = await self._now()
            window = next((w for w in state.windows.all if w.id == window_id and isinstance(w, kind)), None)
            if window is None:
                raise Refusal("not_found", f"There is no {noun} {quoted(window_id)}. It may have ended.")
            effects = await asyncio.to_thread(window_effects.effects_of, window, items, state)
            await self._context.windows.remove(window)
            self._close_nodes()
        await self._audit.record(
            actor, f"remove_{noun}", None, window.id, reason or "", words.summary_of(window)
        )
        await self._tell(words.notices_of_removal(window, effects, state.people.values(), reason))

    async def _tell(self, drafts: Iterable[Draft]) -> None:
        for each in drafts:
            await self._notices.send(each.owner, each.kind, each.message, pod=each.pod, job=each.job)

    def _close_nodes(self) -> None:
        on = (each for each in self._context.windows.at(now()).maintenance if each.start <= now())
        why = {name: f"has maintenance until {in_utc(each.until)}" for each in on for name in each.nodes}
        self._context.cluster.close_nodes("maintenance", why)

    async def reconcile(self) -> None:
        """Close and open nodes on time, stop the dev pods that are due, and warn the rest. The runner stops jobs."""
        self._close_nodes()
        moment = now()
        windows, thresholds = self._context.windows.at(moment), self._context.settings.leases.warnings
        due, warnings = {}, {}
        async for each in yielding(
            self._context.cluster.allocations().values() if windows.maintenance else ()
        ):
            if why := windows.why_stop(each, moment):
                if each.kind == "pod":
                    due[each.key] = partial(self._stop, each, why)
            elif (window := words.to_warn_of(windows, each)) and words.can_hear(each):
                draft = words.stop_warning(window, each, thresholds, moment)
                warnings[draft.once] = draft
        await self._stopping.run_all(due)
        self._warned.intersection_update(warnings)
        if new := [key for key in warnings if key not in self._warned][:_MOST_WARNINGS_AT_ONCE]:
            await self._notices.deliver([warnings[key] for key in new])
            self._warned.update(new)

    async def _stop(self, allocation: Allocation, why: str) -> None:
        pod, name = allocation.pods[0], allocation.name
        await self._pods.stop(pod, MAINTENANCE, why)
        message = f"The pod {name} was stopped for maintenance. {why} {what_a_stop_left(pod)}"
        await self._notices.send(allocation.owner, MAINTENANCE, message, pod=name)

    async def tidy(self) -> None:
        """Drop the windows that have ended, and find other nodes for seats that have lost theirs."""
        stored = self._context.windows
        for window in stored.all:
            if window.until <= now().timestamp():
                await stored.remove(window)
        if not stored.at(now()).reservations:
            return
        await self._context.directory.everyone()  # the picker reads groups from memory
        for window_id in self._short(self._context.cluster_state()):
            async with self._context.admitting:
                items, state = await self._now()
                for old in (each for each in state.windows.reservations if each.id == window_id):
                    new = await asyncio.to_thread(
                        seat_choice.moved, old, self._context.constraints, items, state
                    )
                    if new != old:
                        log.info("The reservation %s has moved to %s", new.id, ", ".join(new.nodes))
                        await stored.put(new)

    @staticmethod
    def _short(state: ClusterState) -> Sequence[str]:
        return [each.id for each in state.windows.reservations if seat_choice.is_short(each, state)]
