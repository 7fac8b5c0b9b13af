"""VolumeSnapshots, which a cluster may not have, or may not let the hub see."""

import asyncio
from collections.abc import Callable

from devpod_spawner.cluster.api import Kind, KubernetesApi
from devpod_spawner.cluster.watch import OptionalWatch
from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj

VOLUME_SNAPSHOTS = Kind("volumesnapshots", "apis/snapshot.storage.k8s.io/v1")
SNAPSHOT_CLASSES = Kind("volumesnapshotclasses", "apis/snapshot.storage.k8s.io/v1")


class SnapshotCache:
    """The watches of snapshots and their classes. Their trouble holds up only work on snapshots."""

    def __init__(self, api: KubernetesApi, on_change: Callable[[], None]) -> None:
        ours = {"labelSelector": f"{names.OWNER},{names.KIND}=snapshot"}
        self.taken = OptionalWatch(api, api.path(VOLUME_SNAPSHOTS), dict, on_change, ours)
        self._classes = OptionalWatch(api, api.path(SNAPSHOT_CLASSES, everywhere=True), dict, on_change)

    async def run(self) -> None:
        await asyncio.gather(self.taken.run(), self._classes.run())

    @property
    def classes(self) -> list[Obj]:
        """The classes that the hub can use."""
        return [] if self.taken.is_absent else list(self._classes.items.values())

    @property
    def trouble(self) -> Refusal | None:
        return self.taken.trouble or self._classes.trouble
