"""Nodes that the hub itself has out of service."""

from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.manifests.placement import keep_off
from tests.core.values import node


def test_a_pod_that_is_kept_off_nodes_keeps_its_own_affinity():
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [each]}]} for each in "ab"]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": zones}}
    nodes = [node(name, labels={"zone": name[0]}) for name in ("a1", "a2", "b1", "b2", "c1")]
    for spec, left in [({"affinity": {"nodeAffinity": required}}, ["a2", "b2"]), ({}, ["a2", "b2", "c1"])]:
        keep_off({"spec": spec}, ["a1", "b1"])
        assert [each.name for each in nodes if Constraints.of(spec).selects(each)] == left
