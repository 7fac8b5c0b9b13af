"""A dev pod of several nodes: its pods, and the Secret, NetworkPolicy and Service that let them meet."""

import copy
from dataclasses import dataclass, field

from devpod_spawner.core import names
from devpod_spawner.core.launchers import Group
from devpod_spawner.core.launchers.training import plain
from devpod_spawner.core.manifests.hardware import join_fabric
from devpod_spawner.core.manifests.job import SERVER_ONLY_FIELDS
from devpod_spawner.core.manifests.job_launch import meeting_place, rank_defaults
from devpod_spawner.core.manifests.library_variables import keep_compiler_caches_local
from devpod_spawner.core.manifests.placement import pinned
from devpod_spawner.core.manifests.sidecar import SIDECAR, from_field, under_agent
from devpod_spawner.core.manifests.workload import Workload, set_env
from devpod_spawner.core.objects import Obj, labels_of, name_of
from devpod_spawner.core.queue.gang import AdmitGang

MASTER_PORT = 29500
GATE = {"name": "devpod-spawner.io/whole-group"}
"""Keeps each pod from its node until all the group's objects exist."""

_SECRET_MOUNT = {"name": "devpod-group", "mountPath": "/etc/devpod/group", "readOnly": True}


@dataclass(frozen=True)
class PeerKeys:
    private: str = field(repr=False)
    public: str
    host: str
    """The public half of the owner's host key."""


@dataclass(frozen=True)
class MultiNodePod:
    name: str
    """New for each start, so that no rank meets a stale peer."""
    size: int
    namespace: str
    single: Obj
    """The dev pod as it would be on one node."""
    workload: Workload
    place: AdmitGang = field(default_factory=lambda: AdmitGang(()))


def head_manifest(group: MultiNodePod) -> Obj:
    return _member(group, 0)


def peer_manifests(group: MultiNodePod, head: Obj) -> list[Obj]:
    return [_peer(group, rank, head) for rank in range(1, group.size)]


def shared_manifests(group: MultiNodePod, head: Obj, keys: PeerKeys) -> list[Obj]:
    labels = {**names.MANAGED_BY, names.OWNER: labels_of(head)[names.OWNER], names.PEERS: group.name}
    metadata = {"name": group.name, "labels": labels, **_owned_by(head)}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "immutable": True,
        "stringData": {"key": keys.private, "authorized_keys": keys.public, "host_key.pub": keys.host},
    }
    return [copy.deepcopy(each) for each in (secret, *meeting_place(metadata, {names.PEERS: group.name}))]


def without_gate(pod: Obj) -> Obj:
    """The patch that lets it go to its node. An operator's own gates stay."""
    others = [gate for gate in pod["spec"].get("schedulingGates", []) if gate != GATE]
    return {"metadata": {"uid": pod["metadata"]["uid"]}, "spec": {"schedulingGates": others or None}}


def _owned_by(head: Obj) -> Obj:
    """So Kubernetes removes it with the head, also with the hub down. A dry run's head has no uid."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name_of(head), "uid": head["metadata"].get("uid")}
    return {"ownerReferences": [owner]} if owner["uid"] else {}


def _member(group: MultiNodePod, rank: int) -> Obj:
    place = group.place
    node = place.nodes[rank] if len(place.nodes) == group.size else None
    pod = pinned(group.single, node, tolerations=place.tolerations, node_selector=place.node_selector)
    join_fabric(pod, group.workload, group.size, {names.PEERS: group.name})
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["labels"] |= {names.PEERS: group.name, names.RANK: str(rank)}
    metadata["annotations"][names.NODE_COUNT] = str(group.size)

    spec |= {"hostname": names.rank_host(rank), "subdomain": group.name}
    # mpirun and NCCL pass a node's short name around.
    domain = f"{group.name}.{group.namespace}.svc.{group.workload.settings.multi_node.cluster_domain}"
    spec.setdefault("dnsConfig", {}).setdefault("searches", []).insert(0, domain)
    spec.setdefault("schedulingGates", []).append(dict(GATE))
    apart = spec.setdefault("affinity", {}).setdefault("podAntiAffinity", {})
    apart.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(
        {"labelSelector": {"matchLabels": {names.PEERS: group.name}}, "topologyKey": "kubernetes.io/hostname"}
    )

    spec["volumes"].append({"name": _SECRET_MOUNT["name"], "secret": {"secretName": group.name}})
    for container in (spec["containers"][0], _sidecar(spec)):
        container["volumeMounts"].append(dict(_SECRET_MOUNT))
    _describe_rank(spec, group, rank)
    keep_compiler_caches_local(spec["containers"][0])
    return pod


def _describe_rank(spec: Obj, group: MultiNodePod, rank: int) -> None:
    """As a job's ranks are with the launcher `plain`, so that a bare `torchrun` joins the group."""
    main, gpu, peers = spec["containers"][0], group.workload.gpu, f"{names.rank_host('{rank}')}.{group.name}"
    shape = Group(
        nodes=group.size,
        nproc_per_node=gpu.count if gpu else 1,
        gpus_per_node=gpu.count if gpu else 0,
        master_addr=peers.format(rank=0),
        master_port=MASTER_PORT,
        gpu_type=gpu.type.name if gpu else None,
        vendor=group.workload.vendor,
        node_rank=str(rank),
    )
    given = {each["name"] for each in main["env"]}
    defaults = rank_defaults(shape, main, spec.get("terminationGracePeriodSeconds", 30))
    defaults |= {"PDSH_RCMD_TYPE": "ssh", **plain(shape, []).env}
    facts = {
        "NNODES": str(shape.nodes),
        "NODE_RANK": shape.node_rank,
        "NPROC_PER_NODE": str(shape.nproc_per_node),
        "MASTER_ADDR": shape.master_addr,
        "MASTER_PORT": str(shape.master_port),
        "DEVPOD_PEERS": peers,
        "DEVPOD_HOSTFILE": shape.hostfile,
    }
    set_env(main, {name: value for name, value in defaults.items() if name not in given} | facts)
    main["env"].insert(0, from_field("DEVPOD_POD_IP", "status.podIP"))


def _peer(group: MultiNodePod, rank: int, head: Obj) -> Obj:
    """The head's twin, but with no Jupyter and no NodePort."""
    pod = _member(group, rank)
    metadata, main = pod["metadata"], pod["spec"]["containers"][0]
    metadata |= {"name": names.peer_pod(group.name, rank), **_owned_by(head)}
    metadata["labels"][names.HEAD] = head["metadata"].get("uid", "")
    metadata["annotations"][names.HEAD_NAME] = name_of(head)
    del metadata["labels"][names.POD]
    metadata["annotations"].pop(names.NODE_PORT, None)
    set_env(_sidecar(pod["spec"]), {"DEVPOD_SSH_BIND": "127.0.0.1"})
    for key in set(SERVER_ONLY_FIELDS) - {"lifecycle"}:  # an operator's hook may be what sets the node up
        main.pop(key, None)
    main["args"] = under_agent("launch", ["sleep", "infinity"])
    return pod


def _sidecar(spec: Obj) -> Obj:
    sidecar: Obj = next(each for each in spec["initContainers"] if each["name"] == SIDECAR)
    return sidecar
