"""Our chart's policies, alone and together with the JupyterHub chart's. No traffic is sent."""

from dataclasses import dataclass
from functools import cache
from itertools import count, permutations, product

import pytest

from tests.helm import workloads
from tests.helm.charts import CHART, NAMESPACE, Z2JH_CHART, needs_z2jh, one, render, values_files
from tests.helm.policies import Host, Network, Pod

PORTS = (22, 80, 443, 2222, 2223, 6006, 8000, 8001, 8081, 8888, 29500)
VISITOR = Host("198.51.100.7")
INTERNET = [Host("203.0.113.9"), Host("2001:db8::9")]
PRIVATE = [Host(address) for address in ("10.1.2.3", "172.20.0.1", "192.168.0.1", "100.64.0.1", "fd12::1")]
METADATA = {
    "most clouds": "169.254.169.254",
    "GKE workload identity": "169.254.169.252",
    "EKS pod identity": "169.254.170.23",
    "AWS over IPv6": "fd00:ec2::254",
    "Google over IPv6": "fd20:ce::254",
    "Azure": "168.63.129.16",
    "Alibaba": "100.100.100.200",
}


@dataclass
class Site:
    network: Network
    hub: Pod
    proxy: Pod
    dev_pods: list
    jobs: list
    """Rank 0 of two jobs of one user, and of another's."""
    peers: list
    """Rank 1 and the collector of the first job."""
    files_pod: Pod
    stranger: Pod
    """Has the labels of our proxy, but in another namespace."""

    @property
    def workloads(self):
        return self.dev_pods + self.jobs

    @property
    def users(self):
        return [*self.workloads, self.files_pod]


def site_of(manifests, hub, proxy, pod_range="10.8.0"):
    addresses = (f"{pod_range}.{number}" for number in count(100))

    def pod(manifest, namespace=NAMESPACE):
        return Pod.of(manifest, next(addresses), namespace)

    owners = {"aaa111": "ada", "aaa222": "ada", "bbb111": "bob"}
    ranks, collectors, policies = zip(*(workloads.job(user, id) for id, user in owners.items()), strict=True)
    return Site(
        Network([*manifests, *policies], NAMESPACE),
        pod(hub),
        pod(proxy),
        [pod(workloads.dev_pod("ada")), pod(workloads.dev_pod("bob"))],
        [pod(rank) for rank in ranks],
        [pod(ranks[0]), pod(collectors[0])],
        pod(workloads.files_pod("ada")),
        pod(proxy, "another"),
    )


def our_chart(pod_range="10.8.0", **policy):
    hub, proxy = (
        {"metadata": {"labels": {"component": name}}, "spec": {"containers": []}} for name in ("hub", "proxy")
    )
    return site_of(render(CHART, values={"networkPolicy": policy}), hub, proxy, pod_range)


@cache
def both_charts(*overlays, pod_range="10.8.0"):
    manifests = render(CHART) + render(Z2JH_CHART, values_files(*overlays))
    hub, proxy = (one(manifests, "Deployment", name) for name in ("hub", "proxy"))
    return site_of(manifests, hub, proxy, pod_range)


@pytest.fixture(
    scope="module",
    params=[
        "ours",
        *(pytest.param(name, marks=needs_z2jh) for name in ("gke", "eks", "coreweave", "bare-metal")),
    ],
)
def site(request):
    return our_chart() if request.param == "ours" else both_charts(request.param)


def not_closed(site, source, target, ports=PORTS):
    return [port for port in ports if not site.network.closed(source, target, port)]


def test_the_connections_between_our_pods_are_open(site):
    pod = site.dev_pods[0]
    connections = {
        "Jupyter": (site.proxy, pod, 8888),
        "SSH": (site.proxy, pod, 2223),
        "the hub's probe": (site.hub, pod, 8888),
        "activity and notices": (site.hub, pod, 2223),
        "the API from a pod": (pod, site.hub, 8081),
        "SSH from a pod": (pod, site.proxy, 8000),
        "visitors": (VISITOR, site.proxy, 8000),
        "pages": (site.proxy, site.hub, 8081),
        "routes": (site.hub, site.proxy, 8001),
    }
    assert [name for name, connection in connections.items() if not site.network.open(*connection)] == []


def test_the_hub_reaches_kubernetes_github_and_its_database(site):
    for target, port in [
        (Host("10.0.0.1"), 443),
        (Host("10.0.0.1"), 6443),
        (INTERNET[0], 443),
        (PRIVATE[0], 5432),
    ]:
        assert site.network.open(site.hub, target, port)
    assert site.network.open(site.hub, Pod("10.8.0.9", "kube-system", {}), 6443)


def test_pods_and_jobs_reach_dns_and_the_internet(site):
    resolvers = [Pod("10.8.0.10", "kube-system", {"k8s-app": "kube-dns"}), Host("169.254.20.10")]
    for source in site.workloads:
        for resolver, protocol in product(resolvers, ("UDP", "TCP")):
            assert site.network.open(source, resolver, 53, protocol)
        for host, port in product(INTERNET, (22, 443)):
            assert site.network.open(source, host, port)


def test_pods_and_jobs_are_kept_from_one_another(site):
    for source, target in permutations(site.users, 2):
        assert not_closed(site, source, target, (53, *PORTS)) == []
        assert site.network.closed(source, target, 53, "UDP")


@pytest.mark.parametrize("make", [our_chart, pytest.param(both_charts, marks=needs_z2jh)])
def test_they_are_kept_apart_where_pods_have_public_addresses(make):
    site = make(pod_range="192.0.2")
    for source, target in permutations(site.users, 2):
        assert not_closed(site, source, target) == []


def test_pods_and_jobs_reach_no_metadata_service_and_no_private_address(site):
    for source, target in product(site.users, [*map(Host, METADATA.values()), *PRIVATE, site.stranger]):
        assert not_closed(site, source, target, (*PORTS, 988, 32526)) == [], target


def test_the_hub_and_the_proxy_reach_only_the_agent_of_a_job_or_files_pod_and_get_no_calls_back(site):
    for theirs, ours in product([*site.jobs, site.files_pod], (site.hub, site.proxy)):
        assert site.network.open(ours, theirs, 2223)
        assert not_closed(site, ours, theirs) == [2223]
        assert not_closed(site, theirs, ours) == []


def test_the_pods_of_one_job_reach_one_another_on_any_port(site):
    for (source, target), port in product(permutations([site.jobs[0], *site.peers], 2), (*PORTS, 43210)):
        assert site.network.open(source, target, port)
    for outsider, peer in product([*site.dev_pods, *site.jobs[1:]], site.peers):
        assert not_closed(site, outsider, peer) == not_closed(site, peer, outsider) == []


def test_a_files_pod_calls_nobody(site):
    assert not_closed(site, site.files_pod, INTERNET[0], (53, *PORTS)) == []


def test_a_pod_cannot_change_the_proxys_routes(site):
    assert not_closed(site, site.dev_pods[0], site.proxy) == [8000]


def test_nothing_else_reaches_pods_or_jobs(site):
    for source, target in product((VISITOR, PRIVATE[0], site.stranger), site.users):
        assert not_closed(site, source, target) == []
    assert not_closed(site, site.proxy, site.dev_pods[0]) == [2223, 8888]
    assert not_closed(site, site.hub, site.dev_pods[0]) == [2223, 8888]


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: our_chart(sshNodePort=True), id="ours"),
        pytest.param(lambda: both_charts("gke", "ssh-nodeport"), id="overlay", marks=needs_z2jh),
    ],
)
def test_node_ports_open_plain_ssh_and_no_more(make):
    site = make()
    ada, bob = site.dev_pods
    for source in (VISITOR, PRIVATE[0]):  # a node may put its own address in the client's place
        assert site.network.open(source, ada, 2222)
        assert not_closed(site, source, ada) == [2222]
        assert not_closed(site, source, site.jobs[0]) == []
    assert not_closed(site, bob, ada) == []


@needs_z2jh
def test_https_reaches_the_proxy():
    site = both_charts()
    assert site.network.open(VISITOR, site.proxy, 8443)
    assert site.network.open(site.dev_pods[0], site.proxy, 8443)


def test_the_operator_can_open_and_close_more():
    store = {"to": [{"ipBlock": {"cidr": "10.1.2.3/32"}}], "ports": [{"port": 443}]}
    site = our_chart(egress=[store], closedRanges=["203.0.113.0/24", "2001:db8::/32"])
    for source in site.workloads:
        assert not_closed(site, source, PRIVATE[0]) == [443]
        assert [not_closed(site, source, host) for host in INTERNET] == [[], []]
        assert site.network.open(source, VISITOR, 443)


def test_the_policies_can_be_left_out():
    manifests = render(CHART, values={"networkPolicy": {"enabled": False}})
    assert Network(manifests, NAMESPACE).policies == []
