"""A dev pod of several nodes. Rank 0, the head, is the hub's server; it owns its peers and all they share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal, StillStarting
from devpod_spawner.core.objects import (
    Node,
    Obj,
    annotations_of,
    condition,
    has_ended,
    is_terminating,
    labels_of,
    name_of,
    pod_name_of,
)
from devpod_spawner.core.pods.diagnosis import explain_ending, main_status, restart_notice
from devpod_spawner.core.queue.allocations import expiry_of
from devpod_spawner.core.settings.hardware import MultiNodeSettings
from devpod_spawner.core.storage.affinity import is_shareable

_DELETED = "Its pod was deleted from the cluster."


def check_multi_node(size: int, settings: MultiNodeSettings, claims: Iterable[Obj]) -> None:
    """Refuse too many nodes, or `claims` that they cannot share. These include those that this start would make."""
    if size == 1:
        return
    if size > (most := settings.max_nodes):
        limit = f"{most} nodes at most" if most > 1 else "only one node"
        advice = f"Ask for fewer (--nodes {most}), or run a job (devpodctl run --nodes {size})."
        message = f"A dev pod has {limit} on this hub. {advice}"
        raise Refusal("too_many_nodes", message, "nodes")
    if tied := sorted({name_of(claim) for claim in claims if not is_shareable(claim)}):
        raise Refusal(
            "disk_not_shared",
            f"{size} nodes cannot share ReadWriteOnce disks: {', '.join(tied)}. Use one node, run a job with "
            "a scratch disk (--scratch), or ask your administrator for ReadWriteMany disks.",
            "nodes",
        )


def size_of(pod: Obj) -> int:
    return int(annotations_of(pod).get(names.NODE_COUNT, 1))


def rank_of(pod: Obj) -> int:
    return int(labels_of(pod).get(names.RANK, 0))


def is_peer(pod: Obj) -> bool:
    return names.HEAD in labels_of(pod)


def is_half_made(head: Obj) -> bool:
    """Whether the hub has yet to see all the nodes of this pod run."""
    return size_of(head) > 1 and names.LOST_RANKS not in annotations_of(head)


def is_over(head: Obj | None, uid: str) -> bool:
    """Whether the head with this uid has ended or is ending. `head` is whichever pod now has its name."""
    return head is None or head["metadata"]["uid"] != uid or is_terminating(head) or has_ended(head)


def head_name(peer: Obj) -> str:
    return annotations_of(peer)[names.HEAD_NAME]


def peer_name(head: Obj, rank: int) -> str:
    return names.peer_pod(labels_of(head)[names.PEERS], rank)


def is_behind(peer: Obj, head: Obj) -> bool:
    """Whether an extension has reached the head only."""
    own, heads = expiry_of(peer), expiry_of(head)
    return bool(own and heads and own < heads) and not (is_terminating(peer) or has_ended(peer))


def reported_losses(head: Obj) -> dict[int, str]:
    return {
        int(rank): why for rank, why in json.loads(annotations_of(head).get(names.LOST_RANKS, "{}")).items()
    }


def losses(
    head: Obj, peers: Sequence[Obj], nodes: Mapping[str, Node], timeout: timedelta, now: datetime
) -> dict[int, str]:
    """Why each lost rank is lost. The first cause stays, but one whose node has come back is lost no more."""
    reported, end = reported_losses(head), expiry_of(head)
    if is_half_made(head) or is_terminating(head) or has_ended(head) or (end and end <= now):
        return reported
    by_rank = {rank_of(peer): peer for peer in peers}
    causes = {rank: _why_lost(by_rank.get(rank), nodes, timeout, now) for rank in range(1, size_of(head))}
    return {rank: reported.get(rank, why) for rank, why in causes.items() if why}


def _why_lost(peer: Obj | None, nodes: Mapping[str, Node], timeout: timedelta, now: datetime) -> str | None:
    if peer is None:
        return _DELETED
    if condition(peer, "DisruptionTarget").get("status") == "True" and is_terminating(peer):
        return "Kubernetes evicted it."
    if is_terminating(peer):
        return _DELETED
    if has_ended(peer):
        return explain_ending(peer).message
    node = nodes.get(peer["spec"].get("nodeName", ""))
    if node and node.down_since and now - node.down_since > timeout:
        return f"Its node {node.name} does not answer."
    return None


def loss_message(pod: str, rank: int, why: str) -> str:
    return (
        f"The pod {pod} has lost rank {rank}. {why} The other nodes go on. To have them all again, "
        "stop the pod and start it again."
    )


def multi_node_facts(head: Obj, peers: Sequence[Obj], notices: Sequence[str]) -> dict[str, Any]:
    """The fields of the API's pod that tell of its nodes. `notices` are the head's own."""
    if size_of(head) == 1:
        return {}
    name, lost = pod_name_of(head), reported_losses(head)
    by_rank = {rank_of(pod): pod for pod in (head, *peers)}
    restarts = {rank_of(peer): restart_notice(peer) for peer in peers}
    return {
        "nodes": size_of(head),
        "ranks": [
            _view(name, rank, by_rank.get(rank), head, lost.get(rank)) for rank in range(size_of(head))
        ],
        "notices": [
            *notices,
            *(loss_message(name, rank, why) for rank, why in sorted(lost.items())),
            *(f"Rank {rank}: {told}" for rank, told in restarts.items() if told and rank not in lost),
        ],
    }


def _view(name: str, rank: int, pod: Obj | None, head: Obj, why_lost: str | None) -> results.PodRank:
    runs = pod is not None and "running" in main_status(pod).get("state", {})
    stops = is_terminating(head) or (is_terminating(pod) if pod else not is_half_made(head))
    return results.PodRank(
        rank=rank,
        state="lost" if why_lost else "stopping" if stops else "running" if runs else "starting",
        message=why_lost,
        hostname=names.rank_host(rank),
        ssh_host=f"devpod-{name}_{rank}",
        node=pod["spec"].get("nodeName") if pod else None,
        kubernetes_name=name_of(pod) if pod else None,
    )


def pod_of_rank(head: Obj, peers: Sequence[Obj], rank: int) -> Obj:
    name, size = pod_name_of(head), size_of(head)
    if rank >= size:
        has = f"ranks 0 to {size - 1}" if size > 1 else "one node, rank 0"
        raise Refusal("no_such_rank", f"The pod {name} has {has}.", "rank")
    pod = next((each for each in (head, *peers) if rank_of(each) == rank), None)
    if pod is None and is_half_made(head):
        raise StillStarting(f"The pod {name} is still starting. Try again in a moment.")
    why = reported_losses(head).get(rank)
    if why or pod is None or is_terminating(pod) or has_ended(pod):
        raise Refusal("node_lost", loss_message(name, rank, why or _DELETED))
    return pod
