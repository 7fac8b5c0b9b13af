"""Turns NetworkPolicies into the nftables rules of one node."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import Any, Self
from urllib.parse import urlsplit

from sandbox.cluster.network import HOST_ADDRESS
from sandbox.cluster.policies import FAULT_LABEL

Obj = Mapping[str, Any]
Labels = Mapping[str, str]

_TABLE = "table ip network_policies"
# The hub and the proxy are processes at the host's address, and pass for pods of these components in every
# namespace. Each has its port in a real install, and the variable that tells pods where it listens here.
_HOST_COMPONENTS = {"hub": (8081, "JUPYTERHUB_API_URL"), "proxy": (8000, "JUPYTERHUB_PUBLIC_HUB_URL")}


@dataclass(frozen=True)
class Pod:
    """What policies go by in a pod. Its address and node are known once it has joined the network."""

    namespace: str
    labels: Labels
    named_ports: Mapping[tuple[str, str], int] = field(default_factory=dict)
    host_ports: Mapping[str, int] = field(default_factory=dict)
    """Where it is told to find the hub and the proxy, if at the host's address."""
    address: str = ""
    node: str = ""

    @classmethod
    def read(cls, pod: Obj) -> Self:
        containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", [])]
        named = {
            (port["name"], port.get("protocol", "TCP")): port["containerPort"]
            for container in containers
            for port in container.get("ports", [])
            if "name" in port
        }
        urls = {each["name"]: each.get("value", "") for c in containers for each in c.get("env", [])}
        host_ports = {
            component: port
            for component, (_, variable) in _HOST_COMPONENTS.items()
            if (port := _port_at_the_host(urls.get(variable, "")))
        }
        return cls(pod["metadata"]["namespace"], pod["metadata"].get("labels", {}), named, host_ports)


@dataclass(frozen=True)
class Network:
    """The pods that have an address, and by namespace the policies' specs and its own labels."""

    pods: Sequence[Pod]
    policies: Mapping[str, Sequence[Obj]]
    namespaces: Mapping[str, Labels]

    def ruleset(self, node: str) -> str:
        """The node's rules, which replace the last ones in a single transaction.

        It filters only what the node forwards, since Kubernetes always lets a pod and its own node talk.
        By then a Service's address has become a pod's.
        """
        jumps, chains = ["ct state established,related accept"], []
        for pod in self.pods:
            for direction, side in (("Egress", "saddr"), ("Ingress", "daddr")):
                if pod.node == node and (allowed := self._allowed(pod, direction)) is not None:
                    name = f"{direction.lower()}_{pod.address.replace('.', '_')}"
                    jumps.append(f"ip {side} {pod.address} jump {name}")
                    itself = f"ip saddr {pod.address} ip daddr {pod.address}"
                    chains.append(
                        _chain(name, [*(f"{match} return" for match in (itself, *allowed)), "drop"])
                    )
        forward = _chain("forward", ["type filter hook forward priority 10;", *jumps])
        return "\n".join((_TABLE, f"delete {_TABLE}", f"{_TABLE} {{", *chains, forward, "}\n"))

    def _allowed(self, pod: Pod, direction: str) -> list[str] | None:
        """A match for each kind of connection that is allowed, or None where no policy isolates the pod."""
        fault = self.namespaces.get(pod.namespace, {}).get(FAULT_LABEL)
        policies = [
            policy
            for policy in self.policies.get(pod.namespace, ())
            if direction in policy["policyTypes"] and selects(policy["podSelector"], pod.labels)
        ]
        if not policies or fault == "ignored":
            return None
        rules = [] if fault == "closed" else [r for each in policies for r in each.get(direction.lower(), [])]
        matches = self._into if direction == "Ingress" else self._out_of
        return [match for rule in rules for match in matches(pod, rule)]

    def _into(self, pod: Pod, rule: Obj) -> Iterator[str]:
        for peer in rule.get("from") or [_ANYWHERE]:
            hosts = [HOST_ADDRESS] if self._host_components(peer, pod.namespace) else []
            for source in self._addresses("saddr", peer, pod.namespace, hosts):
                yield from (f"{source} {ports}" for ports in _ports(rule, pod))

    def _out_of(self, pod: Pod, rule: Obj) -> Iterator[str]:
        for peer in rule.get("to") or [_ANYWHERE]:
            for target in self._addresses("daddr", peer, pod.namespace, []):
                yield from (f"{target} {ports}" for ports in _ports(rule, None))
            # A name means another number at each pod.
            if named := [port for port in rule.get("ports", []) if isinstance(port.get("port"), str)]:
                for other in self._pods_among(peer, pod.namespace):
                    yield from (
                        f"ip daddr {other.address} {ports}" for ports in _ports({"ports": named}, other)
                    )
            for component in self._host_components(peer, pod.namespace):
                if _opens_tcp_port(rule, _HOST_COMPONENTS[component][0]):
                    told = {
                        each.host_ports.get(component)
                        for each in self.pods
                        if each.namespace == pod.namespace
                    }
                    yield from (
                        f"ip daddr {HOST_ADDRESS} tcp dport {port}" for port in sorted(filter(None, told))
                    )

    def _addresses(self, side: str, peer: Obj, namespace: str, more: Sequence[str]) -> list[str]:
        if block := peer.get("ipBlock"):
            whole, *excepted = (
                ip_network(cidr, strict=False) for cidr in (block["cidr"], *block.get("except", []))
            )
            match = " ".join((f"ip {side} {whole}", *(f"ip {side} != {each}" for each in excepted)))
            return [match] if whole.version == 4 else []
        addresses = [*(pod.address for pod in self._pods_among(peer, namespace)), *more]
        return [f"ip {side} {address}" for address in addresses]

    def _pods_among(self, peer: Obj, namespace: str) -> list[Pod]:
        if block := peer.get("ipBlock"):
            return [pod for pod in self.pods if _is_in_block(pod.address, block)]
        return [pod for pod in self.pods if self._is_peer(peer, namespace, pod)]

    def _host_components(self, peer: Obj, namespace: str) -> list[str]:
        as_pods = {} if "ipBlock" in peer else {c: Pod(namespace, {"component": c}) for c in _HOST_COMPONENTS}
        return [component for component, pod in as_pods.items() if self._is_peer(peer, namespace, pod)]

    def _is_peer(self, peer: Obj, namespace: str, pod: Pod) -> bool:
        if "namespaceSelector" in peer:
            is_near = selects(peer["namespaceSelector"], self.namespaces.get(pod.namespace, {}))
        else:
            is_near = pod.namespace == namespace
        return is_near and selects(peer.get("podSelector", {}), pod.labels)


_ANYWHERE = {"ipBlock": {"cidr": "0.0.0.0/0"}}


def selects(selector: Obj, labels: Labels) -> bool:
    """Whether a label selector matches. An empty one matches everything."""

    def holds(expression: Obj) -> bool:
        value = labels.get(expression["key"])
        is_listed = value in expression.get("values", [])
        by_operator = {"Exists": value is not None, "DoesNotExist": value is None, "In": is_listed}
        return by_operator.get(expression["operator"], not is_listed)

    expressions = selector.get("matchExpressions", [])
    return selector.get("matchLabels", {}).items() <= labels.items() and all(map(holds, expressions))


def _ports(rule: Obj, target: Pod | None) -> Iterator[str]:
    """A match for each of the rule's ports. A named one needs a `target` that has it."""
    if not rule.get("ports"):
        yield ""
    for entry in rule.get("ports", []):
        protocol, port = entry.get("protocol", "TCP"), entry.get("port")
        if port is None:
            yield f"meta l4proto {_PROTOCOLS[protocol]}"
            continue
        first = (
            (target.named_ports.get((port, protocol)) if target else None) if isinstance(port, str) else port
        )
        if first:
            last = entry.get("endPort", first)
            yield f"{protocol.lower()} dport {first}{f'-{last}' if last != first else ''}"


# By number, since their names come from a file that a small system lacks.
_PROTOCOLS = {"TCP": 6, "UDP": 17, "SCTP": 132}


def _opens_tcp_port(rule: Obj, port: int) -> bool:
    return not rule.get("ports") or any(
        isinstance(first := each.get("port", port), int) and first <= port <= each.get("endPort", first)
        for each in rule["ports"]
        if each.get("protocol", "TCP") == "TCP"
    )


def _is_in_block(address: str, block: Obj) -> bool:
    inside, *excepted = (
        ip_address(address) in ip_network(cidr, strict=False)
        for cidr in (block["cidr"], *block.get("except", []))
    )
    return inside and not any(excepted)


def _port_at_the_host(url: str) -> int | None:
    return urlsplit(url).port if url.startswith(f"http://{HOST_ADDRESS}:") else None


def _chain(name: str, lines: Sequence[str]) -> str:
    return "\n".join((f"chain {name} {{", *lines, "}"))
