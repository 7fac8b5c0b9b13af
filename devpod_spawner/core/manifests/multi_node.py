"""A dev pod of several nodes: its pods, and the Secret, NetworkPolicy and Service that let them meet."""

import copy
from dataclasses import dataclass, field

from devpod_spawner.core import names
from devpod_spawner.core.containers import SIDECAR, with_sidecar_first
from devpod_spawner.core.hardware.node_selection import Pin
from devpod_spawner.core.launchers.training import plain
from devpod_spawner.core.manifests.hardware import join_fabric
from devpod_spawner.core.manifests.jobs.template import SERVER_ONLY_FIELDS
from devpod_spawner.core.manifests.library_variables import keep_compiler_caches_local
from devpod_spawner.core.manifests.parts import from_field, owner_reference, set_env
from devpod_spawner.core.manifests.placement import pinned
from devpod_spawner.core.manifests.ranks import Ranks
from devpod_spawner.core.manifests.sidecar import under_agent
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, container_named, labels_of, name_of

GATE = {"name": "devpod-spawner.io/whole-group"}
"""Keeps each pod from its node until all the other objects exist."""

_SECRET_MOUNT = {"name": "devpod-group", "mountPath": "/etc/devpod/group", "readOnly": True}


@dataclass(frozen=True)
class PeerKeys:
    """The SSH keys with which the nodes of one dev pod reach one another."""

    private: str = field(repr=False)
    public: str
    host: str
    """The public half of the owner's host key."""


@dataclass(frozen=True)
class MultiNodePod:
    """One start of a dev pod on several nodes, with all that its manifests are built from."""

    name: str
    """New for each start, so that no rank meets a stale peer."""
    size: int
    namespace: str
    single: Obj
    """The dev pod as it would be on one node."""
    workload: Workload
    place: Pin = field(default_factory=Pin)

    @property
    def ranks(self) -> Ranks:
        gpu, host = self.workload.gpu, names.rank_host("{rank}")
        count, gpu_type = (gpu.count, gpu.type.name) if gpu else (0, None)
        return Ranks(self.name, names.PEERS, host, self.size, count, gpu_type, self.workload.vendor)


def head_manifest(multi_node: MultiNodePod) -> Obj:
    return with_sidecar_first(_member(multi_node, 0))


def peer_manifests(multi_node: MultiNodePod, head: Obj) -> list[Obj]:
    return [with_sidecar_first(_peer(multi_node, rank, head)) for rank in range(1, multi_node.size)]


def shared_manifests(multi_node: MultiNodePod, head: Obj, keys: PeerKeys) -> list[Obj]:
    labels = {**names.MANAGED_BY, names.OWNER: labels_of(head)[names.OWNER], names.PEERS: multi_node.name}
    metadata = {"name": multi_node.name, "labels": labels, **owner_reference("Pod", head)}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "immutable": True,
        "stringData": {"key": keys.private, "authorized_keys": keys.public, "host_key.pub": keys.host},
    }
    return [copy.deepcopy(each) for each in (secret, *multi_node.ranks.network(metadata))]


def without_gate(pod: Obj) -> Obj:
    """The patch that lets a pod go to its node. An operator's own gates stay."""
    others = [gate for gate in pod["spec"].get("schedulingGates", []) if gate != GATE]
    return {"metadata": {"uid": pod["metadata"]["uid"]}, "spec": {"schedulingGates": others or None}}


def _member(multi_node: MultiNodePod, rank: int) -> Obj:
    place = multi_node.place
    node = place.nodes[rank] if len(place.nodes) == multi_node.size else None
    pod = pinned(multi_node.single, node, tolerations=place.tolerations, node_selector=place.node_selector)
    join_fabric(pod, multi_node.workload, multi_node.size)
    multi_node.ranks.place(pod)
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["labels"] |= {names.PEERS: multi_node.name, names.RANK: str(rank)}
    metadata["annotations"][names.NODE_COUNT] = str(multi_node.size)

    spec["hostname"] = names.rank_host(rank)
    # mpirun and NCCL pass a node's short name around.
    domain = f"{multi_node.name}.{multi_node.namespace}.svc.{multi_node.workload.settings.multi_node.cluster_domain}"
    spec.setdefault("dnsConfig", {}).setdefault("searches", []).insert(0, domain)
    spec.setdefault("schedulingGates", []).append(dict(GATE))

    spec["volumes"].append({"name": _SECRET_MOUNT["name"], "secret": {"secretName": multi_node.name}})
    for container in (spec["containers"][0], container_named(spec, SIDECAR)):
        container["volumeMounts"].append(dict(_SECRET_MOUNT))
    _describe_rank(spec, multi_node.ranks, rank)
    keep_compiler_caches_local(spec["containers"][0])
    return pod


def _describe_rank(spec: Obj, ranks: Ranks, rank: int) -> None:
    """Set the variables of a job's rank under the launcher `plain`, so that a bare `torchrun` finds its peers."""
    main, group = spec["containers"][0], ranks.group(node_rank=str(rank))
    more = {"PDSH_RCMD_TYPE": "ssh", **plain(group, []).env}
    defaults = ranks.defaults(main, spec.get("terminationGracePeriodSeconds", 30), more)
    set_env(main, defaults | ranks.variables() | {"NODE_RANK": str(rank), "DEVPOD_HOSTFILE": group.hostfile})
    main["env"].insert(0, from_field("DEVPOD_POD_IP", "status.podIP"))


def _peer(multi_node: MultiNodePod, rank: int, head: Obj) -> Obj:
    """The head's twin, but with no Jupyter and no NodePort."""
    pod = _member(multi_node, rank)
    metadata, main = pod["metadata"], pod["spec"]["containers"][0]
    metadata |= {"name": names.peer_pod(multi_node.name, rank), **owner_reference("Pod", head)}
    metadata["labels"][names.HEAD] = head["metadata"].get("uid", "")
    metadata["annotations"][names.HEAD_NAME] = name_of(head)
    del metadata["labels"][names.POD]
    metadata["annotations"].pop(names.NODE_PORT, None)
    set_env(container_named(pod["spec"], SIDECAR), {"DEVPOD_SSH_BIND": "127.0.0.1"})
    for key in set(SERVER_ONLY_FIELDS) - {"lifecycle"}:  # an operator's hook may be what sets the node up
        main.pop(key, None)
    main["args"] = under_agent("launch", ["sleep", "infinity"])
    return pod
