"""Spawning the waiting dev pods whose turn has come, with no browser there to ask for it."""

import asyncio
from contextlib import suppress

from tornado.web import HTTPError

from devpod_spawner.cluster.api import Conflict
from devpod_spawner.control.context import log
from devpod_spawner.core import names
from devpod_spawner.core.errors import (
    Cancelled,
    PodExists,
    Queued,
    Refusal,
    StillStopping,
    TooManyRequests,
    Transient,
)
from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.plugin import Plugin
from devpod_spawner.hub.pods.servers import Servers
from devpod_spawner.hub.upstream.private import QueuedStartHandler, spawn_future
from devpod_spawner.store import database
from devpod_spawner.store.models import WaitingPod

_PAUSE_BEFORE_A_RETRY = 1


class QueuedPodStarter:
    """Spawns each waiting pod that the plan lets start, as its user would."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin, self._services = plugin, plugin.services
        self._under_way: dict[str, asyncio.Task[None]] = {}

    async def start_the_ready(self) -> None:
        queue, resizes = self._services.queue, self._services.resize_turns
        await self._services.resizes.records.load()
        self._under_way = {key: task for key, task in self._under_way.items() if not task.done()}
        for item in (placement.item for placement in queue.ready() if placement.item.kind == "pod"):
            pod = queue.records.pods.get((item.owner, names.server_of_pod(item.name or "")))
            if not pod or pod.id in self._under_way or resizes.holds_back(pod):
                continue
            if queue.records.backoff.is_due(pod.id):
                self._under_way[pod.id] = asyncio.create_task(self._start_or_drop(pod))

    async def _start_or_drop(self, pod: WaitingPod) -> None:
        try:
            await self._start(pod)
        except Exception as error:
            why = _refusal(error)
            if isinstance(why, PodExists | StillStopping | Conflict | Cancelled):
                pass  # it keeps its turn, with no backoff
            elif isinstance(why, Transient):
                self._services.queue.records.note_refusal(pod.id, why)
            else:
                with suppress(Refusal):
                    await self._drop(pod, why)
            await asyncio.sleep(_PAUSE_BEFORE_A_RETRY)

    async def _start(self, pod: WaitingPod) -> None:
        plugin, name = self._plugin, names.pod_of_server(pod.server)
        user = plugin.app.users.get((await self._services.context.directory.person(pod.owner_id)).name)
        servers = await Servers.of(plugin, user) if user else None
        if not servers or servers.person.owner != pod.owner_id:
            raise Refusal("no_such_user", "Its owner was removed from the hub.")
        servers.check_may_start()
        await servers.start(pod.server, dict(pod.options), QueuedStartHandler(plugin.app, user, pod.id))
        if spawner := servers.active(pod.server):
            starting = spawn_future(spawner)
            try:
                await asyncio.shield(starting) if starting else None
            except Exception as error:
                if not isinstance(why := _refusal(error), Queued | Cancelled):
                    if servers.waiting(pod.server):
                        raise
                    await self._tell_of_failure(pod, why)
            else:
                if (pod.owner_id, pod.server) in self._services.resizes.records.outcomes:
                    return  # a resize has its own notices
                message = f"The pod {name} has had its turn, and is running."
                await self._services.notices.send(pod.owner_id, "started", message, pod=name)

    async def _drop(self, pod: WaitingPod, why: Refusal) -> None:
        services, key = self._services, (pod.owner_id, pod.server)
        if (waiting := services.queue.records.pods.get(key)) is None or waiting.id != pod.id:
            return  # it was cancelled, or was a resize whose old size waits in its place
        if await services.resize_turns.note_failure(key, why, None):
            return
        if await services.queue.cancel_pods(pod.owner_id, why.reason, why.message, pod.server):
            await services.pods.note_ending(pod.owner_id, pod.server, why.reason, why.message, failed=True)
            await self._tell_of_failure(pod, why)

    async def _tell_of_failure(self, pod: WaitingPod, why: Refusal) -> None:
        name = names.pod_of_server(pod.server)
        message = f"The pod {name} had its turn, but did not start. {why.message}"
        await self._services.notices.send(pod.owner_id, "start_failed", message, pod=name)


def _refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RefusalError):
        return error.refusal
    if database.is_outage(error):
        return database.unavailable()
    if isinstance(error, HTTPError) and error.status_code == 429:
        return TooManyRequests("The hub has as many servers running or starting as it allows.")
    if isinstance(error, HTTPError) and error.status_code == 403:
        return Refusal("not_signed_in", "Your sign-in had ended. Sign in, and start it again.")
    log.error("A waiting pod could not be spawned", exc_info=error)
    return Refusal(
        "start_failed", "The hub could not start it. Its log has the cause; tell your administrator."
    )
