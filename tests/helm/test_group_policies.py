"""The policy that the hub adds for a multi-node dev pod, together with the chart's."""

from itertools import count, permutations, product

from devpod_spawner.core.manifests import multi_node
from tests.helm import workloads
from tests.helm.charts import CHART, NAMESPACE, one, render
from tests.helm.policies import Host, Network, Pod

PORTS = (22, 2222, 2223, 2224, 8888, 29500, 43210)


def group_of(user, name):
    group = multi_node.MultiNodePod(name, 3, NAMESPACE, workloads.dev_pod(user), workloads._workload(user))
    head = multi_node.head_manifest(group)
    shared = multi_node.shared_manifests(group, head, multi_node.PeerKeys("", "", ""))
    return [head, *multi_node.peer_manifests(group, head)], one(shared, "NetworkPolicy")


def test_a_pods_nodes_reach_one_another_on_any_port_and_nobody_else_gains_a_way_in():
    addresses = (f"10.8.0.{number}" for number in count(100))

    def placed(*manifests):
        return [Pod.of(each, next(addresses), NAMESPACE) for each in manifests]

    groups, policies = zip(
        group_of("ada", "one"), group_of("ada", "two"), group_of("bob", "three"), strict=True
    )
    rank, _, jobs_policy = workloads.job("ada", "aaa111")
    network = Network([*render(CHART), *policies, jobs_policy], NAMESPACE)
    ours, others = placed(*groups[0]), placed(*groups[1], *groups[2], workloads.dev_pod("ada"), rank)
    hub, proxy = (Pod(next(addresses), NAMESPACE, {"component": name}) for name in ("hub", "proxy"))

    for (source, target), port in product(permutations(ours, 2), PORTS):
        assert network.open(source, target, port)
    for node, other, port in product(ours, [*others, Host("10.1.2.3")], PORTS):
        assert network.closed(other, node, port)
        assert network.closed(node, other, port)
    for node, caller in product(ours, (hub, proxy)):
        assert network.open(caller, node, 2223)
        assert network.closed(caller, node, 2224)
    assert all(network.open(node, hub, 8081) for node in ours)
