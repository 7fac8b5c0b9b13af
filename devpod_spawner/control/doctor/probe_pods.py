"""Running a probe pod, and reading what it prints."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from devpod_spawner.cluster.api import PODS, Unavailable
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context
from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor import probes
from devpod_spawner.core.doctor.findings import Check
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.doctor import CONTAINER
from devpod_spawner.core.objects import Obj, name_of

# Two starts in a row and both waits on the network fit in a probe's life.
_START_SECONDS = 85
_FIRST_LINE_SECONDS = 15
CLEARING_SECONDS = 20
PAUSE_SECONDS = 0.5


class ProbePods:
    """Runs probe pods. Each method raises a `Refusal` that says why, if the pod ends or cannot start."""

    def __init__(self, context: Context) -> None:
        self._context, self._cluster, self._api = context, context.cluster, context.cluster.api

    async def create(self, manifest: Obj) -> Obj:
        """Create the pod. Even if cancelled, it waits until the cache shows the pod, since the clean-up looks there."""
        creating = asyncio.create_task(self._create(manifest))
        try:
            return await asyncio.shield(creating)
        except asyncio.CancelledError:
            with suppress(Refusal):
                await creating
            raise

    async def _create(self, manifest: Obj) -> Obj:
        pod = await self._api.create(PODS, manifest)
        await self._cluster.until(lambda: self._cluster.pod(name_of(pod)), CACHE_SYNC_SECONDS)
        return pod

    async def run(self, manifest: Obj) -> Obj:
        """Create the pod, and return it once its program has printed its first line."""
        pod = await self.running(await self.create(manifest))
        deadline = time.monotonic() + _FIRST_LINE_SECONDS
        while not await self.output(pod) and time.monotonic() < deadline:
            await asyncio.sleep(PAUSE_SECONDS)
        return await self.running(pod)

    async def running(self, pod: Obj) -> Obj:
        return await self.wait_for(pod, lambda status: status.get("phase") == "Running" and "podIP" in status)

    async def wait_for(self, pod: Obj, is_there: Callable[[Obj], bool]) -> Obj:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            await self._cluster.current()
            seen, current = self._cluster.version, self._cluster.pod(name_of(pod))
            if current is None:
                raise Refusal("deleted", "Something deleted its pod.")
            if is_there(current.get("status", {})):
                return current
            progress = self._context.diagnose(current)
            if isinstance(progress, Refusal):
                raise probes.with_last_words(progress, current)
            if time.monotonic() > deadline:
                stage = "Waiting for its answer" if progress.stage == "jupyter" else progress.message
                raise Refusal("start_timeout", f"It was given up after {_START_SECONDS} s, at: {stage}")
            await self._cluster.after(seen, 1)

    async def output(self, pod: Obj) -> list[Obj]:
        path = f"{self._api.path(PODS, name_of(pod))}/log"
        query = {"container": CONTAINER, "tailLines": "20", "limitBytes": "65536"}
        async with aclosing(self._api.stream(path, query, silence=10)) as chunks:
            return probes.records_in(b"".join([chunk async for chunk in chunks]).decode(errors="replace"))


async def judged(probe: Awaitable[Finding], check: Check, what: str) -> Finding:
    """The probe's finding, or one that says why it has none."""
    try:
        return await probe
    except Unavailable as why:
        return check.fault(
            "kubernetes_unreachable",
            f"{what} was cut short: {why.cause}.",
            "Repair what the kubernetes and rbac checks say. The API server must also reach the kubelets, for logs.",
        )
    except Refusal as why:
        return probes.probe_failed(check, what, why)
