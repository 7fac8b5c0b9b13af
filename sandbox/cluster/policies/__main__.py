"""Follows pods, policies and namespaces, and keeps every node's rules in step with them."""

import json
import logging
import os
import socketserver
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from kubernetes import client, config

from sandbox.cluster.policies import ADDRESS, nftables
from sandbox.cluster.policies.rules import Network, Obj, Pod

log = logging.getLogger("policies")

# The sandbox has a /run of its own, so these are its nodes and nothing else.
_NODES = Path("/run/netns")
_TIMEOUT_FOR_A_POD_SECONDS = 30


class Enforcer:
    """Keeps every node's rules up to date.

    Pods' addresses come from the CNI plugin, since Kubernetes shows them only after their containers start.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._known: dict[str, dict[str, Any]] = {}
        """By kind and uid, what matters of each object."""
        self._attached: dict[str, tuple[str, Pod]] = {}
        """By the runtime's id, the uid of each pod on the network and the last that was known of it."""
        self._loaded: dict[str, str] = {}

    def follow(self, kind: str, request: Callable[..., Any], reduce: Callable[[Obj], object]) -> None:
        """Watch one kind of object, and apply its changes. While the API server is down, the last rules stay."""
        while True:
            try:
                listing = json.loads(request(_preload_content=False).data)
                self._note(
                    kind, known := {each["metadata"]["uid"]: reduce(each) for each in listing["items"]}
                )
                version = listing["metadata"]["resourceVersion"]
                for line in request(watch=True, resource_version=version, _preload_content=False):
                    event = json.loads(line)
                    uid, known = event["object"]["metadata"]["uid"], dict(known)
                    if event["type"] == "DELETED":
                        known.pop(uid, None)
                    else:
                        known[uid] = reduce(event["object"])
                    self._note(kind, known)
            except Exception as error:
                log.warning("Watching %s again after: %r", kind, error)
                time.sleep(0.5)

    def attach(self, runtime_id: str, uid: str, address: str, node: str) -> None:
        """Add a new pod's address, and return once every node's rules know it."""
        with self._changed:
            if not self._changed.wait_for(
                lambda: len(self._known) == 3 and uid in self._known["pods"], _TIMEOUT_FOR_A_POD_SECONDS
            ):
                raise LookupError(f"Kubernetes has not shown the pod {uid}")
            # A node that was taken away has not detached its pods, and comes back with no rules.
            self._attached = {key: each for key, each in self._attached.items() if each[1].address != address}
            self._loaded.pop(node, None)
            self._attached[runtime_id] = uid, replace(self._known["pods"][uid], address=address, node=node)
            self._enforce()

    def detach(self, runtime_id: str) -> None:
        with self._changed:
            if self._attached.pop(runtime_id, None):
                self._enforce()

    def _note(self, kind: str, objects: dict[str, Any]) -> None:
        with self._changed:
            if objects != self._known.get(kind):
                self._known[kind] = objects
                self._changed.notify_all()
                if self._attached:
                    self._enforce()

    def _enforce(self) -> None:
        for runtime_id, (uid, pod) in self._attached.items():
            if latest := self._known["pods"].get(uid):
                self._attached[runtime_id] = uid, replace(pod, labels=latest.labels)
        policies = defaultdict(list)
        for namespace, spec in self._known["policies"].values():
            policies[namespace].append(spec)
        pods = [pod for _, pod in self._attached.values()]
        network = Network(pods, policies, dict(self._known["namespaces"].values()))
        for node in {pod.node for pod in pods if (_NODES / pod.node).exists()}:
            if (ruleset := network.ruleset(node)) != self._loaded.get(node):
                nftables.load(ruleset, _NODES / node)
                self._loaded[node] = ruleset


class _PluginCall(socketserver.StreamRequestHandler):
    """One call of the CNI plugin: a line of the runtime's arguments, and one of config. No answer fails it."""

    def handle(self) -> None:
        if not (words := self.rfile.readline().decode().split()):
            return  # someone only looked whether we listen
        command, runtime_id, node, *arguments = words
        result = json.loads(self.rfile.readline()).get("prevResult", {})
        if command == "ADD":
            uid = dict(pair.split("=", 1) for pair in arguments[0].split(";"))["K8S_POD_UID"]
            _enforcer.attach(runtime_id, uid, result["ips"][0]["address"].partition("/")[0], node)
        elif command == "DEL":
            _enforcer.detach(runtime_id)
        self.wfile.write(json.dumps(result).encode() + b"\n")


class _Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128


_enforcer = Enforcer()


def main() -> None:
    config.load_kube_config(os.environ["KUBECONFIG"])
    core, networking = client.CoreV1Api(), client.NetworkingV1Api()
    watches: list[tuple[str, Callable[..., Any], Callable[[Obj], object]]] = [
        ("pods", core.list_pod_for_all_namespaces, Pod.read),
        (
            "namespaces",
            core.list_namespace,
            lambda each: (each["metadata"]["name"], each["metadata"]["labels"]),
        ),
        (
            "policies",
            networking.list_network_policy_for_all_namespaces,
            lambda each: (each["metadata"]["namespace"], each["spec"]),
        ),
    ]
    for watch in watches:
        threading.Thread(target=_enforcer.follow, args=watch, daemon=True).start()
    with _Server(ADDRESS, _PluginCall) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
