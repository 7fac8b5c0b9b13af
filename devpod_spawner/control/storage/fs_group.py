"""Having the kubelet make our new claims writable, for pods that go without an fsGroup of their own."""

from functools import partial

from devpod_spawner.cluster.api import CLAIMS, PODS
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.tasks import Tasks, Work
from devpod_spawner.core.manifests.fs_group import (
    HELPER_KIND,
    awaits_fs_group,
    helper_manifest,
    helper_name,
    newly_writable,
)
from devpod_spawner.core.objects import is_terminating, name_of


class FsGroupHelpers:
    """Makes a helper pod beside each pod that waits for one, and notes on the claims when they are writable."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._tasks = Tasks("Making writable")

    async def reconcile(self) -> None:
        cluster, api = self._cluster, self._cluster.api
        made = {name_of(helper) for helper in cluster.pods(HELPER_KIND)}
        work: dict[str, Work] = {}
        async for pod in yielding([*cluster.pods("pod"), *cluster.pods("job")]):
            if awaits_fs_group(pod) and helper_name(pod) not in made and not is_terminating(pod):
                work[f"the disks of {name_of(pod)}"] = partial(api.ensure, PODS, helper_manifest(pod))
            for claim, patch in newly_writable(pod, cluster.claims.items).items():
                work[claim] = partial(api.patch, CLAIMS, claim, patch)
        await self._tasks.run_all(work)
