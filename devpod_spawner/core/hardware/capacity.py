"""What the cluster's nodes and ResourceQuotas have, and how much is in use, at one moment."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import SIDECAR_REQUESTS, GpuType, build_catalog, daemon_requests
from devpod_spawner.core.hardware.gpu_labels import is_gpu_resource
from devpod_spawner.core.objects import Load, Node, Obj, Resources, amounts, name_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.units import describe_amount

_NOTHING: Resources = {}


@dataclass(frozen=True)
class Quota:
    """One line of a ResourceQuota."""

    name: str
    resource: str
    limit: int
    used: int

    @property
    def left(self) -> int:
        return max(0, self.limit - self.used)

    def refusal(self, need: int) -> Refusal:
        figures = (describe_amount(self.resource, value) for value in (need, self.used, self.limit))
        return quota_exceeded(self.name, self.resource, *figures)


def quota_exceeded(quota: str, resource: str, requested: str, used: str, limit: str) -> Refusal:
    return Refusal(
        "quota_exceeded",
        f"This needs {requested} of {resource}, but the quota {quota} allows {limit} in all and {used} "
        "is in use. Ask for less, try again when other work has ended, or ask your administrator to raise it.",
    )


def read_quotas(quota: Obj) -> list[Quota]:
    """The lines that bound a pod's requests. The API server judges scoped quotas and limits itself."""
    if quota.get("spec", {}).get("scopes") or quota.get("spec", {}).get("scopeSelector"):
        return []
    hard, used = (
        amounts({key.removeprefix("requests."): value for key, value in lines.items()})
        for lines in (quota.get("status", {}).get(part, {}) for part in ("hard", "used"))
    )
    return [Quota(name_of(quota), resource, limit, used[resource]) for resource, limit in hard.items()]


class Capacity:
    """The nodes, their loads and the GPU types. It never changes, so another thread may plan with it."""

    def __init__(
        self, settings: Settings, nodes: Iterable[Node], loads: Iterable[Load], quotas: Iterable[Quota] = ()
    ) -> None:
        self.quotas, self.loads = list(quotas), list(loads)
        self.node_using: dict[str, str] = {}
        """By claim: a node on which a pod has it."""
        self._used: dict[str, dict[str, int]] = {}
        self._mounts: dict[str, dict[str, int]] = {}
        """By claim: how many pods on each node have it."""
        self._survey(settings, nodes)
        self._count((), self.loads)

    def changed(
        self,
        settings: Settings,
        nodes: Iterable[Node] | None,
        loads: Iterable[Load],
        quotas: Iterable[Quota],
        *,
        gone: Sequence[Load],
        new: Sequence[Load],
    ) -> "Capacity":
        """A later capacity, at the cost of only the loads that are `gone` or `new`. `nodes` is None if unchanged."""
        later = copy.copy(self)
        later.quotas, later.loads = list(quotas), list(loads)
        later.node_using = self.node_using.copy()
        later._used, later._mounts = self._used.copy(), self._mounts.copy()
        if nodes is not None or any(load.daemon for load in (*gone, *new)):
            later._survey(settings, self.nodes if nodes is None else nodes)
        later._count(gone, new)
        return later

    def _survey(self, settings: Settings, nodes: Iterable[Node]) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.name)
        daemons = [load for load in self.loads if load.daemon]
        self.settings, self._daemons = settings, dict(daemon_requests(daemons))
        self.catalog = build_catalog(settings, self.nodes, daemons)
        advertised = {resource for node in self.nodes for resource in node.allocatable}
        self.gpu_resources = {
            *filter(is_gpu_resource, advertised),
            *(gpu.resource for gpu in self.catalog.values()),
        }
        self.kept_for_gpus = self._keep_for_gpus()
        """By GPU node: what pods of one GPU each would need to fill it. Work without GPUs gets none of that."""

    def _keep_for_gpus(self) -> dict[str, Resources]:
        kept: dict[str, dict[str, int]] = {}
        counted: set[tuple[str, str]] = set()
        # Of several types that share a node's GPUs, the one that brings most.
        for gpu in sorted(self.catalog.values(), key=lambda each: -each.per_gpu["memory"]):
            one = {"pods": 1} | {r: gpu.per_gpu[r] + ours for r, ours in SIDECAR_REQUESTS.items()}
            for node in gpu.equipped:
                if (node.name, gpu.resource) not in counted:
                    counted.add((node.name, gpu.resource))
                    gpus = min(self.most(node, r) // n for r, n in (one | {gpu.resource: 1}).items())
                    its = kept.setdefault(node.name, dict.fromkeys(one, 0))
                    for resource, each in one.items():
                        its[resource] += gpus * each
        return dict(kept)

    def _count(self, gone: Sequence[Load], new: Sequence[Load]) -> None:
        used: dict[str, dict[str, int]] = {}
        mounts: dict[str, dict[str, int]] = {}
        for sign, loads in ((-1, gone), (1, new)):
            for load in loads:
                if node := load.node:
                    amounts = _own_copy(used, self._used, node)
                    for resource, amount in load.requests.items():
                        amounts[resource] = amounts.get(resource, 0) + sign * amount
                    for claim in load.claims:
                        pods = _own_copy(mounts, self._mounts, claim)
                        if count := pods.pop(node, 0) + sign:
                            pods[node] = count
        self._used |= used
        self._mounts |= mounts
        for node in [node for node, amounts in used.items() if not any(amounts.values())]:
            del self._used[node]
        for claim, pods in mounts.items():
            if pods:
                self.node_using[claim] = next(reversed(pods))
            else:
                del self._mounts[claim], self.node_using[claim]
        self._by_node: dict[str | None, list[Load]] | None = None

    def loads_on(self, node: str | None) -> Sequence[Load]:
        """The loads on a node, or with None, those that wait for a pool to grow."""
        if self._by_node is None:
            by_node = defaultdict(list)
            for load in self.loads:
                by_node[load.node].append(load)
            self._by_node = by_node
        return self._by_node.get(node, ())

    def used_on(self, node: Node) -> Resources:
        """What a node's pods take. It is the same object in a `changed` capacity, unless they have changed."""
        return self._used.get(node.name, _NOTHING)

    def most(self, node: Node, resource: str) -> int:
        """The most of a resource that one pod could have on a node, which is what its DaemonSets leave."""
        daemons = self._daemons.get(node.name, _NOTHING)
        return max(0, node.allocatable.get(resource, 0) - daemons.get(resource, 0))

    def most_without_gpus(self, node: Node, resource: str) -> int:
        kept = self.kept_for_gpus.get(node.name, _NOTHING)
        return max(0, self.most(node, resource) - kept.get(resource, 0))

    def free(self, node: Node, resource: str) -> int:
        return max(0, node.allocatable.get(resource, 0) - self.used_on(node).get(resource, 0))

    def obtainable(self, gpu: GpuType, node: Node) -> int:
        """How many of a node's GPUs are idle, and have their CPU, their memory and a pod slot beside them."""
        if not self.free(node, "pods"):
            return 0
        return min(
            max(0, self.free(node, resource) - SIDECAR_REQUESTS.get(resource, 0)) // each
            for resource, each in gpu.per_gpu.items()
            if each
        )

    def free_gpus(self, gpu: GpuType, on_nodes: Iterable[int]) -> int:
        """The count that users, admins and the metrics all get, from what is `obtainable` on each usable node."""
        by_quota = (q.left // gpu.per_gpu[q.resource] for q in self.quotas if gpu.per_gpu.get(q.resource))
        return min([sum(on_nodes), *by_quota])


def _own_copy(
    copies: dict[str, dict[str, int]], shared: Mapping[str, dict[str, int]], key: str
) -> dict[str, int]:
    if key not in copies:
        copies[key] = dict(shared.get(key, ()))
    return copies[key]
