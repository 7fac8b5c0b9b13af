"""`doctor --deep`: probe pods on each GPU type, and two that try NetworkPolicies on each other."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from devpod_spawner.cluster.api import JOBS, PODS, Conflict
from devpod_spawner.control.context import Context
from devpod_spawner.control.doctor.network_check import NetworkCheck
from devpod_spawner.control.doctor.probe_pods import CLEARING_SECONDS, ProbePods, judged
from devpod_spawner.control.queue.records import QueueRecords
from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor import probes
from devpod_spawner.core.doctor.probes import GPU_PROBE
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests import doctor as manifests
from devpod_spawner.core.manifests.placement import pinned
from devpod_spawner.core.objects import Obj, name_of


class Probes:
    """Runs the probes of one doctor at a time."""

    def __init__(self, context: Context, waiting: QueueRecords, network: NetworkCheck) -> None:
        self._context, self._cluster, self._api = context, context.cluster, context.cluster.api
        self._settings, self._waiting = context.settings, waiting
        self._network, self._pods = network, ProbePods(context)
        self._running = asyncio.Lock()
        self._may_have_left_some = True

    @asynccontextmanager
    async def running(
        self, base_spec: Obj, *, gpus: bool, network: bool
    ) -> AsyncIterator[list[asyncio.Task[Finding]]]:
        """Start all the probes at once. Leaving the context ends them, and clears their objects away."""
        if self._running.locked():
            raise Refusal("conflict", "The probes of another doctor are running. Try again in a minute.")
        async with self._running:
            await self._cluster.current()
            anchor, tasks = await self._new_anchor(), []
            try:
                for name in self._cluster.capacity().catalog if gpus else ():
                    probe = self._probe_gpu(anchor, base_spec, name)
                    tasks.append(asyncio.create_task(judged(probe, GPU_PROBE, f"The probe of {name}")))
                if network:
                    tasks.append(asyncio.create_task(self._probe_network()))
                yield tasks
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                with suppress(Refusal):  # the reconcile loop tries again
                    await self._clear(anchor)

    async def reconcile(self) -> None:
        """Clear the probes that a crash has left. Had the hub stayed down, their Job's deadline would have done it."""
        if self._may_have_left_some and not self._running.locked():
            async with self._running:
                await self._drop_old_anchor()
                self._may_have_left_some = False

    async def _drop_old_anchor(self) -> None:
        if old := await self._api.read(JOBS, manifests.ANCHOR):
            await self._api.delete(JOBS, old)

    async def _new_anchor(self) -> Obj:
        """Create the Job that runs no pod but owns the probes, so that Kubernetes clears them at its deadline."""
        self._may_have_left_some = True
        try:
            return await self._api.create(JOBS, manifests.anchor_manifest(self._settings))
        except Conflict:
            await self._drop_old_anchor()
            return await self._api.create(JOBS, manifests.anchor_manifest(self._settings))

    async def _clear(self, anchor: Obj) -> None:
        await self._api.delete(JOBS, anchor)
        self._may_have_left_some = False
        names = manifests.pod_names(anchor, self._cluster.capacity().catalog)
        await self._cluster.until(lambda: not any(map(self._cluster.pod, names)), CLEARING_SECONDS)

    async def _probe_gpu(self, anchor: Obj, base_spec: Obj, name: str) -> Finding:
        async with self._context.admitting:
            waiting, cluster_state = await self._waiting.items(), self._context.cluster_state()
            if not (gpu := cluster_state.capacity.catalog.get(name)):
                return GPU_PROBE.unchecked(f"The type {name} has just gone.")
            manifest = manifests.gpu_probe_manifest(anchor, self._settings, base_spec, gpu)
            node = await asyncio.to_thread(probes.place_probe, gpu, manifest["spec"], cluster_state, waiting)
            if isinstance(node, Finding):
                return node
            self._cluster.expected.add(PODS, manifest := pinned(manifest, node))
        with self._cluster.expected.creating(PODS, [name_of(manifest)]):
            pod = await self._pods.create(manifest)
        try:
            await self._pods.wait_for(pod, lambda status: status.get("phase") == "Succeeded")
            reports = [each for each in await self._pods.output(pod) if "listed" in each]
            return probes.judge_gpu_probe(gpu, node, reports[-1] if reports else {})
        finally:
            # One that hangs must not hold its GPU until the other probes end.
            await self._api.delete(PODS, pod)

    async def _probe_network(self) -> Finding:
        """Try the policies across two nodes. The hub's own check follows, so that a repair counts at once."""
        finding = await self._network.probe(apart=True)
        self._network.check_soon()
        return finding
