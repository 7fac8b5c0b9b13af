"""One server's start: creating its pod, waiting for Jupyter, reporting progress, and giving up."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

import aiohttp
from jupyterhub.utils import maybe_future, url_path_join
from sqlalchemy.exc import SQLAlchemyError

from devpod_spawner.cluster.signal import Signal
from devpod_spawner.core import names
from devpod_spawner.core.errors import Cancelled, Queued, Refusal
from devpod_spawner.core.objects import Obj, labels_of
from devpod_spawner.core.pods.multi_node import is_half_made
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.pods.view import notices_of
from devpod_spawner.hub.config import options
from devpod_spawner.hub.plugin import Plugin
from devpod_spawner.hub.pods.base_pod import build_base_pod
from devpod_spawner.hub.upstream.private import pod_url
from devpod_spawner.hub.upstream.refused_spawns import refuse_spawn
from devpod_spawner.store import pods as stored
from devpod_spawner.store.database import is_outage

_PERCENT = {"checking": 5, "node": 20, "disks": 35, "image": 55, "jupyter": 80}
_USUAL_JUPYTER_SECONDS = 3
_CHECKING = Progress("checking", "Checking your request")


class Startup:
    """Starts a `DevPodSpawner`'s pod, and keeps the stages that the start has reached."""

    def __init__(self, spawner: Any, plugin: Plugin) -> None:
        self._spawner, self._plugin = spawner, plugin
        self.stages = [_CHECKING]
        self.resumed: asyncio.Task[None] | None = None
        self._new_stage = Signal()
        self._clock: StartClock | None = None
        self._gpu_type: str | None = None

    async def run(self, seconds: float) -> str:
        """Start the pod within this time, and return Jupyter's address. A pod that must wait raises too."""
        spawner = self._spawner
        self.stages, self._clock = [_CHECKING], StartClock(seconds)
        try:
            async with self._clock.limit():
                url = await self._start_pod()
            await self._store(url)
            await self._note_running()
            return url
        except TimeoutError:
            refusal = self._timed_out()
        except Refusal as error:
            refusal = error
        if not isinstance(refusal, Queued):
            await self._give_up(refusal)
        elif spawner.start_cancelled:
            owner = await self._plugin.owner_of(spawner.user)
            await self._plugin.services.queue.cancel_pods(
                owner, "cancelled", "It was cancelled.", spawner.name
            )
        raise refuse_spawn(spawner.label, refusal)

    async def _start_pod(self) -> str:
        spawner, services = self._spawner, self._plugin.services
        if not spawner.has_run_before or spawner.name == names.DEFAULT_POD:
            names.check_server_name(spawner.name)
        base_pod, chosen = await build_base_pod(spawner)
        await services.storage.at_stop.let_finish(base_pod, self._report, lambda: spawner.start_cancelled)
        if spawner.start_cancelled:
            raise Cancelled("The pod was stopped before it had started.")
        waiting_id = getattr(spawner.handler, "waiting_id", None)
        pod = await services.starts.create(base_pod, chosen, dict(spawner.user_options), waiting_id)
        spawner.pod_uid, spawner.has_run_before = pod["metadata"]["uid"], True
        self._gpu_type, created_at = labels_of(pod).get(names.GPU_TYPE), time.monotonic()
        await services.resize_turns.note_created((base_pod.person.owner, spawner.name), waiting_id)
        if spawner.start_cancelled:
            await services.pods.stop(pod, "stopped", "It was stopped before it had started.")
        if spawner.after_pod_created_hook:
            await maybe_future(spawner.after_pod_created_hook(spawner, pod))
        await services.multi_node.watch_start(pod, self._report)
        url = await self._wait_for_jupyter(pod)
        services.context.meters.pod_started(self._gpu_type, time.monotonic() - created_at)
        return url

    async def _wait_for_jupyter(self, pod: Obj) -> str:
        services = self._plugin.services
        quick_until = None
        # Asking often here spares the user the hub's own wait, which backs off by seconds.
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5, sock_connect=1)) as http:
            while True:
                url = pod_url(self._spawner, await services.pods.watch_start(pod, self._report))
                api = url_path_join(url, self._spawner.server.base_url, "api")
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with http.get(api, allow_redirects=False) as answer:
                        if answer.status == HTTPStatus.FAILED_DEPENDENCY:
                            # Jupyter cannot start, and whoever waits for this start should hear why.
                            await services.idle.sample_now(pod["metadata"]["uid"])
                        if answer.status < 500:
                            return url
                quick_until = quick_until or time.monotonic() + _USUAL_JUPYTER_SECONDS
                await asyncio.sleep(0.02 if time.monotonic() < quick_until else 0.1)

    async def _store(self, url: str) -> None:
        """Store the start, however long that takes. The hub would stop a server whose start it cannot store."""
        spawner, db = self._spawner, self._plugin.app.db
        while True:
            try:
                spawner.set_address(url)
                spawner.orm_spawner.state = spawner.get_state()
                db.commit()
                return
            except SQLAlchemyError as error:
                if not is_outage(error):
                    raise
                db.rollback()
                spawner.log.warning(
                    "The start of %s will be stored later: %s", spawner.pod_name, type(error).__name__
                )
                await asyncio.sleep(1)

    def resume(self, pod: Obj) -> None:
        """Follow a pod that was still starting when the hub restarted. To the hub, its server runs already."""
        if self._spawner.pod_uid or self._spawner.is_starting:
            return
        multi_node = self._plugin.services.multi_node
        if multi_node.is_let_go(pod) if is_half_made(pod) else pod["status"]["phase"] == "Pending":
            self._spawner.pod_uid, self._gpu_type = pod["metadata"]["uid"], labels_of(pod).get(names.GPU_TYPE)
            self.resumed = asyncio.create_task(self._finish_resumed(pod))

    async def _finish_resumed(self, pod: Obj) -> None:
        self._clock = StartClock(self._spawner.start_timeout)
        try:
            async with self._clock.limit():
                await self._plugin.services.multi_node.watch_start(pod, self._report)
                await self._plugin.services.pods.watch_start(pod, self._report)
            await self._note_running()
        except TimeoutError:
            await self._give_up(self._timed_out())
        except Refusal as refusal:
            await self._give_up(refusal)

    async def _note_running(self) -> None:
        if pod := self._spawner.cached_pod:
            services, key = self._plugin.services, (labels_of(pod)[names.OWNER], self._spawner.name)
            await services.pods.note_running(*key)
            await services.resize_turns.note_running(key)

    def _timed_out(self) -> Refusal:
        seconds, stage = self._spawner.start_timeout, self.stages[-1].message
        return Refusal("start_timeout", f"It did not start within {seconds} s. The last stage: {stage}")

    def _report(self, progress: Progress) -> None:
        if self._clock:
            self._clock.follow(progress)
        if progress != self.stages[-1]:
            self.stages.append(progress)
            self._new_stage.notify()

    async def _give_up(self, refusal: Refusal) -> None:
        spawner, pods = self._spawner, self._plugin.services.pods
        failed = not isinstance(refusal, Cancelled)
        if failed and spawner.pod_uid:  # a request that was refused is no failed start
            self._plugin.services.context.meters.pod_failed_to_start(self._gpu_type, refusal.reason)
        with suppress(Refusal):
            owner = await self._plugin.owner_of(spawner.user)
            await pods.note_ending(
                owner, spawner.name, refusal.reason, refusal.message, failed=failed, overwrite=failed
            )
            if spawner.pod_uid:
                await self._plugin.services.resize_turns.note_failure(
                    (owner, spawner.name), refusal, spawner.pod_uid
                )
            if spawner.pod_uid and (pod := spawner.cached_pod):
                # The hub's own stop follows, and waits until the pod is gone.
                await pods.delete(pod, refusal.reason, grace_seconds=1 if failed else None)
            if failed and spawner.pod_uid:
                # Or the hub's own API would repeat the failed options. Its stop stores this.
                choice = await self._plugin.database.run(stored.last_choice, owner, spawner.name)
                spawner.orm_spawner.user_options = options.to_repeat(choice, spawner.profile_list)

    async def progress(self) -> AsyncIterator[dict[str, Any]]:
        """The events for the hub's progress page."""
        told, percent, notices_told = 0, 0, False
        while True:
            seen = self._new_stage.version
            for stage in self.stages[told:]:
                told, percent = told + 1, max(percent, _PERCENT[stage.stage])
                yield {"progress": percent, "message": stage.message}
            if not notices_told and self._spawner.pod_uid and (pod := self._spawner.cached_pod):
                notices_told = True
                for notice in notices_of(pod):
                    yield {"progress": percent, "message": notice}
            if self._spawner.pending != "spawn":
                return
            await self._new_stage.after(seen, 0.1)


class StartClock:
    """A time limit that is off while the pod is behind a scheduling gate, and runs anew once it is let go."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timeout: asyncio.Timeout | None = None

    @asynccontextmanager
    async def limit(self) -> AsyncIterator[None]:
        """Raises TimeoutError when the time is up."""
        try:
            async with asyncio.timeout(self._seconds) as self._timeout:
                yield
        finally:
            self._timeout = None

    def follow(self, progress: Progress) -> None:
        if self._timeout is None or self._timeout.expired():
            return
        if progress.is_gated:
            self._timeout.reschedule(None)
        elif self._timeout.when() is None:
            self._timeout.reschedule(asyncio.get_running_loop().time() + self._seconds)
