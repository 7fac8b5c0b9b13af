"""Letting SSH into a pod at the first moment that it can be."""

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.core.objects import Obj, name_of
from devpod_spawner.core.pods.diagnosis import has_just_begun
from devpod_spawner.core.pods.view import takes_ssh

# A client that is refused pauses before it asks again.
_TIMEOUT_SECONDS = 1.5


async def once_it_takes_ssh(cluster: Cluster, pod: Obj) -> Obj | None:
    """The pod as soon as its container has begun, or None. The sidecar holds a connection until init listens."""
    uid = pod["metadata"]["uid"]

    def if_open() -> Obj | None:
        current = cluster.pod(name_of(pod))
        if not current or current["metadata"]["uid"] != uid:
            return None
        is_open = takes_ssh(current) or has_just_begun(current, cluster.events_about({uid}))
        return current if is_open else None

    await cluster.until(if_open, _TIMEOUT_SECONDS)
    return if_open()
