"""Making the nodes of a multi-node dev pod, all or none, and following them afterwards."""

import asyncio
import json
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from devpod_spawner.cluster.api import (
    NETWORK_POLICIES,
    PODS,
    SECRETS,
    SERVICES,
    Conflict,
    Kind,
    Missing,
    Unavailable,
)
from devpod_spawner.cluster.freshness import is_current
from devpod_spawner.control.context import CACHE_SYNC_SECONDS, Context, log, now
from devpod_spawner.control.pods.lifecycle import Pods
from devpod_spawner.control.sidecars import Silent, read_probe
from devpod_spawner.control.ssh import Ssh, private_text, public_text
from devpod_spawner.control.tasks import Tasks, Work
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.core import names
from devpod_spawner.core.errors import Cancelled, Refusal
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.manifests import multi_node as manifests
from devpod_spawner.core.manifests.masking import MASK, masked
from devpod_spawner.core.manifests.multi_node import MultiNodePod, PeerKeys
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, annotations_of, has_ended, is_terminating, labels_of, name_of
from devpod_spawner.core.pods import multi_node
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.storage.disks import Disk, claim_manifest
from devpod_spawner.core.users.people import Person

_KINDS = {"Secret": SECRETS, "NetworkPolicy": NETWORK_POLICIES, "Service": SERVICES}
# A probe that the hub cannot reach must not fail a start, as it does not on one node.
_TIMEOUT_FOR_PROBES_SECONDS = 15
_STAGES = ("node", "disks", "image", "jupyter")


class MultiNodePods:
    """Makes multi-node dev pods, keeps their peers in step with the head (rank 0), and reports lost ranks."""

    def __init__(self, context: Context, pods: Pods, ssh: Ssh, notices: Notices) -> None:
        self._context, self._cluster, self._api = context, context.cluster, context.cluster.api
        self._pods, self._ssh, self._notices = pods, ssh, notices
        self._tasks = Tasks("Following the multi-node pod")

    def check(self, size: int, person: Person, disks: Iterable[Disk], claim_names: Iterable[str]) -> None:
        """Refuse a size or a disk that several nodes cannot have. `claim_names` include the operator's own claims."""
        claims = {disk.claim: claim_manifest(disk, person) for disk in disks if not disk.existing}
        claims |= self._cluster.claims.items
        mounted = [claims[name] for name in claim_names if name in claims]
        multi_node.check_multi_node(size, self._context.settings.multi_node, mounted)

    def sample(self, single: Obj, workload: Workload, size: int) -> Obj:
        return manifests.head_manifest(self.plan(single, workload, size, Pin()))

    def samples(self, single: Obj, workload: Workload, size: int) -> list[tuple[Kind, Obj]]:
        """The objects to dry-run: the head, and then what the nodes share."""
        multi_node_pod = self.plan(single, workload, size, Pin())
        return [
            (PODS, manifests.head_manifest(multi_node_pod)),
            *_with_kinds(_shared_samples(multi_node_pod)),
        ]

    def preview(self, single: Obj, workload: Workload, size: int, place: Pin) -> list[Obj]:
        multi_node_pod = self.plan(single, workload, size, place)
        return [masked(each) for each in (*members(multi_node_pod), *_shared_samples(multi_node_pod))]

    async def create(self, multi_node_pod: MultiNodePod) -> Obj:
        """Make all its objects, and return the head. No pod gets a node unless all were made."""
        # Or each try of a start that waits for a quota would make a pod and delete it.
        await _all(
            self._api.create(*each, dry_run=True) for each in _with_kinds(_shared_samples(multi_node_pod))
        )
        keys = _new_keys((await self._ssh.access(multi_node_pod.workload.person.owner)).host_key)
        made = [head := await self._api.create(PODS, manifests.head_manifest(multi_node_pod))]

        async def make_peer(manifest: Obj) -> None:
            made.append(await self._api.create(PODS, manifest))

        try:
            shared = manifests.shared_manifests(multi_node_pod, head, keys)
            await _all(self._api.create(*each) for each in _with_kinds(shared))
            await _all(map(make_peer, manifests.peer_manifests(multi_node_pod, head)))
            await _all(self._api.patch(PODS, name_of(pod), manifests.without_gate(pod)) for pod in made)
        except Refusal:
            await self._take_back(made)
            raise
        await self._cluster.until(lambda: all(map(self._pods.cached, made)), CACHE_SYNC_SECONDS)
        return head

    def plan(self, single: Obj, workload: Workload, size: int, place: Pin) -> MultiNodePod:
        name = names.multi_node_pod(secrets.token_hex(4))
        return MultiNodePod(name, size, self._api.namespace, single, workload, place)

    async def _take_back(self, made: Sequence[Obj]) -> None:
        """Delete the pods of a failed start, and wait: the queue takes a head in the cache for a start that worked."""
        with suppress(Unavailable):  # the reconcile loop then removes them
            await self._cluster.until(lambda: all(map(self._pods.cached, made)), CACHE_SYNC_SECONDS)
            await _all(self._api.delete(PODS, pod, grace_seconds=0) for pod in made)
            await self._cluster.until(lambda: not any(map(self._pods.cached, made)), CACHE_SYNC_SECONDS)

    def is_let_go(self, head: Obj) -> bool:
        """Whether all its pods were made and may go to their nodes, so that its start needs the hub no more."""
        pods = [head, *self._cluster.peers_of(head)]
        is_held = any(manifests.GATE in pod["spec"].get("schedulingGates", ()) for pod in pods)
        return len(pods) == multi_node.size_of(head) and not is_held

    async def watch_start(self, head: Obj, report: Callable[[Progress], None]) -> None:
        """Wait until every node takes SSH, and raise as soon as it is clear that one will not."""
        if multi_node.size_of(head) == 1:
            return
        deadline = None
        while True:
            seen = self._cluster.version
            with suppress(Unavailable):
                if not self._cluster.trouble and (peers := await self._running_peers(head, report)):
                    deadline = deadline or time.monotonic() + _TIMEOUT_FOR_PROBES_SECONDS
                    if time.monotonic() > deadline or await self._all_answer(peers):
                        await self._note_losses(head, {})
                        return
            await self._cluster.after(seen, 0.25 if deadline else 1)

    async def _running_peers(self, head: Obj, report: Callable[[Progress], None]) -> list[Obj]:
        """The peers once all the nodes run, and until then an empty list."""
        ranks = range(1, multi_node.size_of(head))
        peers = [await self._pods.find(multi_node.peer_name(head, rank)) for rank in ranks]
        # After the peers: a stop deletes the head first, and must not pass for a loss.
        current = await self._pods.find(name_of(head), head["metadata"]["uid"])
        if current is None or is_terminating(current):
            raise Cancelled("The pod was stopped before it had started.")
        stages = []
        for rank, pod in enumerate([current, *peers]):
            if pod is None or is_terminating(pod):
                raise Refusal("node_lost", f"Rank {rank} was deleted before all had started. Start it again.")
            if isinstance(progress := self._context.diagnose(pod), Refusal):
                if not await is_current(self._cluster, pod):
                    return []
                raise Refusal(progress.reason, f"Rank {rank}: {progress.message}")
            stages.append(replace(progress, message=f"Rank {rank}: {progress.message}"))
        slowest = min(stages, key=lambda each: (not each.is_gated, _STAGES.index(each.stage)))
        if slowest.stage != "jupyter":
            report(slowest)
            return []
        return list(filter(None, peers))

    async def _all_answer(self, peers: Iterable[Obj]) -> bool:
        """Whether every peer's probe answers. A pod's init starts that after its SSH."""
        with suppress(Silent):
            await _all(read_probe(self._ssh, peer) for peer in peers)
            return True
        return False

    async def reconcile(self) -> None:
        work: dict[str, Work] = {
            name_of(peer): partial(self._settle_peer, peer, uid)
            for uid, peers in self._cluster.peers().items()
            for peer in peers
        }
        heads = (pod for pod in self._cluster.pods("pod") if names.LOST_RANKS in annotations_of(pod))
        await self._tasks.run_all(
            work | {name_of(head): partial(self._report_losses, head) for head in heads}
        )

    async def _settle_peer(self, peer: Obj, head_uid: str) -> None:
        if is_terminating(peer):
            return
        head_name = multi_node.head_name(peer)
        head = self._cluster.pod(head_name)
        if head is None or multi_node.is_over(head, head_uid):
            # The cache may be behind, so only the API server can say that.
            if multi_node.is_over(await self._api.read(PODS, head_name), head_uid):
                await self._api.delete(PODS, peer)
        elif has_ended(peer) and multi_node.rank_of(peer) in multi_node.reported_losses(head):
            await self._api.delete(PODS, peer)
        elif multi_node.is_behind(peer, head):
            end = {names.EXPIRES_AT: annotations_of(head)[names.EXPIRES_AT]}
            changes = {"resourceVersion": peer["metadata"]["resourceVersion"], "annotations": end}
            with suppress(Missing, Conflict):
                await self._api.patch(PODS, name_of(peer), {"metadata": changes})

    def _losses(self, head: Obj) -> dict[int, str]:
        peers, timeout = self._cluster.peers_of(head), self._context.settings.jobs.lost_node_after
        return multi_node.losses(head, peers, self._cluster.nodes.items, timeout, now())

    def _has_news(self, pod: Obj) -> bool:
        is_followed = names.LOST_RANKS in annotations_of(pod)
        return is_followed and self._losses(pod) != multi_node.reported_losses(pod)

    async def _report_losses(self, seen: Obj) -> None:
        if not self._has_news(seen):
            return
        head = await self._api.read(PODS, name_of(seen))
        if head is None or multi_node.is_over(head, seen["metadata"]["uid"]) or not self._has_news(head):
            return
        lost, before = self._losses(head), multi_node.reported_losses(head)
        await self._note_losses(head, lost)
        name = names.pod_of_server(annotations_of(head).get(names.HUB_SERVER, ""))
        for rank in sorted(lost.keys() - before.keys()):
            log.info("%s has lost rank %s: %s", name_of(head), rank, lost[rank])
            message = multi_node.loss_message(name, rank, lost[rank])
            await self._notices.send(labels_of(head)[names.OWNER], "node_lost", message, pod=name)

    async def _note_losses(self, head: Obj, lost: dict[int, str]) -> None:
        changes = {"uid": head["metadata"]["uid"], "annotations": {names.LOST_RANKS: json.dumps(lost)}}
        with suppress(Missing):
            await self._api.patch(PODS, name_of(head), {"metadata": changes})


def members(multi_node_pod: MultiNodePod) -> list[Obj]:
    """The manifests of all ranks, as far as they are known before the head is made."""
    head = manifests.head_manifest(multi_node_pod)
    return [head, *manifests.peer_manifests(multi_node_pod, head)]


def _shared_samples(multi_node_pod: MultiNodePod) -> list[Obj]:
    return manifests.shared_manifests(
        multi_node_pod, manifests.head_manifest(multi_node_pod), PeerKeys(MASK, MASK, MASK)
    )


def _with_kinds(shared: Iterable[Obj]) -> list[tuple[Kind, Obj]]:
    return [(_KINDS[each["kind"]], each) for each in shared]


async def _all(calls: Iterable[Awaitable[object]]) -> None:
    """Await all the calls, and only then raise the first failure, so that none makes an object unseen."""
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


def _new_keys(host_key: str) -> PeerKeys:
    key = Ed25519PrivateKey.generate()
    return PeerKeys(private=private_text(key), public=public_text(key), host=host_key)
