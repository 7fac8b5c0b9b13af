"""Telling users things: on the dashboard, in their pods, through the operator's webhook and by the outbox."""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy.orm import Session

from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.sidecars import Silent, show_notice
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.users.webhook import Webhook
from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import from_attributes
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, name_of
from devpod_spawner.core.pods.lease_warnings import due_threshold, lease_warning
from devpod_spawner.core.pods.view import takes_ssh
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.users.notices import IDLE_WARNING, LEASE_ENDING, Draft, plain, slack_line
from devpod_spawner.core.users.outbox import POD_START_FAILED, POD_STARTED, outgoing_of
from devpod_spawner.store import notices as stored
from devpod_spawner.store import outbox, untold_starts

_MOST_LEASE_WARNINGS_AT_ONCE = 200
_MOST_PODS_TOLD_AT_ONCE = 32
_PAUSES_BEFORE_TELLING_A_POD = (0, 2, 10)


class Notices:
    """Stores notices, and passes them on to their owners' pods and to the webhook."""

    def __init__(self, context: Context, ssh: Ssh) -> None:
        self._context, self._ssh = context, ssh
        self._webhook = Webhook(url) if (url := context.settings.webhook_url) else None
        self._telling = asyncio.Semaphore(_MOST_PODS_TOLD_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()
        self._warned: set[object] = set()
        self._dev_pods: tuple[object, dict[str, list[Allocation]]] = (None, {})

    async def send(
        self, owner: str, kind: str, message: str, *, pod: str | None = None, job: str | None = None
    ) -> None:
        """Send a notice. It never raises, nor waits for a pod or the webhook. `pod` is the name that the user knows."""
        draft = Draft(owner, kind, plain(message), pod, job)
        try:
            await self.deliver([draft])
        except Exception as error:
            log.warning("A notice to %s will not be on the dashboard: %s", owner, error)
            self._spread(0, draft)

    async def deliver(self, drafts: Sequence[Draft]) -> None:
        """Store notices and pass them on. If they cannot be stored, this raises and nobody is told."""
        for notice_id, draft in await self._context.db.run(self._store, drafts):
            self._spread(notice_id, draft)

    def _store(self, session: Session, drafts: Sequence[Draft]) -> list[tuple[int, Draft]]:
        added = stored.add(session, drafts, now())
        for _, draft in added:
            if draft.pod and draft.kind in (POD_STARTED, POD_START_FAILED):
                untold_starts.forget(session, draft.owner, draft.pod)
            if self._context.settings.notify.is_on:
                outbox.add(session, outgoing_of(draft), now())
        return added

    def withdraw_idle_warning(self, allocation: Allocation) -> None:
        """Take the warning down in the pod. It is tried once: a later try could take down a later warning."""
        self._in_background(self._tell(allocation.key, None, [0]))

    async def newest(self, owner: str, limit: int) -> list[results.Notice]:
        rows = await self._context.db.run(stored.newest, owner, limit)
        return [from_attributes(results.Notice, row) for row in rows]

    async def prune(self) -> None:
        await self._context.db.run(stored.prune, now() - self._context.settings.usage.keep_samples, now())

    async def warn_of_leases(self) -> None:
        thresholds, moment = self._context.settings.leases.warnings, now()
        due = {
            (key, allocation.expires_at, threshold): allocation
            async for key, allocation in yielding(self._context.cluster.allocations().items())
            if (threshold := due_threshold(allocation, thresholds, moment))
        }
        self._warned.intersection_update(due)
        if new := [each for each in due if each not in self._warned][:_MOST_LEASE_WARNINGS_AT_ONCE]:
            await self.deliver([lease_warning(due[each], each[2], moment) for each in new])
            self._warned.update(new)

    def _spread(self, notice_id: int, draft: Draft) -> None:
        if self._webhook:
            self._in_background(self._post(self._webhook, draft))
        kind = f"job_{draft.kind}" if draft.job else draft.kind
        notice = {"id": notice_id, "kind": kind, "message": draft.message, "keep": kind == IDLE_WARNING}
        for allocation in self._pods_to_tell(draft):
            self._in_background(self._tell(allocation.key, notice, _PAUSES_BEFORE_TELLING_A_POD))

    def _pods_to_tell(self, draft: Draft) -> list[Allocation]:
        if draft.pod and draft.kind == LEASE_ENDING:
            return []  # a pod warns of its own end, so that it does with the hub down too
        if draft.job and "-" in draft.job:
            return []  # a sweep's hundreds of trials would bury a terminal
        allocations = self._context.cluster.allocations()
        if self._dev_pods[0] is not allocations:
            self._dev_pods = (allocations, {})
            for each in allocations.values():
                if each.work != "job":
                    self._dev_pods[1].setdefault(each.owner, []).append(each)
        return [each for each in self._dev_pods[1].get(draft.owner, []) if _is_for(each, draft)]

    async def _tell(self, key: str, notice: dict[str, Any] | None, pauses: Sequence[float]) -> None:
        told: set[str] = set()

        async def tell(pod: Obj) -> bool:
            with suppress(Silent):
                await show_notice(self._ssh, pod, notice)
                told.add(name_of(pod))
            return name_of(pod) in told

        for pause in pauses:
            await asyncio.sleep(pause)
            async with self._telling:
                allocation = self._context.cluster.allocations().get(key)
                nodes = [pod for pod in allocation.pods if takes_ssh(pod)] if allocation else []
                nodes = [pod for pod in nodes if name_of(pod) not in told]
                if all(await asyncio.gather(*map(tell, nodes))):
                    return

    async def _post(self, webhook: Webhook, draft: Draft) -> None:
        user = draft.owner
        with suppress(Refusal):
            user = (await self._context.directory.person(draft.owner)).name
        webhook.post(slack_line(user, draft))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _is_for(allocation: Allocation, draft: Draft) -> bool:
    if allocation.interactive:  # it warns of its own end
        return draft.job == allocation.name and draft.kind != LEASE_ENDING
    return draft.pod in (None, allocation.name)
