"""Checking the cache against the API server before anything is ended, since a watch can fall silent with no error."""

import asyncio
import time
from collections.abc import Collection, Iterable

from devpod_spawner.cluster.api import CLAIMS, JOBS, NODES, PODS, Kind, NoAnswer
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.snapshots import VOLUME_SNAPSHOTS
from devpod_spawner.core import names
from devpod_spawner.core.objects import Node, Obj, labels_of, name_of

TIMEOUT_SECONDS = 5.0
_SECONDS_BETWEEN_LOOKS = 0.5
_POD_KINDS = ("pod", "job", "files", "copy")


async def is_current(cluster: Cluster, pod: Obj) -> bool:
    """Whether the API server has the pod exactly as the cache does."""
    live = await cluster.api.read(PODS, name_of(pod))
    return live is not None and _version(live) == _version(pod)


async def catch_up(
    cluster: Cluster, label: str, value: str, kinds: Iterable[Kind], nodes: Collection[str] = ()
) -> None:
    """Wait until the cache has every change so far to the objects with this label, and to these nodes."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    wanted = [kind for kind in kinds if kind != VOLUME_SNAPSHOTS or not cluster.snapshots.taken.is_absent]
    while not all(
        await asyncio.gather(
            *(_has_objects(cluster, kind, label, value) for kind in wanted),
            *(_has_node(cluster, name) for name in nodes),
        )
    ):
        if time.monotonic() >= deadline:
            raise NoAnswer("what it knows of the cluster is behind")


async def catch_up_with_disks(cluster: Cluster, owner: str) -> None:
    """Catch up with an owner's disks and snapshots, and with all that can use them."""
    await catch_up(cluster, names.OWNER, owner, (CLAIMS, VOLUME_SNAPSHOTS, PODS, JOBS))


async def _has_objects(cluster: Cluster, kind: Kind, label: str, value: str) -> bool:
    listing = await cluster.api.call("GET", cluster.api.path(kind), {"labelSelector": f"{label}={value}"})
    live = {name_of(obj): _version(obj) for obj in listing["items"] if _is_watched(kind, obj)}

    def agrees() -> bool:
        theirs = (obj for obj in _cached(cluster, kind) if labels_of(obj).get(label) == value)
        cached = {name_of(obj): _version(obj) for obj in theirs}
        # The cache may be ahead of the listing by now.
        return all(cached.get(name, 0) >= version for name, version in live.items()) and all(
            cached[name] > _version(listing) for name in cached.keys() - live.keys()
        )

    return await cluster.until(agrees, min(_SECONDS_BETWEEN_LOOKS, TIMEOUT_SECONDS))


async def _has_node(cluster: Cluster, name: str) -> bool:
    # The hub may list nodes, but not get one.
    path = cluster.api.path(NODES, everywhere=True)
    listing = await cluster.api.call("GET", path, {"fieldSelector": f"metadata.name={name}"})
    live = _health(next(map(Node.read, listing["items"]), None))
    return await cluster.until(
        lambda: _health(cluster.nodes.items.get(name)) == live, min(_SECONDS_BETWEEN_LOOKS, TIMEOUT_SECONDS)
    )


def _health(node: Node | None) -> object:
    return node and (node.in_service, node.down_since)


def _is_watched(kind: Kind, obj: Obj) -> bool:
    """Whether the cache holds such objects. Anyone can put our owner's label on an object of their own."""
    ours = {PODS: _POD_KINDS, JOBS: ("job",), VOLUME_SNAPSHOTS: ("snapshot",)}
    return kind not in ours or labels_of(obj).get(names.KIND) in ours[kind]


def _cached(cluster: Cluster, kind: Kind) -> Iterable[Obj]:
    if kind == PODS:
        return (pod for each in _POD_KINDS for pod in cluster.pods(each))
    watches = {CLAIMS: cluster.claims, JOBS: cluster.jobs, VOLUME_SNAPSHOTS: cluster.snapshots.taken}
    return (obj for obj in watches[kind].items.values() if _is_watched(kind, obj))


def _version(obj: Obj) -> int:
    return int(obj["metadata"]["resourceVersion"])
