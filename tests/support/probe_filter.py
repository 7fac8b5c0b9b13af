"""A stand-in for a network plugin that enforces policies between one hub's probe pods, and nowhere else."""

import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from devpod_spawner.core.manifests.network_probe import PAIR, PORTS, ROLE
from sandbox.process import run
from tests.helm.policies import Network, Pod


@contextmanager
def filter_between_probes(sandbox, hub, *, opens=True):
    """Drops the packets that the namespace's policies forbid. Unless it `opens`, it drops all: a dead network."""
    rules, done = set(), threading.Event()

    def change_to(wanted):
        for flag, changed in (("-I", wanted - rules), ("-D", rules - wanted)):
            for node, source, target, port in changed:
                network = f"--net={sandbox.embedded.process}/root/run/netns/{node}"
                rule = ("-s", source, "-d", target, "-p", "tcp", "--dport", str(port), "-j", "DROP")
                run("nsenter", network, "iptables", "-w", flag, "FORWARD", *rule)
        rules.clear()
        rules.update(wanted)

    def follow():
        try:
            while not done.wait(0.5):
                change_to(_forbidden(hub, opens))
        finally:
            change_to(set())

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        try:
            yield
        finally:
            done.set()
            following.result()


def _forbidden(hub, opens):
    objects = json.loads(hub.kubectl("get", "pods,networkpolicies", "--output=json"))["items"]
    network, pairs, nodes = Network(objects, hub.namespace), defaultdict(dict), {}
    for each in objects:
        labels = each["metadata"].get("labels", {})
        if ROLE in labels and (address := each["status"].get("podIP")):
            pairs[labels[PAIR]][labels[ROLE]] = Pod.of(each, address, hub.namespace)
            nodes[address] = each["spec"]["nodeName"]
    return {
        (nodes[caller.address], caller.address, listener.address, port)
        for caller, listener in (
            (pair["caller"], pair["listener"]) for pair in pairs.values() if len(pair) == 2
        )
        for port in PORTS
        if not (opens and network.open(caller, listener, port))
    }
