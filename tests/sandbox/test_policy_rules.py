"""The stand-in's rules on real packets, between throwaway network namespaces, against the tests' own evaluator."""

import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import permutations, product
from pathlib import Path

import pytest

from sandbox.cluster.network import HOST_ADDRESS, enable_forwarding
from sandbox.cluster.policies import FAULT_LABEL, nftables
from sandbox.cluster.policies.rules import Network, Pod
from sandbox.host import apt, linux
from sandbox.host.tools import HOST_PACKAGES
from sandbox.process import run
from tests.helm import policies as evaluator
from tests.support import wait_until

pytestmark = pytest.mark.root

NEW_NETWORK = 0x40000000
PORTS = (80, 81, 82, 8081)
HUB_PORT = 82
PODS = [
    Pod("lab", {"app": "web"}, {("http", "TCP"): 80}, {"hub": HUB_PORT}, "10.78.1.2", "node1"),
    Pod("lab", {"app": "db", "tier": "back"}, {("http", "TCP"): 81}, {}, "10.78.1.3", "node1"),
    Pod("lab", {"app": "db"}, {}, {}, "10.78.2.2", "node2"),
    Pod("other", {"app": "db"}, {}, {}, "10.78.2.3", "node2"),
]
WEB, OUTSIDE = PODS[0].address, "10.77.5.5"
ADDRESSES = [*(pod.address for pod in PODS), OUTSIDE]
DB = {"podSelector": {"matchLabels": {"app": "db"}}}
OTHER = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other"}}}
BLOCK = {"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.78.2.0/24", "10.78.2.2/32"]}}


def expression(key, operator, *values):
    return {"podSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}}


# Each is the rules of one policy, as (peers, ports).
RULES = {
    "none": [],
    "all": [([], [])],
    "pods of this namespace": [([DB], [{"port": 80}])],
    "a namespace or pods": [([OTHER, expression("tier", "Exists")], [])],
    "pods in any namespace": [([DB | {"namespaceSelector": {}}], [{"port": 80, "endPort": 81}])],
    "expressions": [
        ([expression("tier", "NotIn", "back")], [{"port": 80}]),
        ([expression("app", "In", "web", "x")], [{"port": 81}]),
        ([expression("tier", "DoesNotExist")], [{"port": 82}]),
    ],
    "blocks": [([BLOCK, {"ipBlock": {"cidr": "::/0"}}], [{"protocol": "TCP"}])],
    "a named port": [([], [{"port": "http"}]), ([DB], [{"port": "http", "protocol": "UDP"}])],
    "other protocols": [([], [{"port": 80, "protocol": "UDP"}, {"port": 81, "protocol": "SCTP"}])],
}


def policy(direction, rules, selector=None):
    side = "from" if direction == "Ingress" else "to"
    listed = [{side: peers, "ports": ports} for peers, ports in rules]
    return {"podSelector": selector or {}, "policyTypes": [direction], direction.lower(): listed}


class Wiring:
    """Two nodes that route for their pods. The second also routes for what is outside."""

    def __init__(self, stack):
        self._stack = stack
        self.nodes = {name: self._new_namespace() for name in ("node1", "node2")}
        first, second = self.nodes.values()
        self._link(first, "uplink", second, "node1")
        self._ip(
            first, "addr add 10.77.0.11/32 dev uplink", "route add default via 10.77.0.12 dev uplink onlink"
        )
        self._ip(second, "route add 10.78.1.0/24 via 10.77.0.11 dev node1 onlink")
        self._ip(second, "addr add 10.77.0.12/32 dev node1", "route add 10.77.0.11 dev node1")
        self._ip(first, "route add 10.77.0.12 dev uplink")
        self._ends = {}
        for number, address in enumerate((*ADDRESSES, HOST_ADDRESS)):
            node, gateway = (
                (first, "10.77.0.11") if address.startswith("10.78.1.") else (second, "10.77.0.12")
            )
            self._ends[address] = end = self._new_namespace()
            self._link(node, f"end{number}", end, "eth0")
            self._ip(node, f"route add {address} dev end{number}")
            self._ip(
                end, f"addr add {address}/32 dev eth0", f"route add default via {gateway} dev eth0 onlink"
            )
            with linux.visit_network(end):
                for port in PORTS:
                    stack.enter_context(socket.create_server(("", port), backlog=4096))

    def _new_namespace(self):
        def in_a_thread_that_ends():
            linux.unshare(NEW_NETWORK)
            enable_forwarding()
            run("ip", "link", "set", "lo", "up")
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        with ThreadPoolExecutor(1) as thread:
            descriptor = thread.submit(in_a_thread_that_ends).result()
        self._stack.callback(os.close, descriptor)
        return Path(f"/proc/{os.getpid()}/fd/{descriptor}")

    def _link(self, one, its_name, other, others_name):
        self._ip(one, f"link add {its_name} up type veth peer name {others_name} netns {other}")
        self._ip(other, f"link set {others_name} up")

    def _ip(self, namespace, *commands):
        with linux.visit_network(namespace):
            run("ip", "-batch", "-", input="".join(f"{command}\n" for command in commands))

    def enforce(self, specs, **labels):
        namespaces = {name: {"kubernetes.io/metadata.name": name} | labels for name in ("lab", "other")}
        for name, namespace in self.nodes.items():
            nftables.load(Network(PODS, {"lab": specs}, namespaces).ruleset(name), namespace)

    def check(self, tried, expected):
        """Those that must fail are sent first, so they have had their chance once the others are open."""
        with ExitStack() as stack:
            attempts = {}
            for source, target, port in sorted(tried, key=expected.__contains__):
                with linux.visit_network(self._ends[source]):
                    attempt = stack.enter_context(socket.socket())
                attempt.setblocking(False)
                attempt.connect_ex((target, port))
                attempts[attempt] = (source, target, port)

            def answered():
                return {attempts[each] for each in select.select([], attempts, [], 0)[1]}

            wait_until(lambda: answered() >= expected, 10, "the allowed connections")
            assert answered() == expected
            assert not any(each.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) for each in attempts)


@pytest.fixture(scope="module")
def wiring():
    apt.ensure_installed(HOST_PACKAGES)
    with ExitStack() as stack:
        yield Wiring(stack)


EVERY_CONNECTION = {(*pair, port) for pair, port in product(permutations(ADDRESSES, 2), PORTS)}


@pytest.mark.parametrize("direction", ["Ingress", "Egress"])
@pytest.mark.parametrize("rules", RULES.values(), ids=RULES)
def test_packets_pass_as_the_api_specifies(wiring, direction, rules):
    specs = [policy(direction, rules), policy(direction, [([], [{"port": 8081}])], DB["podSelector"])]
    wiring.enforce(specs)
    network = evaluator.Network([{"kind": "NetworkPolicy", "spec": spec} for spec in specs], "lab")
    ends = {OUTSIDE: evaluator.Host(OUTSIDE)} | {
        pod.address: evaluator.Pod(
            pod.address, pod.namespace, pod.labels, {n: p for (n, _), p in pod.named_ports.items()}
        )
        for pod in PODS
    }
    allowed = [(a, b, port) for a, b, port in EVERY_CONNECTION if not network.closed(ends[a], ends[b], port)]
    wiring.check(EVERY_CONNECTION, set(allowed))


def test_the_host_passes_for_the_hub_at_the_port_that_pods_are_told(wiring):
    hub = [{"podSelector": {"matchLabels": {"component": "hub"}}}]
    wiring.enforce([policy("Ingress", [(hub, [{"port": 80}])]), policy("Egress", [(hub, [{"port": 8081}])])])
    tried = {(*pair, port) for pair, port in product(permutations((WEB, HOST_ADDRESS, OUTSIDE), 2), PORTS)}
    expected = {(HOST_ADDRESS, WEB, 80), (WEB, HOST_ADDRESS, HUB_PORT)}
    wiring.check({each for each in tried if WEB in each}, expected)


def test_a_namespace_can_have_a_plugin_that_ignores_policies_or_opens_nothing(wiring):
    tried = {each for each in EVERY_CONNECTION if each[1] == WEB}
    wiring.enforce([policy("Ingress", [([], [])])], **{FAULT_LABEL: "closed"})
    wiring.check(tried | {(WEB, OUTSIDE, 80)}, {(WEB, OUTSIDE, 80)})
    wiring.enforce([policy("Ingress", [])], **{FAULT_LABEL: "ignored"})
    wiring.check(tried, tried)
