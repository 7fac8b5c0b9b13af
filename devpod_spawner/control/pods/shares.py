"""Keeping each pod's shares on the pod, and telling its sidecar of them."""

from collections.abc import Mapping

from devpod_spawner.cluster.api import PODS
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.control.sidecars import tell_guests
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.core import names
from devpod_spawner.core.objects import Obj, annotations_of, has_ended, is_terminating, name_of
from devpod_spawner.core.pods.shares import Shares, as_annotation, shares_of


class ShareRecords:
    """Each running pod's shares. An annotation is read only once, since the cache may be behind our own writes."""

    def __init__(self, cluster: Cluster, ssh: Ssh) -> None:
        self._cluster, self._ssh = cluster, ssh
        self._shares: dict[str, Shares] = {}
        self._saved: dict[str, Shares] = {}
        self._told: dict[str, Mapping[str, object]] = {}

    def pods(self) -> list[Obj]:
        """The running pods that have had a share. Those of any other are forgotten."""
        running = {
            pod["metadata"]["uid"]: pod
            for pod in self._cluster.pods("pod")
            if names.SHARES in annotations_of(pod) or pod["metadata"]["uid"] in self._shares
            if not (is_terminating(pod) or has_ended(pod))
        }
        for known in (self._shares, self._saved, self._told):
            for uid in known.keys() - running.keys():
                del known[uid]
        return list(running.values())

    def of(self, pod: Obj) -> Shares:
        if (uid := pod["metadata"]["uid"]) not in self._shares:
            self._shares[uid] = self._saved[uid] = shares_of(pod)
        return self._shares[uid]

    def put(self, pod: Obj, shares: Shares) -> None:
        self._shares[pod["metadata"]["uid"]] = shares

    async def save(self, pod: Obj) -> None:
        uid, shares = pod["metadata"]["uid"], self.of(pod)
        if self._saved.get(uid) != shares:
            self._saved.pop(uid, None)  # a write that fails may have been carried out
            # With the uid, a newer pod of this name refuses it.
            changes = {"metadata": {"uid": uid, "annotations": as_annotation(shares)}}
            await self._cluster.api.patch(PODS, name_of(pod), changes)
            self._saved[uid] = shares

    def has_told(self, pod: Obj, guests: Mapping[str, object]) -> bool:
        return self._told.get(pod["metadata"]["uid"]) == guests

    async def tell(self, pod: Obj, guests: Mapping[str, object]) -> bool:
        """Give the pod its whole list of guests, and return whether its Jupyter holds guests to that list."""
        self._told.pop(uid := pod["metadata"]["uid"], None)
        is_jupyter_guarded = await tell_guests(self._ssh, pod, guests)
        self._told[uid] = guests
        return is_jupyter_guarded
