"""Announcements to everyone, and bringing them to each pod that runs."""

import asyncio
import secrets
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.sidecars import Silent, tell_announcements
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.tasks import Backoff, Tasks
from devpod_spawner.core.api.encoding import from_attributes
from devpod_spawner.core.api.requests.operations import Announce
from devpod_spawner.core.api.results.operations import Announcement
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.pods.view import takes_ssh
from devpod_spawner.core.users.notices import plain

MOST_AT_ONCE = 5
_USUAL_LIFE = timedelta(days=7)
_MOST_PODS_TOLD_AT_ONCE = 32


@dataclass(kw_only=True)
class _Stored(Announcement):
    is_withdrawn: bool = False
    """It is kept until its end, so that a restarted hub still knows that pods may be showing it."""


class Announcements:
    """Each pod is sent the whole list, and drops an announcement at its end by itself."""

    def __init__(self, context: Context, ssh: Ssh) -> None:
        self._cluster, self._ssh = context.cluster, ssh
        self._stored = context.records.of("announcement", _Stored)
        self._changing, self._telling = asyncio.Lock(), asyncio.Semaphore(_MOST_PODS_TOLD_AT_ONCE)
        self._tasks, self._silent = Tasks("Announcing to the pod"), Backoff()
        self._told: dict[str, list[Announcement]] = {}
        """By the pod's uid."""

    def current(self) -> list[Announcement]:
        shown = (each for each in self._stored.all.values() if not each.is_withdrawn and each.until > now())
        return [from_attributes(Announcement, each) for each in sorted(shown, key=lambda each: each.at)]

    async def add(self, request: Announce) -> Announcement:
        if not (message := plain(request.message)):
            raise Refusal("bad_request", "An announcement needs some text.", "message")
        until = request.end(now()) or now() + _USUAL_LIFE
        async with self._changing:
            if len(self.current()) >= MOST_AT_ONCE:
                advice = "Withdraw one first (devpodctl admin announce --rm ID)."
                raise Refusal(
                    "conflict", f"There are {MOST_AT_ONCE} announcements, which is the most. {advice}"
                )
            new = _Stored(id=secrets.token_hex(4), message=message, at=now(), until=until)
            await self._stored.put(new.id, new)
        return from_attributes(Announcement, new)

    async def withdraw(self, key: str) -> Announcement:
        async with self._changing:
            if not (found := next((each for each in self.current() if each.id == key), None)):
                message = f"There is no announcement {quoted(key)}. It may have ended."
                raise Refusal("not_found", f"{message} (To list them: devpodctl admin announce)")
            await self._stored.put(key, replace(self._stored.all[key], is_withdrawn=True))
        return found

    async def reconcile(self) -> None:
        if ended := [key for key, each in self._stored.all.items() if each.until <= now()]:
            await self._stored.change(dict.fromkeys(ended))
        if not self._stored.all:
            self._told = {}
            return
        current, running = self.current(), set()
        async for pod in yielding([*self._cluster.pods("pod"), *self._cluster.pods("job")]):
            running.add(uid := pod["metadata"]["uid"])
            if self._told.get(uid) != current and takes_ssh(pod) and self._silent.is_due(uid):
                self._tasks.start(uid, partial(self._tell, pod))
        self._told = {uid: told for uid, told in self._told.items() if uid in running}

    async def _tell(self, pod: Obj) -> None:
        async with self._telling:
            try:
                await tell_announcements(self._ssh, pod, current := self.current())
            except Silent:
                # It is no error of the hub's: the pod may have just ended, or its node be away.
                self._silent.failed(pod["metadata"]["uid"])
            else:
                self._told[pod["metadata"]["uid"]] = current
