"""The sandbox's private network: a bridge, a namespace for each node, and no way out."""

from dataclasses import dataclass
from pathlib import Path

from sandbox.process import run

# The bridge. The control plane, DNS, the hub and its proxy answer pods here.
HOST_ADDRESS = "10.77.0.1"
POD_RANGE = "10.78.0.0/16"
SERVICE_RANGE = "10.96.0.0/16"


@dataclass(frozen=True)
class Node:
    """A node's name and place in the network."""

    name: str
    address: str
    pod_range: str
    zone: str

    @property
    def network(self) -> Path:
        return Path("/run/netns", self.name)


NODES = (
    Node("node1", "10.77.0.11", "10.78.1.0/24", "zone-a"),
    Node("node2", "10.77.0.12", "10.78.2.0/24", "zone-b"),
)
# Those that the autoscaler may add.
POOL = (
    Node("node3", "10.77.0.13", "10.78.3.0/24", "zone-a"),
    Node("node4", "10.77.0.14", "10.78.4.0/24", "zone-a"),
)
POOL_LABELS = {"sandbox.devpod-spawner.io/pool": "on-demand"}


def set_up() -> None:
    """Make the bridge and connect the nodes. Call it in new network and mount namespaces."""
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    _use_cluster_dns()
    _ip(
        "link set lo up", "link add br0 type bridge", f"addr add {HOST_ADDRESS}/24 dev br0", "link set br0 up"
    )
    enable_forwarding()
    for node in NODES:
        connect(node)
    _ip(f"route add {SERVICE_RANGE} via {NODES[0].address}")


def connect(node: Node) -> None:
    """Make the node's network namespace, and plug it into the bridge."""
    _ip(
        f"netns add {node.name}",
        f"link add {node.name} type veth peer name eth0 netns {node.name}",
        f"link set {node.name} master br0 up",
        f"route add {node.pod_range} via {node.address}",
    )
    _ip(
        *("link set lo up", "link set eth0 up", f"addr add {node.address}/24 dev eth0"),
        f"route add default via {HOST_ADDRESS}",
        options=("-netns", node.name),
    )


def enable_forwarding() -> None:
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _ip(*commands: str, options: tuple[str, ...] = ()) -> None:
    run("ip", *options, "-batch", "-", input="".join(f"{command}\n" for command in commands))


def _use_cluster_dns() -> None:
    ours = Path("/run/resolv.conf")
    ours.write_text(f"nameserver {HOST_ADDRESS}\n")
    target = Path("/etc/resolv.conf").resolve()
    if target.is_relative_to("/run"):  # systemd-resolved's link, which now points into our own /run
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    run("mount", "--bind", ours, target)
