"""Prepares an existing cluster for the demo, and takes the demo out of it again."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from sandbox.console import say
from sandbox.errors import SandboxError
from sandbox.external import gpus, manifests, state, storage
from sandbox.kubectl import Kubectl
from sandbox.layout import REPO
from sandbox.process import run

_OLDEST_KUBERNETES = (1, 29)


class Unreachable(SandboxError):
    """The cluster's API server does not answer."""


def remember(clients: Path, kubeconfig: Path) -> None:
    """Keep the file's current context as the demo's own, once it has proved to work."""
    view = ("config", "view", "--minify", "--flatten")
    config = yaml.safe_load(run(clients / "kubectl", f"--kubeconfig={kubeconfig}", *view))
    if state.kubeconfig().exists():
        known = _server(yaml.safe_load(state.kubeconfig().read_text()))
        if known != _server(config):
            raise SandboxError(
                f"The demo is installed in the cluster at {known}. Run ./scripts/demo reset first."
            )
    config["contexts"][0]["context"]["namespace"] = state.namespace()
    candidate = state.kubeconfig().with_suffix(".new")
    candidate.touch(0o600)
    try:
        candidate.write_text(yaml.safe_dump(config))
        _check_versions(nodes(Kubectl(clients, candidate)))
        os.replace(candidate, state.kubeconfig())
    finally:
        candidate.unlink(missing_ok=True)


def nodes(kubectl: Kubectl) -> list[dict[str, Any]]:
    try:
        return list(kubectl.get("nodes", "--request-timeout=15s")["items"])
    except SandboxError as error:
        raise Unreachable(f"Cannot list the cluster's nodes: {str(error).splitlines()[-1]}") from None


def choose_storage(kubectl: Kubectl) -> storage.Storage:
    chosen = storage.choose(kubectl.get("storageclasses")["items"], kubectl.get("persistentvolumes")["items"])
    if chosen.access_mode == "ReadWriteOnce":
        say("No ReadWriteMany class was found, so each user's pods and jobs will share one node.")
    return chosen


def hub_config(kubectl: Kubectl, disks: storage.Storage, *, simulated: bool) -> str:
    """The settings that depend on the cluster."""
    volume = {**disks._asdict(), "size": "10Gi"}
    lines = [f"c.DevPod.volumes = {{name: {volume} for name in ('workspace', 'data', 'cache', 'outputs')}}"]
    if not simulated:
        lines.append(
            'c.DevPod.banner = "This is a sandbox: its GitHub is simulated. The GPUs are the cluster\'s."'
        )
        if kubectl("get", "runtimeclass", "nvidia", "--ignore-not-found"):
            lines.append("c.DevPod.gpu_defaults = {'runtime_class': 'nvidia'}")
    return "\n".join(lines)


def install(kubectl: Kubectl) -> None:
    kubectl.apply(manifests.namespace(state.namespace()), *yaml.safe_load_all(_chart(kubectl)))


def uninstall(kubectl: Kubectl) -> None:
    gpus.undo(kubectl, nodes(kubectl), state.namespace())
    kubectl("delete", "--ignore-not-found", "--filename=-", input=_chart(kubectl))
    kubectl("delete", "--ignore-not-found", "namespace", state.namespace())


def _chart(kubectl: Kubectl) -> str:
    helm = (
        kubectl.clients / "helm",
        "template",
        "devpod",
        REPO / "chart",
        f"--namespace={state.namespace()}",
    )
    return run(*helm, "--set=serviceAccount.create=true")


def _server(kubeconfig: Any) -> str:
    return str(kubeconfig["clusters"][0]["cluster"]["server"])


def _check_versions(nodes: Sequence[dict[str, Any]]) -> None:
    if not nodes:
        raise SandboxError("The cluster has no nodes. Add one and try again.")
    for node in nodes:
        version = node["status"]["nodeInfo"]["kubeletVersion"]
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_KUBERNETES:
            raise SandboxError(
                f"The node {node['metadata']['name']} runs Kubernetes {version}. Use 1.29 or later."
            )
