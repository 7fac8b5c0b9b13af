"""Users' files pods: started when asked for, and gone again when idle."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial

import aiohttp

from devpod_spawner.cluster.api import PODS
from devpod_spawner.cluster.freshness import is_current
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, now
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.storage.disks import Disks
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.workloads import BasePod, plan_workload
from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal, StillStarting
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.manifests.files_pod import files_pod_manifest, prune_code
from devpod_spawner.core.manifests.placement import pinned
from devpod_spawner.core.manifests.sidecar import agent_url
from devpod_spawner.core.objects import (
    Obj,
    claims_of,
    created_at,
    has_ended,
    is_terminating,
    labels_of,
    name_of,
)
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.storage.affinity import is_shareable
from devpod_spawner.store.old_jobs import code_in_use

_TIMEOUT_SECONDS = 20


class Files:
    """Starts and removes the pods that move a user's files to and from their disk."""

    def __init__(self, context: Context, disks: Disks, ssh: Ssh) -> None:
        self._context, self._cluster, self._disks, self._ssh = context, context.cluster, disks, ssh
        self._starting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._removals = Tasks("Removing the files pod")

    async def answering_pod(self, base_pod: BasePod) -> Obj:
        name = names.files_pod(base_pod.person.owner)
        start: Progress | Refusal | None = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS), self._starting[name]:
                while True:
                    await self._cluster.current()
                    if (pod := self._cluster.pod(name)) is None:
                        await self._create(base_pod)
                    elif not (has_ended(pod) or is_terminating(pod)) and await _answers(pod):
                        return pod
                    elif (
                        isinstance(start := self._context.diagnose(pod), Refusal)
                        and start.reason != "completed"
                        and await is_current(self._cluster, pod)
                    ):
                        await self._cluster.api.delete(PODS, pod)
                        raise Refusal(
                            start.reason, f"The pod that moves your files did not start. {start.message}"
                        )
                    await asyncio.sleep(0.1)
        stage = (
            start.message
            if isinstance(start, Progress) and start.stage != "jupyter"
            else "Try again in a moment."
        )
        raise StillStarting(f"The pod that moves your files is still starting. {stage}")

    async def _create(self, base_pod: BasePod) -> None:
        workload = await plan_workload(self._context, base_pod, None, None, gets_secrets=False)
        key = await self._ssh.ticket_key()
        manifest = files_pod_manifest(base_pod.base, workload, key, self._context.gpu_tolerations())
        old = now() - self._context.settings.jobs.keep
        prune_code(manifest, old, await self._context.db.run(code_in_use, base_pod.person.owner, old))
        await self._disks.provide(base_pod.person, [d for d in workload.disks if d is workload.transfer_disk])
        node = self.node_for(manifest, frozenset(disk.claim for disk in workload.disks))
        await self._cluster.api.ensure(PODS, pinned(manifest, node))
        await self._cluster.until(lambda: self._cluster.pod(manifest["metadata"]["name"]), CACHE_SYNC_SECONDS)

    def node_for(self, manifest: Obj, users_claims: frozenset[str] = frozenset()) -> str | None:
        """The node where the disk is in use. For a new one-node disk it is one with GPUs, where jobs will want it."""
        own = claims_of(manifest["spec"])
        claims = [self._cluster.claims.items[name] for name in own if name in self._cluster.claims.items]
        if all(map(is_shareable, claims)):
            return None
        affinities = self._context.affinities(own | users_claims)
        for affinity in affinities:
            if affinity.claim in own and affinity.in_use_on:
                return affinity.in_use_on
        allowed = Constraints.of(manifest["spec"])
        among_gpus = (node for gpu in self._cluster.capacity().catalog.values() for node in gpu.nodes)
        usable = (
            n
            for n in among_gpus
            if not allowed.obstacle(n, None) and all(affinity.reaches(n) for affinity in affinities)
        )
        return next((node.name for node in usable), None)

    async def reconcile(self) -> None:
        for pod in self._cluster.pods("files"):
            if self._is_over(pod) and not is_terminating(pod) and names.LAUNCH not in labels_of(pod):
                await self._removals.run(name_of(pod), partial(self._cluster.api.delete, PODS, pod))

    def _is_over(self, pod: Obj) -> bool:
        """Whether it has ended, as it does by itself when idle, or has taken too long to start."""
        is_overdue = now() - created_at(pod) > self._context.settings.jobs.start_timeout
        return has_ended(pod) or (is_overdue and pod.get("status", {}).get("phase") == "Pending")


async def _answers(pod: Obj) -> bool:
    """Whether the files pod is ready. Asking also restarts its idle time."""
    if url := agent_url(pod):
        with suppress(aiohttp.ClientError, TimeoutError):
            timeout = aiohttp.ClientTimeout(total=2)
            async with aiohttp.request(
                "GET", f"{url}/-/ready", timeout=timeout, allow_redirects=False
            ) as answer:
                return answer.status == 200
    return False
