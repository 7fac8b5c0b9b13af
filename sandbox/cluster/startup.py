"""Brings the cluster up, from inside the sandbox's namespaces."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sandbox.cluster import gpus, network, policies, registry, snapshot_api, storage
from sandbox.cluster.control_plane import ControlPlane, internal_kubeconfig
from sandbox.cluster.network import NODES
from sandbox.errors import SandboxError
from sandbox.host.tools import Tools
from sandbox.kubectl import Kubectl
from sandbox.layout import Layout
from sandbox.process import run, wait_for
from sandbox.programs import Programs, python_module

_KUBELET_ACCESS = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "kubelet-api"},
    "roleRef": {"kind": "ClusterRole", "name": "system:kubelet-api-admin"},
    "subjects": [{"kind": "User", "name": "kube-apiserver-kubelet-client"}],
}


def start_cluster(layout: Layout, tools: Tools, programs: Programs, control_plane: ControlPlane) -> None:
    started = datetime.now(UTC)
    network.set_up()
    run("ip", "address", "add", f"{policies.PUBLIC_ADDRESS}/32", "dev", "lo")
    registry.start(programs, tools.registry, layout.private)
    layout.volumes.mkdir(exist_ok=True)
    run("mount", "--bind", "--make-shared", layout.volumes, layout.volumes)
    control_plane.start()
    as_admin = {"KUBECONFIG": str(internal_kubeconfig(layout))}
    programs.start("policies", *python_module("sandbox.cluster.policies"), env=as_admin)
    kubectl = Kubectl(tools.clients, layout.kubeconfig)
    kubectl.apply(_KUBELET_ACCESS, *storage.CLASSES, *snapshot_api.DEFINITIONS)
    # These ended with the last stop. Left in place, they would fail one by one as the kubelets found out.
    unfinished = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
    kubectl("delete", "pods", "--all-namespaces", unfinished, "--force", "--wait=false")
    kubectl("delete", "nodes", *(node.name for node in network.POOL), "--ignore-not-found", "--wait=false")

    plugin_folders = [layout.node(node.name) / "lib/kubelet/device-plugins" for node in NODES]
    for node, folder in zip(NODES, plugin_folders, strict=True):
        (folder / "kubelet.sock").unlink(missing_ok=True)  # its return tells the plugin when to register
        programs.start(node.name, *python_module("sandbox.cluster.node"), layout.name, node.name, tools.cni)
    programs.start("gpus", *python_module("sandbox.cluster.device_plugin"), *plugin_folders)
    wait_for(lambda: _serves_snapshots(kubectl), "the VolumeSnapshot API", interval=0.5)
    kubectl.apply(*storage.SNAPSHOT_CLASSES)
    programs.start(
        "provisioner",
        *python_module("sandbox.cluster.provisioner"),
        layout.volumes,
        env=as_admin,
    )

    def nodes_are_usable() -> bool:
        with suppress(SandboxError):  # on a slow machine, the API server may miss a request just now
            return sum(_is_usable(node, started) for node in kubectl.get("nodes")["items"]) >= len(NODES)
        return False

    wait_for(policies.is_ready, f"the stand-in for a network plugin (see {layout.log('policies')})")
    wait_for(nodes_are_usable, f"the nodes (see {layout.logs})", interval=0.5)


def _serves_snapshots(kubectl: Kubectl) -> bool:
    served = kubectl("api-resources", f"--api-group={snapshot_api.GROUP}", "--output=name", check=False)
    return len(served.split()) == len(snapshot_api.DEFINITIONS)


def _is_usable(node: dict[str, Any], since: datetime) -> bool:
    ready = any(
        condition["type"] == "Ready"
        and condition["status"] == "True"
        and datetime.fromisoformat(condition["lastHeartbeatTime"]) >= since  # not left from the last run
        for condition in node["status"].get("conditions", [])
    )
    taints = [taint["key"] for taint in node["spec"].get("taints", [])]
    return (
        ready
        and node["status"]["allocatable"].get(gpus.RESOURCE) == str(gpus.PER_NODE)
        and not {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"} & set(taints)
    )
