"""Warning and stopping idle dev pods, GPU kernels and shells."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from devpod_spawner.cluster.api import PODS
from devpod_spawner.control.context import Context, log, now
from devpod_spawner.control.idle.watch import ASKED_AT_ONCE, IdleWatch, Watched
from devpod_spawner.control.job_rows import request_cancel
from devpod_spawner.control.pods.lifecycle import Pods
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.usage.ledger import Usage
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core.api import results
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, StillStopping
from devpod_spawner.core.idle import policy as idle
from devpod_spawner.core.idle.policy import Verdict
from devpod_spawner.core.idle.probe import JupyterProblem
from devpod_spawner.core.idle.view import culled_message, may_be_culled, warning_message
from devpod_spawner.core.objects import Obj, allocation_key, has_ended, name_of
from devpod_spawner.core.queue.allocations import Allocation, is_stopping
from devpod_spawner.core.storage.choice import scratch_warning, what_a_stop_left
from devpod_spawner.core.usage.utilisation import Utilisation
from devpod_spawner.core.users.notices import IDLE_WARNING, Draft


class Idle:
    """Shows each pod's activity, and warns and stops the dev pods that the policy finds idle."""

    def __init__(self, context: Context, ssh: Ssh, pods: Pods, notices: Notices, usage: Usage) -> None:
        self._cluster, self._policy = context.cluster, context.settings.idle
        self._context, self._pods, self._notices, self._usage = context, pods, notices, usage
        self.watch = IdleWatch(context, ssh, usage, self._act)
        self._culling = asyncio.Semaphore(ASKED_AT_ONCE)
        self._being_stopped: set[str] = set()

    def activity(self, key: str) -> results.Activity | None:
        """The last known activity of the allocation with this key."""
        each = self.watch.watched.get(key)
        return each.view if each else None

    def jupyter_problem(self, key: str) -> JupyterProblem | None:
        each = self.watch.watched.get(key)
        return each.jupyter_problem if each else None

    def notices(self, key: str) -> list[str]:
        """The notices that the pod itself has for its owner."""
        each = self.watch.watched.get(key)
        return each.notices if each else []

    async def sample_now(self, key: str) -> None:
        """Ask a pod's probe now, for news that should not wait for the next round."""
        if allocation := self._cluster.allocations().get(key):
            with suppress(Refusal):
                await self.watch.sample(await self.watch.find(allocation))

    def past_use(self, key: str) -> Utilisation:
        each = self.watch.watched.get(key)
        return each.utilisation if each else Utilisation()

    def idle_for(self, least: timedelta) -> list[Allocation]:
        """The dev pods that are known to have been idle this long, and are not exempt."""
        return [each.allocation for each in self.watch.watched.values() if self._has_idled(each, least)]

    async def cull(self, allocation: Allocation, least: timedelta, reason: str, message: str) -> bool:
        """Ask the pod's probe once more, stop the pod if it is still idle, and return whether it was stopped."""
        await self._cluster.current()
        each = await self.watch.find(allocation)
        return await self._stop_if(each, lambda: self._has_idled(each, least), reason, message)

    async def keep(self, allocation: Allocation) -> None:
        each = await self.watch.find(allocation)
        self._check_not_stopping(each)
        self.watch.set_clock(each, idle.kept(each.clock, now()))
        self._notices.withdraw_idle_warning(allocation)
        await self.watch.save(each)

    async def exempt(self, allocation: Allocation, until: datetime | None) -> None:
        if allocation.kind != "pod":
            raise Refusal(
                "bad_request", "Only a dev pod can be exempt. That covers its GPU kernels and shells."
            )
        if until and until - now() > (longest := self._policy.longest_exemption):
            raise Refusal(
                "bad_duration", f"An exemption lasts {format_duration(longest)} at most.", "duration"
            )
        each = await self.watch.find(allocation)
        self._check_not_stopping(each)
        before = each.clock.exempt_until
        self.watch.set_clock(each, idle.exempted(each.clock, until))
        try:
            await self.watch.save(each)
        except Refusal:
            self.watch.set_clock(each, idle.exempted(each.clock, before))
            raise
        if until:
            self._notices.withdraw_idle_warning(allocation)

    def _check_not_stopping(self, each: Watched) -> None:
        if each.allocation.stopping or each.allocation.key in self._being_stopped:
            raise StillStopping(
                f"The {each.allocation.title} is already stopping. Start it again in a moment.",
            )

    def _may_go(self, each: Watched) -> bool:
        holder = self.watch.watched.get(each.allocation.attached_to or "")
        if holder and idle.is_exempt(holder.clock, now()):
            return False
        return may_be_culled(each.allocation, self._policy) and not each.allocation.stopping

    def _has_idled(self, each: Watched, least: timedelta) -> bool:
        return self._may_go(each) and idle.has_idled(each.clock, least, self._policy, now())

    def _verdict(self, each: Watched) -> Verdict:
        return idle.judge(each.clock, self._policy, now()) if self._may_go(each) else Verdict.LEAVE

    async def _act(self, each: Watched) -> None:
        if self._cluster.trouble:
            return
        verdict = self._verdict(each)
        if verdict is Verdict.REPORT and not each.is_reported:
            pod, idle_time = (
                name_of(each.allocation.pods[0]),
                format_duration(each.clock.idle_time, rough=True),
            )
            log.info("%s has been idle for %s. It would be stopped, but idle.mode is report.", pod, idle_time)
        elif verdict is Verdict.WARN:
            await self._warn(each)
        elif verdict is Verdict.STOP:
            message = culled_message(each.allocation, each.clock.idle_time)
            message += f" {what_a_stop_left(each.allocation.pods[0])}"
            await self._stop_if(each, lambda: self._verdict(each) is Verdict.STOP, "idle", message)
        each.is_reported = verdict is Verdict.REPORT

    async def _warn(self, each: Watched) -> None:
        """Warn the owner. The warning's time runs only once it is stored: no database, no warning, and so no stop."""
        allocation = each.allocation
        message = warning_message(allocation, each.clock, self._policy)
        message += scratch_warning(allocation.pods)
        await self._notices.deliver([Draft(allocation.owner, IDLE_WARNING, message, *_subject(allocation))])
        if self._verdict(each) is Verdict.WARN:
            self.watch.set_clock(each, idle.warned(each.clock, self._policy, now()))

    async def _stop_if(self, each: Watched, is_due: Callable[[], bool], reason: str, message: str) -> bool:
        allocation = each.allocation
        async with self._culling:
            if not self._may_go(each):
                return False
            # A watch can fall behind unnoticed, so the API server has the last word on the pod.
            pod = await self._cluster.api.read(PODS, name_of(allocation.pods[0]))
            if not pod or allocation_key(pod) != allocation.key or is_stopping(pod) or has_ended(pod):
                return False
            await self.watch.sample(each)
            if self._cluster.trouble or allocation.key in self._being_stopped or not is_due():
                return False
            self._being_stopped.add(allocation.key)
            try:
                await self._stop(allocation, pod, reason, message)
            finally:
                self._being_stopped.discard(allocation.key)
        pod_name, job_id = _subject(allocation)
        await self._notices.send(allocation.owner, "culled", message, pod=pod_name, job=job_id)
        return True

    async def _stop(self, allocation: Allocation, pod: Obj, reason: str, message: str) -> None:
        if allocation.kind == "pod":
            await self._pods.stop(pod, reason, message)
        else:
            await self._usage.note_reason(allocation.key, reason)
            await request_cancel(self._context, [allocation.name], message)


def _subject(allocation: Allocation) -> tuple[str | None, str | None]:
    """The pod and the job that a notice is about."""
    return (allocation.name, None) if allocation.kind == "pod" else (None, allocation.name)
