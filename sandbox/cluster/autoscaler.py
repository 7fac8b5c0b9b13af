"""A stand-in for the Cluster Autoscaler, with its events. The nodes that it adds are real, and their GPUs come late."""

import os
import signal
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from sandbox.cluster import cgroups, gpus, network
from sandbox.cluster.network import POOL, POOL_LABELS, Node
from sandbox.cluster.storage import Manifest
from sandbox.console import say
from sandbox.errors import SandboxError
from sandbox.host.tools import Tools
from sandbox.kubectl import Kubectl
from sandbox.layout import Layout
from sandbox.process import wait_for
from sandbox.programs import Programs, python_module

_SCAN_SECONDS = 2
# The scheduler tries a pod again within this time of a change to a node.
_SCHEDULERS_BACKOFF_SECONDS = 10


class Autoscaler:
    """Adds the nodes of `POOL`, one at a time, for pods that select the pool and fit nowhere."""

    def __init__(self, layout: Layout, tools: Tools, programs: Programs) -> None:
        self._layout, self._tools, self._programs = layout, tools, programs
        self._kubectl = Kubectl(tools.clients, layout.kubeconfig)
        self._added: list[Node] = []
        self._events: dict[str, Manifest] = {}
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, gpu_delay: float) -> None:
        """Begin to add nodes. A new node is Ready for `gpu_delay` seconds before it has GPUs."""
        if self._thread:
            return
        self._stopping.clear()
        self._thread = threading.Thread(target=self._run, args=(gpu_delay,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Removes its nodes, with whatever runs on them."""
        self._stopping.set()
        if self._thread:
            self._thread.join()
            self._thread = None
        while self._added:
            self._remove(self._added.pop())

    def _run(self, gpu_delay: float) -> None:
        while not self._stopping.wait(_SCAN_SECONDS):
            try:
                if pods := self._scan():
                    self._answer(pods, gpu_delay)
            except SandboxError as error:
                say(f"The autoscaler will try again: {error}")

    def _answer(self, pods: list[Manifest], gpu_delay: float) -> None:
        if len(self._added) == len(POOL):
            self._decline(pods)
            return
        size = len(self._added)
        self._record(
            pods,
            "TriggeredScaleUp",
            f"pod triggered scale-up: [{{pool {size}->{size + 1} (max: {len(POOL)})}}]",
        )
        self._add(node := POOL[size])
        # Until its GPUs appear, the real one takes the node for one that will never have any.
        gpus_come_at = time.monotonic() + gpu_delay
        while time.monotonic() < gpus_come_at and not self._stopping.is_set():
            self._decline(self._scan())
            self._stopping.wait(_SCAN_SECONDS)
        self._bring_gpus(node)
        self._stopping.wait(_SCHEDULERS_BACKOFF_SECONDS)

    def _scan(self) -> list[Manifest]:
        """The pods that a new node would help. Those that wait for a disk are told that none would."""
        pending = self._kubectl.get("pods", "--all-namespaces", "--field-selector=spec.nodeName=")["items"]
        ours = [pod for pod in pending if POOL_LABELS.items() <= pod["spec"].get("nodeSelector", {}).items()]
        unbound = [pod for pod in ours if "unbound immediate" in _schedulers_word(pod)]
        self._decline(unbound, "pod has unbound immediate PersistentVolumeClaims")
        return [pod for pod in ours if _schedulers_word(pod) and pod not in unbound]

    def _decline(self, pods: list[Manifest], why: str = "") -> None:
        usual = (
            "max node group size reached"
            if len(self._added) == len(POOL)
            else f"Insufficient {gpus.RESOURCE}"
        )
        self._record(pods, "NotTriggerScaleUp", f"pod didn't trigger scale-up: 1 {why or usual}")

    def _record(self, pods: list[Manifest], reason: str, message: str) -> None:
        """Write an event for each pod, or count up an earlier one that says the same."""
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        for pod in pods:
            identity = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
            first = {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {
                    "name": f"{identity['name']}.{time.time_ns():x}",
                    "namespace": identity["namespace"],
                },
                "involvedObject": {"apiVersion": "v1", "kind": "Pod", **identity},
                "type": "Normal",
                "reason": reason,
                "message": message,
                "source": {"component": "cluster-autoscaler"},
                "firstTimestamp": now,
                "count": 0,
            }
            event = self._events.setdefault(f"{identity['uid']} {message}", first)
            event |= {"lastTimestamp": now, "count": event["count"] + 1}
            self._kubectl.apply(event)

    def _add(self, node: Node) -> None:
        self._added.append(node)
        if not node.network.exists():
            network.connect(node)
        (self._plugin_folder(node) / "kubelet.sock").unlink(missing_ok=True)
        program = python_module("sandbox.cluster.node")
        self._programs.start(node.name, *program, self._layout.name, node.name, self._tools.cni)
        ready = (
            "get",
            "node",
            node.name,
            '--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}',
        )
        wait_for(lambda: self._kubectl(*ready, check=False) == "True", node.name, interval=1)

    def _bring_gpus(self, node: Node) -> None:
        """Give the node its GPUs and labels, as the GPU Operator's device plugin and feature discovery do."""
        plugin = python_module("sandbox.cluster.device_plugin")
        self._programs.start(f"{node.name}-gpus", *plugin, self._plugin_folder(node))
        self._kubectl(
            "label", "node", node.name, "--overwrite", *(f"{k}={v}" for k, v in gpus.LABELS.items())
        )

        def offers_them() -> bool:
            allocatable = self._kubectl.get("node", node.name)["status"]["allocatable"]
            return bool(allocatable.get(gpus.RESOURCE) == str(gpus.PER_NODE))

        wait_for(offers_them, f"the GPUs of {node.name}", interval=1)

    def _remove(self, node: Node) -> None:
        self._programs.kill(f"{node.name}-gpus")
        self._programs.kill(node.name)

        def is_off() -> bool:
            # The kernel lists a process of another pid namespace as 0.
            alive = cgroups.processes(self._layout, node.name) - {0}
            for pid in alive:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not alive

        wait_for(is_off, f"the processes of {node.name} to end")
        cgroups.remove(self._layout, node.name)
        self._kubectl("delete", "node", node.name, "--ignore-not-found")
        self._kubectl(
            "delete", "pods", "--all-namespaces", f"--field-selector=spec.nodeName={node.name}", "--force"
        )

    def _plugin_folder(self, node: Node) -> Path:
        return self._layout.node(node.name) / "lib/kubelet/device-plugins"


def _schedulers_word(pod: Manifest) -> str:
    conditions = pod["status"].get("conditions", [])
    return next((each["message"] for each in conditions if each.get("reason") == "Unschedulable"), "")
