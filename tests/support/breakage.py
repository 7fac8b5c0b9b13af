"""Ways to break one thing, for one hub, and to put it right again."""

import base64
import json
import re
from contextlib import ExitStack, contextmanager

from tests.client.relays import PrivateCa, Relay, Tap
from tests.client.scripted import ScriptedHub
from tests.support import unique, wait_until


class Front(Relay):
    """An ingress before a hub, which mishandles WebSockets as `mode` says."""

    def __init__(self, port, mode):
        self._mode = mode
        super().__init__(port)
        self.url = f"http://127.0.0.1:{self.port}"

    def pass_on(self, near):
        head = near.recv(65536)
        if self._mode == "passes only /hub/" and b" /hub/" not in head.partition(b"\r\n")[0]:
            near.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            return
        swallows = self._mode == "swallows frames" and b"Upgrade: websocket" in head
        if self._mode == "drops the upgrade":
            head = re.sub(rb"(Upgrade: websocket|Connection: Upgrade)\r\n", b"", head)
        super().pass_on(_AfterHead(near, head, swallows))


class _AfterHead(Tap):
    """Gives a request's head that was already read, and then the rest, unless it swallows that."""

    def __init__(self, near, head, swallows):
        super().__init__(near)
        self._head, self._swallows = head, swallows

    def recv(self, size):
        head, self._head = self._head, b""
        if head:
            return head
        while (data := self.near.recv(size)) and self._swallows:
            pass
        return data


@contextmanager
def own_nodes(sandbox):
    """Yields a function that adds a Node with no machine behind it. Its taint keeps all pods off it."""
    made = []

    def add(labels, allocatable=(), *, capacity=(), kubelet="v1.34.0", taint="example.com/no-machine"):
        name, has = unique("node"), {"cpu": "64", "memory": "512Gi", "pods": "0", **dict(allocatable)}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]},
            "status": {
                "allocatable": has,
                "capacity": has | dict(capacity),
                "nodeInfo": {"kubeletVersion": kubelet},
            },
        }
        made.append(name)
        sandbox.kubectl("create", "--validate=false", "--filename=-", input=json.dumps(node))
        return name

    try:
        yield add
    finally:
        if made:
            sandbox.kubectl("delete", "node", *made, "--wait=false", "--ignore-not-found")


@contextmanager
def rights_withheld(hub, kind, *resources):
    """From the hub's own `role` or `clusterrole`."""
    name = "devpod-spawner" if kind == "role" else f"devpod-spawner:{hub.namespace}"
    rules = json.loads(hub.kubectl("get", kind, name, "--output=json"))["rules"]
    fewer = [rule | {"resources": sorted({*rule["resources"]} - {*resources})} for rule in rules]

    def grant(these):
        hub.kubectl("patch", kind, name, "--type=merge", f"--patch={json.dumps({'rules': these})}")

    grant([rule for rule in fewer if rule["resources"]])
    try:
        yield
    finally:
        grant(rules)


@contextmanager
def registered_webhook(hub, client_config):
    """Kubernetes asks it about each new pod of the hub's namespace."""
    webhook = {
        "name": "meddler.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": client_config,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": hub.namespace}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
    }
    kind = "MutatingWebhookConfiguration"
    manifest = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "webhooks": [webhook]}
    hub.kubectl("create", "--filename=-", input=json.dumps(manifest | {"metadata": {"name": hub.namespace}}))
    try:
        yield
    finally:
        hub.kubectl("delete", kind, hub.namespace)


@contextmanager
def meddling_webhook(sandbox, hub, folder):
    """Yields a function that sets the fields of each new pod's container, or a JSON `patch`, or its `error` code."""
    verdict, ca = {"allowed": True}, PrivateCa(folder)

    def meddle(*, error=None, patch=(), **fields):
        patch = [
            *patch,
            *({"op": "add", "path": f"/spec/containers/0/{k}", "value": v} for k, v in fields.items()),
        ]
        verdict.clear()
        if error:
            verdict.update(allowed=False, status={"code": error})
        else:
            verdict.update(allowed=True, patchType="JSONPatch", patch=_base64(json.dumps(patch)))

    def review(request):
        return request.body | {"request": None, "response": verdict | {"uid": request.body["request"]["uid"]}}

    def is_asked():
        hub.kubectl("run", "trial", "--image=none", "--dry-run=server", check=False)
        return server.requests

    with ExitStack() as stack:
        with sandbox.network():
            server = stack.enter_context(ScriptedHub())
            front = stack.enter_context(Relay(server.port, tls=ca.server_context("127.0.0.1")))
        server.routes["POST /"] = review
        server.keeps_connections = True  # Kubernetes reuses them, and fails a review on one that is closing
        address = {"url": f"https://127.0.0.1:{front.port}/", "caBundle": _base64(ca.file.read_text())}
        stack.enter_context(registered_webhook(hub, address))
        wait_until(is_asked, what="Kubernetes to ask the webhook")
        yield meddle


def _base64(text):
    return base64.b64encode(text.encode()).decode()
