"""Simulated GPUs for a cluster that has none: a count on each node, which the scheduler hands out."""

import json
from collections.abc import Sequence
from typing import Any

from devpod_spawner.core.hardware.gpu_labels import is_gpu_resource
from sandbox.cluster.gpus import LABELS, PER_NODE, RESOURCE
from sandbox.kubectl import Kubectl

Node = dict[str, Any]
# On the node itself, so that it can be undone after this machine's state is lost.
_RECORD = "sandbox.devpod-spawner.io/simulated-gpus"


def has_gpus(nodes: Sequence[Node], namespace: str) -> bool:
    """Whether the cluster has GPUs besides those that this demo simulates."""
    return any(
        is_gpu_resource(resource) and count != "0"
        for node in nodes
        if _record(node).get("namespace") != namespace
        for resource, count in node["status"].get("capacity", {}).items()
    )


def simulate(kubectl: Kubectl, nodes: Sequence[Node], namespace: str) -> None:
    for node in nodes:
        missing = {
            key: value for key, value in LABELS.items() if key not in node["metadata"].get("labels", {})
        }
        record = {"namespace": namespace, "labels": sorted({*missing, *_record(node).get("labels", [])})}
        _patch(kubectl, node, {"metadata": {"labels": missing, "annotations": {_RECORD: json.dumps(record)}}})
        _advertise(kubectl, node, str(PER_NODE))


def undo(kubectl: Kubectl, nodes: Sequence[Node], namespace: str) -> None:
    for node in nodes:
        record = _record(node)
        if record.get("namespace") == namespace:
            _advertise(kubectl, node, None)
            labels = dict.fromkeys(record["labels"])
            _patch(kubectl, node, {"metadata": {"labels": labels, "annotations": {_RECORD: None}}})


def _record(node: Node) -> Any:
    return json.loads(node["metadata"].get("annotations", {}).get(_RECORD, "{}"))


def _advertise(kubectl: Kubectl, node: Node, count: str | None) -> None:
    status = {"capacity": {RESOURCE: count}, "allocatable": {RESOURCE: count}}
    _patch(kubectl, node, {"status": status}, "--subresource=status")


def _patch(kubectl: Kubectl, node: Node, change: Node, *options: str) -> None:
    kubectl(
        "patch", "node", node["metadata"]["name"], "--type=merge", f"--patch={json.dumps(change)}", *options
    )
