"""Nodes that the hub itself has out of service."""

from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.manifests.placement import keep_off
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from tests.control.test_stale_cache import cluster  # noqa: F401
from tests.core.values import ADA, NOON, claim, node


def test_a_pod_that_is_kept_off_nodes_keeps_its_own_affinity():
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [each]}]} for each in "ab"]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": zones}}
    nodes = [node(name, labels={"zone": name[0]}) for name in ("a1", "a2", "b1", "b2", "c1")]
    for spec, left in [({"affinity": {"nodeAffinity": required}}, ["a2", "b2"]), ({}, ["a2", "b2", "c1"])]:
        keep_off({"spec": spec}, ["a1", "b1"])
        assert [each.name for each in nodes if Constraints.of(spec).selects(each)] == left


async def test_work_without_gpus_waits_only_if_its_disk_is_on_the_node_that_is_out(cluster):  # noqa: F811
    on_a = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]
    volume = {"claimRef": {"namespace": "hub"}, "nodeAffinity": {"required": {"nodeSelectorTerms": on_a}}}
    cluster.put("nodes", cluster.objects["nodes", "a"] | {"metadata": {"name": "b"}})
    cluster.put("persistentvolumeclaims", claim("local"))
    cluster.put("persistentvolumes", {"metadata": {"name": "pv-local"}, "spec": volume})
    await cluster.refresh()
    bad_nodes = cluster.services.bad_nodes

    def held(*claims):
        why = bad_nodes.why_held(QueueItem("j", "job", ADA.owner, None, ResourceRequest(claims=claims), NOON))
        return why and why.message

    await bad_nodes.take_out("a", "Bad disk.", "root")
    assert held("local") == "Its disk holds it to the node a, which was taken out of service: Bad disk."
    assert held() is None
    cluster.services.cluster.close_nodes("maintenance", dict.fromkeys("ab", "has maintenance"))
    nodes = cluster.services.cluster.capacity().nodes
    assert {each.name: each.is_out for each in nodes} == {"a": True, "b": False}
    await bad_nodes.put_back("a")
    assert held("local") is None
