"""Spawning the waiting dev pods whose turn has come, with no browser there to ask for it."""

import asyncio
from contextlib import suppress

from tornado.web import HTTPError

from devpod_spawner.cluster.api import Conflict, QuotaExceeded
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
from devpod_spawner.core.users.outbox import POD_START_FAILED, POD_STARTED
from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.plugin import Plugin
from devpod_spawner.hub.pods.servers import Servers
from devpod_spawner.hub.upstream.private import QueuedStartHandler, spawn_future
from devpod_spawner.store import database, untold_starts
from devpod_spawner.store.models import WaitingPod

_PAUSE_BEFORE_A_RETRY = 1


class QueuedPodStarter:
    """Spawns each waiting pod that the plan lets start, as its user would."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin, self._services = plugin, plugin.services
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._untold: set[tuple[str, str]] | None = None
        """The owners and names of the pods that were starting when the hub last ended."""

    async def start_the_ready(self) -> None:
        queue, resizes = self._services.queue, self._services.resize_turns
        await self._services.resizes.records.load()
        await self._tell_of_earlier_starts()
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
            elif isinstance(why, Transient | QuotaExceeded):
                self._services.queue.records.note_refusal(pod.id, why)
            else:
                with suppress(Refusal):
                    await self._drop(pod, why)
            await asyncio.sleep(_PAUSE_BEFORE_A_RETRY)
        # Not reached when the hub ends, so that the next one tells of it.
        with suppress(Refusal):
            await self._plugin.database.run(
                untold_starts.forget, pod.owner_id, names.pod_of_server(pod.server)
            )

    async def _tell_of_earlier_starts(self) -> None:
        """Follow the starts that a restart of the hub has cut into, and tell how each ends."""
        if self._untold is None:
            await self._plugin.restored.take_back_once()
            self._untold = await self._plugin.database.run(untold_starts.everything)
        for owner, name in list(self._untold):
            servers = await self._servers_of(owner)
            pod = await servers.view(names.server_of_pod(name)) if servers else None
            if pod and pod.state == "starting":
                continue
            if pod and pod.state == "running":
                await self._tell_of_start(owner, name)
            elif pod and pod.state != "queued" and pod.reason != "stopped":
                await self._tell_of_failure(owner, name, pod.message or "The hub restarted meanwhile.")
            await self._plugin.database.run(untold_starts.forget, owner, name)
            self._untold.remove((owner, name))

    async def _servers_of(self, owner: str) -> Servers | None:
        user = self._plugin.app.users.get((await self._services.context.directory.person(owner)).name)
        servers = await Servers.of(self._plugin, user) if user else None
        return servers if servers and servers.person.owner == owner else None

    async def _start(self, pod: WaitingPod) -> None:
        plugin, name = self._plugin, names.pod_of_server(pod.server)
        if not (servers := await self._servers_of(pod.owner_id)):
            raise Refusal("no_such_user", "Its owner was removed from the hub.")
        servers.check_may_start()
        if (pod.owner_id, pod.server) not in self._services.resizes.records.active:
            await plugin.database.run(untold_starts.note, pod.owner_id, name)
        await servers.start(
            pod.server, dict(pod.options), QueuedStartHandler(plugin.app, servers.user, pod.id)
        )
        if spawner := servers.active(pod.server):
            starting = spawn_future(spawner)
            try:
                await asyncio.shield(starting) if starting else None
            except Exception as error:
                if not isinstance(why := _refusal(error), Queued | Cancelled):
                    if servers.waiting(pod.server):
                        raise
                    await self._tell_of_failure(pod.owner_id, name, why.message)
            else:
                if (pod.owner_id, pod.server) in self._services.resizes.records.outcomes:
                    return  # a resize has its own notices
                await self._tell_of_start(pod.owner_id, name)

    async def _drop(self, pod: WaitingPod, why: Refusal) -> None:
        services, key = self._services, (pod.owner_id, pod.server)
        if (waiting := services.queue.records.pods.get(key)) is None or waiting.id != pod.id:
            return  # it was cancelled, or was a resize whose old size waits in its place
        if await services.resize_turns.note_failure(key, why, None):
            return
        if await services.queue.cancel_pods(pod.owner_id, why.reason, why.message, pod.server):
            await services.pods.note_ending(pod.owner_id, pod.server, why.reason, why.message, failed=True)
            await self._tell_of_failure(pod.owner_id, names.pod_of_server(pod.server), why.message)

    async def _tell_of_start(self, owner: str, name: str) -> None:
        message = f"The pod {name} has had its turn, and is running."
        await self._services.notices.send(owner, POD_STARTED, message, pod=name)

    async def _tell_of_failure(self, owner: str, name: str, why: str) -> None:
        message = f"The pod {name} had its turn, but did not start. {why}"
        await self._services.notices.send(owner, POD_START_FAILED, message, pod=name)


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
