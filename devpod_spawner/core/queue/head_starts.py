"""What can be done for waiting requests before their turn: pulling their images, and making their disks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from devpod_spawner.core import names
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.objects import Node, Obj, annotations_of, is_terminating, labels_of, phase_of
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.image_pulls import ImagePull, has_image
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.planner import Plan
from devpod_spawner.core.storage.inventory import NO_PROVISIONER

# Where the scheduler tells a storage driver the node of a claim's first pod.
SELECTED_NODE = "volume.kubernetes.io/selected-node"

# Images for requests further back would only fill a node's disk, and be cleared away before their use.
_IMAGES_AHEAD_ON_A_NODE = 2
_SECONDS_BEFORE_A_BOOKING = 6 * 3600


@dataclass(frozen=True)
class Pull:
    """One image to pull onto one node, with the logins of the user who waits for it."""

    item: QueueItem
    node: str
    what: ImagePull

    @property
    def name(self) -> str:
        return f"devpod-pull-{names.digest(self.item.owner, self.node, self.what.image)}"


def _ahead(plan: Plan) -> Iterator[tuple[Placement, list[Node]]]:
    """The requests that are worth preparing for, soonest first, each with those of its nodes that exist."""
    nodes = {node.name: node for node in plan.cluster_state.capacity.nodes}
    far_off = plan.cluster_state.now + _SECONDS_BEFORE_A_BOOKING
    for each in sorted(plan.placements.values(), key=lambda each: each.start):
        is_far_off = each.item.request.at and each.start > far_off
        if each.slot and not (each.is_ready or each.item.stalled or is_far_off):
            yield each, [nodes[name] for name in each.slot.nodes if name in nodes]


def pulls_wanted(plan: Plan) -> list[Pull]:
    """The pulls for the next few requests on each node, the most urgent first."""
    sidecar = plan.cluster_state.settings.ssh.image
    in_line: dict[str, set[str]] = defaultdict(set)
    wanted = []
    for placement, nodes in _ahead(plan):
        if not (what := placement.item.request.pull):
            continue
        for node in nodes:
            if what.image in in_line[node.name] or len(in_line[node.name]) >= _IMAGES_AHEAD_ON_A_NODE:
                continue
            in_line[node.name].add(what.image)
            # Under `Always`, a tag may have moved on. A node that lists no image at all may keep none.
            is_there = has_image(node, what.image) and has_image(node, sidecar) and what.policy != "Always"
            if node.images and what.policy != "Never" and not is_there:
                wanted.append(Pull(placement.item, node.name, what))
    return wanted


def has_room_for(pull: Pull, needs: Counter[str], capacity: Capacity) -> bool:
    """Whether a pod with these needs leaves enough for the request itself, on its node and in each ResourceQuota."""
    request = pull.item.request
    if not (node := next((node for node in capacity.nodes if node.name == pull.node), None)):
        return False
    left = [(r, capacity.free(node, r), 1 if r == "pods" else 0) for r in needs]
    left += [
        (q.resource, q.left, request.requests.get(q.resource, 0) * request.nodes) for q in capacity.quotas
    ]
    return all(free >= needs[resource] + kept for resource, free, kept in left if needs[resource])


def claims_to_bind(plan: Plan, storage_classes: Mapping[str, Obj]) -> dict[str, str]:
    """The claims whose class waits for a first pod, and that can be made now at no risk. Each has a node to name."""
    state = plan.cluster_state

    @cache
    def ties_to_nothing(class_name: str) -> bool:
        kind = storage_classes.get(class_name, {})
        # The scheduler matches no existing volume to a claim that names a node, so it would wait for good.
        if kind.get("provisioner") == NO_PROVISIONER:
            return False
        return kind.get("volumeBindingMode") == "WaitForFirstConsumer" and _reach_all(class_name, state)

    found: dict[str, str] = {}
    for placement, nodes in _ahead(plan):
        for name in placement.item.request.claims if nodes else ():
            claim = state.claims.get(name)
            if claim and _is_unmade(claim) and ties_to_nothing(claim["spec"].get("storageClassName", "")):
                found.setdefault(name, nodes[0].name)
    return found


def _is_unmade(claim: Obj) -> bool:
    is_ours = names.MANAGED_BY.items() <= labels_of(claim).items()
    is_begun = SELECTED_NODE in annotations_of(claim) or "dataSource" in claim["spec"]
    return is_ours and phase_of(claim) == "Pending" and not (is_begun or is_terminating(claim))


def _reach_all(class_name: str, state: ClusterState) -> bool:
    """Whether a class has made volumes, and any node can mount each, also one that a pool may add.

    Nothing else tells where a class's volumes reach. One that is made early for the wrong node or zone would
    keep its owner from a GPU that comes free elsewhere.
    """
    specs = (claim["spec"] for claim in state.claims.values())
    volumes = (spec.get("volumeName", "") for spec in specs if spec.get("storageClassName") == class_name)
    places: dict[str, Sequence[Obj]] = {
        repr(state.volume_terms[name]): state.volume_terms[name]
        for name in volumes
        if name in state.volume_terms
    }
    capacity = state.capacity
    may_grow = state.settings.queue.cpu_pool or any(gpu.count_to_come for gpu in capacity.catalog.values())
    return bool(places) and all(
        not may_grow and all(node.matches_any(terms) for node in capacity.nodes)
        for terms in places.values()
        if terms
    )
