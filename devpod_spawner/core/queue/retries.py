"""Keeping a job's retry off the nodes that have just failed it."""

from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from itertools import islice

from devpod_spawner.core.hardware.fabric import largest_domain, topology_key
from devpod_spawner.core.hardware.node_selection import new_node_suits, nodes_without_gpus, without_nodes
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.queue.timelines.kept import owned_by_others

# The fault may have been the job's own, and the other nodes may be taken for days.
AVOIDED_FOR = timedelta(hours=1)


def avoiding_failed_nodes(item: QueueItem, cluster_state: ClusterState) -> QueueItem:
    """The item, narrowed to other nodes than it `failed_on`. It avoids only as many as it could ever do without."""
    is_recent = item.requeued_at and cluster_state.at - item.requeued_at < AVOIDED_FOR
    barred = {name for each in owned_by_others(item, cluster_state) for name in each.nodes}
    for count in range(len(item.failed_on), 0, -1) if is_recent else ():
        nodes = item.failed_on[:count]
        forms = [
            each.model_copy(update={"node_terms": without_nodes(each.node_terms, nodes)})
            for each in item.request.forms
        ]
        if any(_has_enough_nodes(each, barred, cluster_state) for each in forms):
            return replace(item, request=ResourceRequest.any_of(forms), failed_on=nodes)
    return replace(item, failed_on=())


def _has_enough_nodes(request: ResourceRequest, barred: Collection[str], cluster_state: ClusterState) -> bool:
    capacity, demand = cluster_state.capacity, cluster_state.demand(request)
    if demand is None:
        return False
    gpu = demand.gpu.type if demand.gpu else None
    most = capacity.most if gpu else capacity.most_without_gpus
    nodes = (
        node
        for node in (gpu.equipped if gpu else nodes_without_gpus(demand, capacity))
        if node.name not in barred
        and not demand.constraints.obstacle(node, gpu)
        and all(disk.reaches(node) for disk in demand.affinities)
        and all(most(node, resource) >= need for resource, need in request.requests.items())
    )
    key = topology_key(gpu, request.nodes) if gpu else None
    found = len(largest_domain(list(nodes), key) if key else list(islice(nodes, request.nodes)))
    can_grow = gpu and new_node_suits(gpu, demand.constraints, demand.affinities)
    return found + (gpu.count_to_come if gpu and can_grow else 0) >= request.nodes
